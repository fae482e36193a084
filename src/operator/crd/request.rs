//! What a person asks of a rollout, as annotations on the pool.
//!
//! Each names its revision, so that it cannot hit a later one, and carrying one out twice does no
//! more than once. The operator removes an annotation when it has dealt with it.

use std::collections::BTreeMap;

const PROMOTE: &str = "hostpool.dev/promote";
const ABORT: &str = "hostpool.dev/abort";
const RESTART: &str = "hostpool.dev/restart";

/// The annotations that carry requests.
pub(crate) const REQUEST_ANNOTATIONS: [&str; 3] = [PROMOTE, ABORT, RESTART];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RolloutRequest {
    pub revision: String,
    pub action: RolloutAction,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RolloutAction {
    /// End the step with this number, counted from 1, or else all steps.
    Promote {
        step: Option<u32>,
    },
    Abort,
    /// Retry a failed revision, or replace the pods of another. The token tells one request from
    /// the next.
    Restart {
        token: String,
    },
}

impl RolloutRequest {
    /// The well-formed requests among a pool's annotations.
    pub fn all_in(annotations: &BTreeMap<String, String>) -> Vec<Self> {
        REQUEST_ANNOTATIONS
            .iter()
            .filter_map(|key| Self::parse(key, annotations.get(*key)?))
            .collect()
    }

    fn parse(key: &str, value: &str) -> Option<Self> {
        let (revision, detail) = value
            .split_once(':')
            .map_or((value, None), |(name, rest)| (name, Some(rest)));
        let action = match key {
            PROMOTE => RolloutAction::Promote {
                step: detail.map(str::parse).transpose().ok()?,
            },
            ABORT => RolloutAction::Abort,
            _ => RolloutAction::Restart {
                token: detail?.to_owned(),
            },
        };
        Some(Self {
            revision: revision.to_owned(),
            action,
        })
    }

    /// The key and the value of its annotation.
    #[cfg(feature = "cli")]
    pub fn annotation(&self) -> (&'static str, String) {
        let revision = &self.revision;
        match &self.action {
            RolloutAction::Promote { step: Some(step) } => (PROMOTE, format!("{revision}:{step}")),
            RolloutAction::Promote { step: None } => (PROMOTE, revision.clone()),
            RolloutAction::Abort => (ABORT, revision.clone()),
            RolloutAction::Restart { token } => (RESTART, format!("{revision}:{token}")),
        }
    }
}
