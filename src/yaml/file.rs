//! The shape of a workflow file.

use std::collections::HashSet;
use std::{fmt, marker::PhantomData, time::Duration};

use serde::de::{self, DeserializeOwned, MapAccess, value::MapAccessDeserializer};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::action::{Call, Request};
use crate::model::{Retry, Span, check_name, schema::Schema};

/// A mapping that needs more checks than its keys' types.
pub(super) trait Checked: Sized {
    type Keys: DeserializeOwned;
    const EXPECTED: &str;

    fn check(keys: Self::Keys) -> Result<Self, String>;
}

/// Runs those checks while the parser is still at the mapping, so that an error names its line.
pub(super) struct Located<T>(pub T);

impl<'de, T: Checked> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Mapping<T>(PhantomData<T>);
        impl<'de, T: Checked> de::Visitor<'de> for Mapping<T> {
            type Value = Located<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(T::EXPECTED)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Located<T>, A::Error> {
                T::check(T::Keys::deserialize(MapAccessDeserializer::new(map))?)
                    .map(Located)
                    .map_err(de::Error::custom)
            }
        }
        deserializer.deserialize_map(Mapping(PhantomData))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct WorkflowFile {
    pub id: String,
    pub version: Option<String>,
    #[serde(rename = "description")]
    _description: Option<String>,
    pub input: Option<Value>,
    pub max_concurrent_runs: Option<u32>,
    pub stages: Vec<Located<Item>>,
}

impl Checked for WorkflowFile {
    type Keys = Self;
    const EXPECTED: &str = "a workflow, with an id and stages";

    fn check(file: Self) -> Result<Self, String> {
        check_name("the workflow id", &file.id)?;
        if let Some(schema) = &file.input {
            Schema::compile(schema)
                .map_err(|wrong| format!("`input` is not a valid JSON Schema: {wrong}"))?;
        }
        let mut earlier = HashSet::new();
        for Located(item) in &file.stages {
            let group = match item {
                Item::Stage(stage) => std::slice::from_ref(&**stage),
                Item::Parallel(stages) => stages,
            };
            for stage in group {
                if let Some(needed) = stage.needs.iter().find(|needed| !earlier.contains(needed)) {
                    return Err(format!(
                        "stage {} needs {needed}, which is not a stage of an earlier group, in the workflow",
                        stage.id
                    ));
                }
            }
            if let Some(repeat) = group.iter().find(|stage| !earlier.insert(&stage.id)) {
                return Err(format!(
                    "two stages have the id {}, in the workflow",
                    repeat.id
                ));
            }
        }
        Ok(file)
    }
}

pub(super) enum Item {
    Stage(Box<StageFile>),
    Parallel(Vec<StageFile>),
}

pub(super) struct StageFile {
    pub id: String,
    pub name: Option<String>,
    pub action: Action,
    pub timeout: Option<Duration>,
    pub retry: Retry,
    pub config: Option<Value>,
    pub needs: Vec<String>,
}

pub(super) enum Action {
    Call(Call),
    Poll {
        call: Call,
        every: Option<Duration>,
        timeout: Option<Duration>,
    },
    Sleep(Duration),
    Signal {
        timeout: Option<Duration>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PollKeys {
    exec: Option<Vec<String>>,
    http: Option<Request>,
    every: Option<Span>,
    timeout: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct SignalKeys {
    timeout: Option<Span>,
}

/// `signal:` with nothing after it is a signal without a timeout.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SignalKeys>, D::Error> {
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or_default()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ItemKeys {
    id: Option<String>,
    name: Option<String>,
    description: Option<String>,
    exec: Option<Vec<String>>,
    http: Option<Request>,
    poll: Option<PollKeys>,
    sleep: Option<Span>,
    #[serde(default, deserialize_with = "present")]
    signal: Option<SignalKeys>,
    parallel: Option<Vec<Located<Item>>>,
    timeout: Option<Span>,
    retry: Option<Retry>,
    config: Option<Value>,
    needs: Option<Vec<String>>,
    /// YAML's merge key. The parser resolves it only on a path that forgets lines.
    #[serde(rename = "<<")]
    base: Option<Box<ItemKeys>>,
}

impl ItemKeys {
    fn merged(mut self) -> Self {
        let Some(base) = self.base.take().map(|base| base.merged()) else {
            return self;
        };
        macro_rules! inherit {
            ($($key:ident),*) => { Self { $($key: self.$key.or(base.$key),)* base: None } };
        }
        inherit!(
            id,
            name,
            description,
            exec,
            http,
            poll,
            sleep,
            signal,
            parallel,
            timeout,
            retry,
            config,
            needs
        )
    }
}

fn calls(exec: Option<Vec<String>>, http: Option<Request>) -> Result<Vec<Call>, String> {
    if exec.as_ref().is_some_and(Vec::is_empty) {
        return Err("`exec` needs a command".into());
    }
    http.as_ref().map(Request::checked_url).transpose()?;
    Ok(exec
        .map(Call::Exec)
        .into_iter()
        .chain(http.map(Call::Http))
        .collect())
}

impl Checked for Item {
    type Keys = ItemKeys;
    const EXPECTED: &str = "a stage, or a parallel group";

    fn check(keys: ItemKeys) -> Result<Self, String> {
        let ItemKeys {
            id,
            name,
            exec,
            http,
            poll,
            sleep,
            signal,
            parallel,
            timeout,
            retry,
            config,
            needs,
            ..
        } = keys.merged();
        let mut actions: Vec<_> = calls(exec, http)?.into_iter().map(Action::Call).collect();
        if let Some(poll) = poll {
            let [call] = calls(poll.exec, poll.http)?
                .try_into()
                .map_err(|_| "`poll` needs either `exec` or `http`")?;
            if poll.every.is_some_and(|every| every.0.is_zero()) {
                return Err("`every` must be more than 0".into());
            }
            actions.push(Action::Poll {
                call,
                every: poll.every.map(Into::into),
                timeout: poll.timeout.map(Into::into),
            });
        }
        actions.extend(sleep.map(|duration| Action::Sleep(duration.0)));
        actions.extend(signal.map(|signal| Action::Signal {
            timeout: signal.timeout.map(Into::into),
        }));
        if let Some(group) = parallel {
            if id.is_some()
                || !actions.is_empty()
                || timeout.is_some()
                || retry.is_some()
                || config.is_some()
                || needs.is_some()
            {
                return Err("`parallel` stands alone: give the other keys to its stages".into());
            } else if group.is_empty() {
                return Err("`parallel` needs at least one stage".into());
            }
            let stages = group.into_iter().map(|Located(item)| match item {
                Item::Stage(stage) => Ok(*stage),
                Item::Parallel(_) => Err("a parallel group cannot hold another".to_owned()),
            });
            return stages.collect::<Result<_, _>>().map(Item::Parallel);
        }
        let id = id.ok_or("a stage needs an `id`")?;
        check_name("a stage id", &id)?;
        let [action] = actions.try_into().map_err(|_| {
            format!("stage {id} needs exactly one of exec, http, poll, sleep and signal")
        })?;
        let retry = retry.unwrap_or_default();
        retry.check()?;
        if timeout.is_some() && matches!(action, Action::Sleep(_) | Action::Signal { .. }) {
            return Err(format!(
                "stage {id} only waits, so `timeout` would do nothing; a signal's goes inside `signal`"
            ));
        } else if needs.is_some()
            && !matches!(
                action,
                Action::Call(Call::Exec(_))
                    | Action::Poll {
                        call: Call::Exec(_),
                        ..
                    }
            )
        {
            return Err(format!(
                "stage {id} runs no command, so `needs` would do nothing"
            ));
        }
        let timeout = timeout
            .map(Into::into)
            .filter(|timeout: &Duration| !timeout.is_zero());
        Ok(Item::Stage(Box::new(StageFile {
            id,
            name,
            action,
            timeout,
            retry,
            config,
            needs: needs.unwrap_or_default(),
        })))
    }
}
