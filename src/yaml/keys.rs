//! The keys that a workflow file may have.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::shapes::{Keys, List, Mapping, Source, Words};
use crate::action::Request;
use crate::model::{Retry, Span};

/// A stage or a parallel group, with its place in the file.
pub(super) type Item = Spanned<Mapping<ItemKeys>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct WorkflowKeys {
    pub id: String,
    pub version: Option<String>,
    #[serde(rename = "description")]
    _description: Option<String>,
    pub input: Option<Spanned<Value>>,
    pub labels: Option<Spanned<BTreeMap<String, String>>>,
    pub max_concurrent_runs: Option<u32>,
    pub stages: List<Item>,
    pub finally: Option<List<Item>>,
}

impl Keys for WorkflowKeys {
    const EXPECTED: &str = "a workflow, with an id and stages";
}

/// Whatever makes use of a key takes it, so those that are left in the end would do nothing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ItemKeys {
    pub id: Option<String>,
    pub name: Option<String>,
    #[serde(rename = "description")]
    _description: Option<String>,
    #[serde(default, rename = "if", deserialize_with = "even_if_null")]
    pub condition: Option<Spanned<Source>>,
    #[serde(default, deserialize_with = "even_if_null")]
    pub with: Option<Spanned<Source>>,
    pub exec: Option<Words>,
    pub http: Option<Mapping<Request>>,
    pub poll: Option<Mapping<PollKeys>>,
    pub sleep: Option<Span>,
    #[serde(default, deserialize_with = "even_if_empty")]
    pub signal: Option<SignalKeys>,
    #[serde(default, deserialize_with = "even_if_empty")]
    pub receive: Option<ReceiveKeys>,
    pub call: Option<Mapping<ChildKeys>>,
    pub start: Option<Mapping<ChildKeys>>,
    pub map: Option<Mapping<MapKeys>>,
    pub race: Option<List<Item>>,
    pub parallel: Option<List<Item>>,
    pub undo: Option<Box<Item>>,
    pub timeout: Option<Span>,
    pub retry: Option<Mapping<Retry>>,
    pub config: Option<Value>,
    pub needs: Option<List<String>>,
    pub env: Option<BTreeMap<String, String>>,
    pub cwd: Option<String>,
}

impl Keys for ItemKeys {
    const EXPECTED: &str = "the keys of a stage, such as {exec: ./run.sh}, or a parallel group";
}

impl ItemKeys {
    /// The given keys that say what a stage does.
    pub fn actions(&self) -> Vec<&'static str> {
        given([
            ("exec", self.exec.is_some()),
            ("http", self.http.is_some()),
            ("poll", self.poll.is_some()),
            ("sleep", self.sleep.is_some()),
            ("signal", self.signal.is_some()),
            ("receive", self.receive.is_some()),
            ("call", self.call.is_some()),
            ("start", self.start.is_some()),
            ("map", self.map.is_some()),
            ("race", self.race.is_some()),
        ])
    }

    /// The given keys that say how it does that.
    pub fn settings(&self) -> Vec<&'static str> {
        given([
            ("if", self.condition.is_some()),
            ("with", self.with.is_some()),
            ("undo", self.undo.is_some()),
            ("timeout", self.timeout.is_some()),
            ("retry", self.retry.is_some()),
            ("config", self.config.is_some()),
            ("needs", self.needs.is_some()),
            ("env", self.env.is_some()),
            ("cwd", self.cwd.is_some()),
        ])
    }
}

fn given(keys: impl IntoIterator<Item = (&'static str, bool)>) -> Vec<&'static str> {
    let given = keys.into_iter().filter(|(_, is_given)| *is_given);
    given.map(|(key, _)| key).collect()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PollKeys {
    pub exec: Option<Words>,
    pub http: Option<Mapping<Request>>,
    pub every: Option<Span>,
    pub timeout: Option<Span>,
}

impl Keys for PollKeys {
    const EXPECTED: &str = "a poll, such as {exec: ./check.sh, every: 30s}";
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SignalKeys {
    pub timeout: Option<Span>,
    #[serde(default, deserialize_with = "even_if_null")]
    pub default: Option<Value>,
}

impl Keys for SignalKeys {
    const EXPECTED: &str = "nothing, or a signal's settings, such as {timeout: 7d}";
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReceiveKeys {
    pub channel: Option<String>,
    pub timeout: Option<Span>,
    #[serde(default, deserialize_with = "even_if_null")]
    pub default: Option<Value>,
}

impl Keys for ReceiveKeys {
    const EXPECTED: &str = "a channel, or settings such as {channel: notes, timeout: 7d}";

    fn from_string(channel: &str) -> Option<Self> {
        Some(Self {
            channel: Some(channel.into()),
            ..Self::default()
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ChildKeys {
    pub workflow: String,
}

impl Keys for ChildKeys {
    const EXPECTED: &str = "a workflow's id, or {workflow: ID}";

    fn from_string(workflow: &str) -> Option<Self> {
        Some(Self {
            workflow: workflow.into(),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct MapKeys {
    pub workflow: Option<String>,
    pub exec: Option<Words>,
    pub http: Option<Mapping<Request>>,
    pub max_concurrent: Option<u32>,
    #[serde(default)]
    pub continue_on_failure: bool,
}

impl Keys for MapKeys {
    const EXPECTED: &str = "a workflow's id, or settings such as {workflow: ID, maxConcurrent: 10}";

    fn from_string(workflow: &str) -> Option<Self> {
        Some(Self {
            workflow: Some(workflow.into()),
            ..Self::default()
        })
    }
}

/// A key such as `signal:`, with nothing after it, has the default settings.
fn even_if_empty<'de, D: Deserializer<'de>, T: Keys + Default>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let keys = Option::<Mapping<T>>::deserialize(deserializer)?;
    Ok(Some(keys.map(|keys| keys.0).unwrap_or_default()))
}

/// A key whose value is `null` is not the same as one that is left out.
fn even_if_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl Keys for Retry {
    const EXPECTED: &str = "a retry policy, such as {maxAttempts: 3}";
}

impl Keys for Request {
    const EXPECTED: &str = "a URL, or a request such as {url: URL, method: PUT}";

    fn from_string(url: &str) -> Option<Self> {
        Some(Self {
            url: url.into(),
            ..Self::default()
        })
    }
}
