//! A workflow as its file declares it, once the keys have been checked against each other.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::keys::{Item, ItemKeys, WorkflowKeys};
use super::shapes::{List, Mapping, Words};
use crate::Poll;
use crate::action::{Callee, Exec, Http, Program, Request};
use crate::model::{Retry, check_name, schema::Schema};

pub(super) struct WorkflowFile {
    pub id: String,
    pub version: Option<String>,
    pub input: Option<Value>,
    pub max_concurrent_runs: Option<u32>,
    pub groups: Vec<GroupFile>,
}

pub(super) struct GroupFile {
    pub stages: Vec<StageFile>,
    pub is_parallel: bool,
}

pub(super) struct StageFile {
    pub line: u64,
    pub id: String,
    pub name: Option<String>,
    pub action: Action,
    pub timeout: Option<Duration>,
    pub retry: Retry,
    pub config: Option<Value>,
}

#[derive(Clone)]
pub(super) enum Action {
    Call(Arc<Callee>),
    Poll(Arc<Callee>, Poll),
    Sleep(Duration),
    Signal { timeout: Option<Duration> },
}

impl Action {
    pub fn target(&self) -> Option<&Callee> {
        match self {
            Self::Call(target) | Self::Poll(target, _) => Some(target),
            Self::Sleep(_) | Self::Signal { .. } => None,
        }
    }
}

/// `mistake`, with where it is.
pub(super) fn at_line(line: u64, mistake: impl Display) -> String {
    format!("{mistake}, at line {line}")
}

impl WorkflowFile {
    /// Its commands will run in `folder`.
    pub fn new(keys: WorkflowKeys, line: u64, folder: &Path) -> Result<Self, String> {
        check_name("the workflow id", &keys.id).map_err(|mistake| at_line(line, mistake))?;
        if let Some(schema) = &keys.input {
            Schema::compile(&schema.value).map_err(|mistake| {
                let mistake = format!("`input` is not a valid JSON Schema: {mistake}");
                at_line(schema.referenced.line(), mistake)
            })?;
        }
        let items = keys.stages.0.into_iter();
        let groups = items
            .map(|item| GroupFile::new(item, folder))
            .collect::<Result<Vec<_>, _>>()?;
        check_ids(&groups)?;
        Ok(Self {
            id: keys.id,
            version: keys.version,
            input: keys.input.map(|schema| schema.value),
            max_concurrent_runs: keys.max_concurrent_runs,
            groups,
        })
    }
}

fn check_ids(groups: &[GroupFile]) -> Result<(), String> {
    let mut earlier = HashSet::new();
    for group in groups {
        for stage in &group.stages {
            if let Some(Callee::Exec(exec)) = stage.action.target()
                && let Some(needed) = exec.needs.iter().find(|id| !earlier.contains(id))
            {
                let id = &stage.id;
                let mistake =
                    format!("stage {id} needs {needed}, which is not a stage of an earlier group");
                return Err(at_line(stage.line, mistake));
            }
        }
        for stage in &group.stages {
            if !earlier.insert(&stage.id) {
                let mistake = format!("two stages have the id {}", stage.id);
                return Err(at_line(stage.line, mistake));
            }
        }
    }
    Ok(())
}

impl GroupFile {
    fn new(mut item: Item, folder: &Path) -> Result<Self, String> {
        let Some(List(members)) = item.value.0.parallel.take() else {
            return Ok(Self {
                stages: vec![StageFile::new(item, folder)?],
                is_parallel: false,
            });
        };
        let line = item.referenced.line();
        if has_stage_keys(&item.value.0) {
            let mistake = "`parallel` stands alone: give the other keys to its stages";
            return Err(at_line(line, mistake));
        }
        if members.is_empty() {
            return Err(at_line(line, "`parallel` needs at least one stage"));
        }
        let stages = members.into_iter().map(|item| StageFile::new(item, folder));
        Ok(Self {
            stages: stages.collect::<Result<_, _>>()?,
            is_parallel: true,
        })
    }
}

fn has_stage_keys(keys: &ItemKeys) -> bool {
    keys.id.is_some()
        || count_actions(keys) > 0
        || keys.timeout.is_some()
        || keys.retry.is_some()
        || keys.config.is_some()
        || command_key(keys).is_some()
}

fn count_actions(keys: &ItemKeys) -> usize {
    let given = [
        keys.exec.is_some(),
        keys.http.is_some(),
        keys.poll.is_some(),
        keys.sleep.is_some(),
        keys.signal.is_some(),
    ];
    given.into_iter().filter(|is_given| *is_given).count()
}

/// One of the given keys that only a command has use for.
fn command_key(keys: &ItemKeys) -> Option<&'static str> {
    let needs = keys.needs.as_ref().map(|_| "needs");
    let env = keys.env.as_ref().map(|_| "env");
    let cwd = keys.cwd.as_ref().map(|_| "cwd");
    needs.or(env).or(cwd)
}

impl StageFile {
    fn new(item: Item, folder: &Path) -> Result<Self, String> {
        let line = item.referenced.line();
        Self::from_keys(item.value.0, line, folder).map_err(|mistake| at_line(line, mistake))
    }

    fn from_keys(mut keys: ItemKeys, line: u64, folder: &Path) -> Result<Self, String> {
        if keys.parallel.is_some() {
            return Err("a parallel group cannot hold another".into());
        }
        let id = keys.id.take().ok_or("a stage needs an `id`")?;
        check_name("a stage id", &id)?;
        if count_actions(&keys) != 1 {
            return Err(format!(
                "stage {id} needs exactly one of exec, http, poll, sleep and signal"
            ));
        }
        let action = take_action(&mut keys, folder)?;
        if keys.timeout.is_some() && action.target().is_none() {
            return Err(format!(
                "stage {id} only waits, so `timeout` would do nothing; \
                 a signal's goes inside `signal`"
            ));
        }
        // A command would have taken it.
        if let Some(key) = command_key(&keys) {
            return Err(format!(
                "stage {id} runs no command, so `{key}` would do nothing"
            ));
        }
        let retry = keys.retry.map(|retry| retry.0).unwrap_or_default();
        retry.check()?;
        let timeout = keys.timeout.map(Duration::from);
        Ok(Self {
            line,
            id,
            name: keys.name,
            action,
            timeout: timeout.filter(|timeout| !timeout.is_zero()),
            retry,
            config: keys.config,
        })
    }
}

fn take_action(keys: &mut ItemKeys, folder: &Path) -> Result<Action, String> {
    if let Some(duration) = keys.sleep {
        return Ok(Action::Sleep(duration.into()));
    }
    if let Some(signal) = &keys.signal {
        let timeout = signal.timeout.map(Into::into);
        return Ok(Action::Signal { timeout });
    }
    let Some(Mapping(poll)) = keys.poll.take() else {
        return target(keys.exec.take(), keys.http.take(), keys, folder).map(Action::Call);
    };
    if poll.every.is_some_and(|every| every.0.is_zero()) {
        return Err("`every` must be more than 0".into());
    }
    let timing = Poll {
        every: poll.every.map(Into::into),
        timeout: poll.timeout.map(Into::into),
    };
    let target = target(poll.exec, poll.http, keys, folder)?;
    Ok(Action::Poll(target, timing))
}

fn target(
    exec: Option<Words>,
    http: Option<Mapping<Request>>,
    keys: &mut ItemKeys,
    folder: &Path,
) -> Result<Arc<Callee>, String> {
    let target = match (exec, http) {
        (Some(Words(words)), None) => {
            let env = keys.env.take().unwrap_or_default();
            Callee::Exec(Exec {
                program: Arc::new(Program::new(words, env, folder, keys.cwd.take())?),
                needs: keys.needs.take().map(|needs| needs.0).unwrap_or_default(),
            })
        }
        (None, Some(Mapping(request))) => Callee::Http(Http::new(request)?),
        _ => return Err("`poll` needs either `exec` or `http`".into()),
    };
    Ok(Arc::new(target))
}
