//! A search as it is written in flags or in a URL, and a run that is named by its id or its key.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

use super::{Client, Label, RunFilter, collect_labels};
use crate::model::{RunId, RunStatus, Span, Timestamp};
use crate::store::search::Search;
use crate::{Error, Missing, Result};

/// Conditions that runs must all meet.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct SearchTerms {
    /// Only those of this workflow.
    #[arg(long)]
    pub workflow: Option<String>,
    /// Only those of this version.
    #[arg(long)]
    pub version: Option<String>,
    /// Only those with this status.
    // Each command has its own flag for it.
    #[arg(skip)]
    pub status: Option<RunStatus>,
    /// Only those with this idempotency key.
    #[arg(long)]
    pub key: Option<String>,
    /// Only those with this label, written NAME=VALUE. This can be repeated.
    #[arg(long, value_name = "NAME=VALUE")]
    #[serde(default)]
    #[param(value_type = Option<Vec<String>>)]
    pub label: Vec<Label>,
    /// Only those that failed, or were cancelled, with this code.
    #[arg(long, value_name = "CODE")]
    pub error: Option<String>,
    /// Only the children of the run with this id or key.
    #[arg(long, value_name = "ID")]
    pub parent: Option<String>,
    /// Only those with a clean-up that has failed for good. With `false`, only those without.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub failed_cleanup: Option<bool>,
    /// Only those created since then: a time, or how long ago, such as 2h.
    #[arg(long, value_name = "WHEN")]
    #[param(value_type = Option<String>)]
    pub since: Option<Moment>,
    /// Only those created before then.
    #[arg(long, value_name = "WHEN")]
    #[param(value_type = Option<String>)]
    pub until: Option<Moment>,
    /// Only those that ended since then.
    #[arg(long, value_name = "WHEN")]
    #[param(value_type = Option<String>)]
    pub ended_since: Option<Moment>,
    /// Only those that ended before then.
    #[arg(long, value_name = "WHEN")]
    #[param(value_type = Option<String>)]
    pub ended_until: Option<Moment>,
}

/// A time, or how long ago.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Moment {
    At(Timestamp),
    Ago(Span),
}

impl Moment {
    fn at(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::Ago(span) => Timestamp::from_micros(now.micros() - span.0.as_micros() as i64),
        }
    }
}

impl FromStr for Moment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // No duration has these, and every time has one.
        if text.contains(['-', ':', 'T']) {
            text.parse().map(Self::At)
        } else {
            text.parse().map(Self::Ago)
        }
    }
}

macro_rules! deserialize_from_text {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    )*};
}

deserialize_from_text!(Label, Moment);

impl Client {
    /// The run that `name` is the id or the idempotency key of. A UUID is an id, unless it comes
    /// with a `workflow` that has it as a key.
    pub(crate) async fn find_run(&self, name: &str, workflow: Option<&str>) -> Result<RunId> {
        let id = name.parse().ok();
        if let (Some(id), None) = (id, workflow) {
            return Ok(id);
        }
        match (self.find_by_key(name, workflow).await, id) {
            (Err(Error::NotFound(Missing::Key { .. })), Some(id)) => Ok(id),
            (found, _) => found,
        }
    }

    pub(crate) async fn read_terms(&self, terms: &SearchTerms) -> Result<RunFilter> {
        let SearchTerms {
            workflow,
            version,
            status,
            key,
            label,
            error,
            parent,
            failed_cleanup,
            since,
            until,
            ended_since,
            ended_until,
        } = terms.clone();
        let parent = match parent {
            Some(parent) => Some(self.find_run(&parent, None).await?),
            None => None,
        };
        let now = self.store.read_clock().await?;
        let time = |moment: Option<Moment>| moment.map(|moment| moment.at(now));
        Ok(RunFilter {
            workflow,
            version,
            status,
            key,
            labels: collect_labels(&label)?,
            error_code: error,
            parent,
            has_failed_cleanup: failed_cleanup,
            since: time(since),
            until: time(until),
            ended_since: time(ended_since),
            ended_until: time(ended_until),
            ..RunFilter::default()
        })
    }

    /// The search for a command that is meant for runs with one of the `usual` statuses.
    pub(crate) async fn search_for(
        &self,
        terms: &SearchTerms,
        usual: &[RunStatus],
    ) -> Result<Search> {
        self.prepare_search(&self.read_terms(terms).await?, usual)
            .await
    }

    /// Up to `limit` runs after the `cursor`, and the cursor of the next page if there is one.
    pub(crate) async fn page(
        &self,
        search: &Search,
        cursor: Option<RunId>,
        limit: usize,
    ) -> Result<(Vec<RunId>, Option<RunId>)> {
        let mut search = search.clone();
        if let Some(last) = cursor {
            search.ids.end = search.ids.end.min(last);
        }
        let found = self.store.search(&search, limit.saturating_add(1)).await?;
        let (page, rest) = found.split_at(limit.min(found.len()));
        let next = page.last().copied().filter(|_| !rest.is_empty());
        Ok((page.to_vec(), next))
    }
}

impl SearchTerms {
    /// Refuses a status that a command for runs with the `usual` ones can do nothing with.
    pub fn check_status(&self, usual: &[RunStatus]) -> Result<(), String> {
        let is_for_finished = usual[0].is_finished();
        match self.status {
            Some(status) if status.is_finished() != is_for_finished => {
                let wanted = if is_for_finished { "finished" } else { "open" };
                Err(format!(
                    "the status {status} matches nothing: this is for {wanted} runs"
                ))
            }
            _ => Ok(()),
        }
    }
}
