//! The keys that a workflow file may have.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::shapes::{Keys, List, Mapping, Words};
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
    pub max_concurrent_runs: Option<u32>,
    pub stages: List<Item>,
}

impl Keys for WorkflowKeys {
    const EXPECTED: &str = "a workflow, with an id and stages";
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ItemKeys {
    pub id: Option<String>,
    pub name: Option<String>,
    #[serde(rename = "description")]
    _description: Option<String>,
    pub exec: Option<Words>,
    pub http: Option<Mapping<Request>>,
    pub poll: Option<Mapping<PollKeys>>,
    pub sleep: Option<Span>,
    #[serde(default, deserialize_with = "even_if_empty")]
    pub signal: Option<SignalKeys>,
    pub parallel: Option<List<Item>>,
    pub timeout: Option<Span>,
    pub retry: Option<Mapping<Retry>>,
    pub config: Option<Value>,
    pub needs: Option<List<String>>,
    pub env: Option<BTreeMap<String, String>>,
    pub cwd: Option<String>,
}

impl Keys for ItemKeys {
    const EXPECTED: &str = "a stage, or a parallel group";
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
}

impl Keys for SignalKeys {
    const EXPECTED: &str = "nothing, or a signal's settings, such as {timeout: 7d}";
}

/// `signal:` with nothing after it is a signal without a timeout.
fn even_if_empty<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<SignalKeys>, D::Error> {
    let keys = Option::<Mapping<SignalKeys>>::deserialize(deserializer)?;
    Ok(Some(keys.map(|keys| keys.0).unwrap_or_default()))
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
