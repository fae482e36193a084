//! Finding runs.
//!
//! Each condition has an index that gives its runs in order, but none serves two. So a search reads
//! a little of each, follows the one with the fewest runs, and checks those against the other
//! conditions. It chooses again for each stretch, since a label may be rare today and common last
//! week. The planner could not do this: its plans are made without the values.
//!
//! The index by the time of ending is in another order, and has to be read for all of the wanted
//! time. So it is tried only when the checks that failed have cost about as much as that would.

use std::ops::Range;

use sqlx::FromRow;
use uuid::Uuid;

use super::Store;
use crate::Result;
use crate::model::{DefinitionId, Labels, RunId, RunStatus, Timestamp};

/// How many ids are read from an index at a time. It grows from the first to the second.
const SMALLEST_READ: usize = 128;
const LARGEST_READ: usize = 8192;
/// Open runs are sifted as they are read, which costs this many times less than a check.
const OPEN_READ_FACTOR: usize = 4;
/// The same for an entry in the index by the time of ending.
const ENDED_READ_FACTOR: usize = 32;

/// Conditions that a run must all meet.
#[derive(Clone, Debug)]
pub(crate) struct Search {
    /// Those that the run may have. Unless `is_by_definition`, they are all that there are.
    pub definitions: Vec<DefinitionId>,
    pub is_by_definition: bool,
    /// Either open or finished ones. Empty for any.
    pub statuses: Vec<RunStatus>,
    pub key: Option<String>,
    pub labels: Labels,
    pub error_code: Option<String>,
    pub parent: Option<RunId>,
    pub has_failed_cleanup: Option<bool>,
    /// Ids sort by the time of creation.
    pub ids: Range<RunId>,
    pub ended: Option<Range<Timestamp>>,
}

/// An index that a search can follow.
#[derive(Clone, Copy, Debug)]
enum Source<'a> {
    All,
    Key,
    FailedCleanup,
    Parent,
    Label(&'a str, &'a str),
    Error,
    Open,
    Finished,
    Definitions,
}

/// What a source has in the newest stretch of a search's ids.
#[derive(FromRow)]
struct Candidates {
    ids: Vec<RunId>,
    /// Where the stretch ends, or `None` if the source has no more.
    floor: Option<RunId>,
}

impl Candidates {
    /// From `ids`, newest first, of which `size` were asked for.
    fn new(ids: Vec<RunId>, size: usize) -> Self {
        let floor = ids.get(size - 1).copied();
        Self { ids, floor }
    }
}

impl RunId {
    pub(crate) const LOWEST: Self = Self(Uuid::nil());
    pub(crate) const HIGHEST: Self = Self(Uuid::max());

    /// An id that sorts after those made before `time`, and before all others. The layout is that
    /// of `run_id_at` in `migrations/`.
    pub(crate) fn lowest_at(time: Timestamp) -> Self {
        let micros = time.micros().max(0) as u64;
        let high = (micros / 1000).min((1 << 48) - 1) << 16 | 0x7000 | (micros % 1000);
        Self(Uuid::from_u64_pair(high, 0))
    }
}

impl Search {
    fn is_for_open_runs(&self) -> bool {
        self.statuses.iter().any(|status| !status.is_finished())
    }

    /// How the text of a `Failure` with the wanted code begins.
    fn error_start(&self) -> Option<String> {
        let code = serde_json::Value::from(self.error_code.as_deref()?);
        Some(format!(r#"{{"code":{code},"#))
    }

    /// Those that are likely to be short come first.
    fn sources(&self) -> Vec<Source<'_>> {
        let mut sources = vec![];
        if self.key.is_some() {
            sources.push(Source::Key);
        }
        if self.has_failed_cleanup == Some(true) {
            sources.push(Source::FailedCleanup);
        }
        if self.parent.is_some() {
            sources.push(Source::Parent);
        }
        if self.error_code.is_some() {
            sources.push(Source::Error);
        }
        for (name, value) in &self.labels {
            sources.push(Source::Label(name, value));
        }
        if self.is_for_open_runs() {
            sources.push(Source::Open);
        }
        if !self.statuses.is_empty() && !self.is_for_open_runs() {
            sources.push(Source::Finished);
        } else if self.is_by_definition {
            sources.push(Source::Definitions);
        }
        if sources.is_empty() {
            sources.push(Source::All);
        }
        sources
    }

    /// The conditions that a run from `source` may still fail.
    fn left_open_by(&self, source: Source<'_>) -> Self {
        let mut rest = self.clone();
        match source {
            Source::All => {}
            Source::Key => rest.key = None,
            Source::FailedCleanup => rest.has_failed_cleanup = None,
            Source::Parent => rest.parent = None,
            Source::Label(name, _) => drop(rest.labels.remove(name)),
            Source::Error => rest.error_code = None,
            Source::Open | Source::Finished => {
                rest.statuses.clear();
                rest.is_by_definition = false;
            }
            Source::Definitions => rest.is_by_definition = false,
        }
        rest
    }
}

impl Store {
    /// The database's time.
    #[cfg(feature = "cli")]
    pub async fn read_clock(&self) -> Result<crate::Timestamp> {
        let (now,) = self.one(sql!("SELECT clock()")).await?;
        Ok(now)
    }

    /// Up to `limit` runs, newest first.
    pub async fn search(&self, search: &Search, limit: usize) -> Result<Vec<RunId>> {
        let mut search = search.clone();
        let mut found = vec![];
        let mut size = limit.clamp(SMALLEST_READ, LARGEST_READ);
        let mut failed_checks = 0;
        let mut tries_ending_at = 1;
        while found.len() < limit {
            let (source, mut candidates) = self.sparsest(&search, size).await?;
            let mut conditions = search.left_open_by(source);
            if let Some(ended) = &search.ended
                && candidates.floor.is_some()
                && failed_checks >= tries_ending_at
            {
                tries_ending_at = failed_checks * 4;
                let most = failed_checks * ENDED_READ_FACTOR;
                if let Some(by_ending) = self.candidates_by_ending(&search, ended, most).await?
                    && by_ending.floor < candidates.floor
                {
                    // It is worth following, so it is read again for the next stretch.
                    tries_ending_at = 0;
                    candidates = by_ending;
                    conditions = Search {
                        ended: None,
                        ..search.clone()
                    };
                }
            }
            let wanted = limit - found.len();
            let kept = self
                .keep_matching(&conditions, &candidates.ids, wanted)
                .await?;
            failed_checks += candidates.ids.len() - kept.len();
            found.extend(kept);
            let Some(floor) = candidates.floor else { break };
            search.ids.end = floor;
            size = (size * 4).min(LARGEST_READ);
        }
        Ok(found)
    }

    /// The source that gets furthest with `size` runs.
    async fn sparsest<'a>(
        &self,
        search: &'a Search,
        size: usize,
    ) -> Result<(Source<'a>, Candidates)> {
        let mut read = vec![];
        for source in search.sources() {
            let candidates = self.candidates(search, source, size).await?;
            if candidates.floor.is_none() {
                return Ok((source, candidates));
            }
            read.push((source, candidates));
        }
        let best = read.into_iter().min_by_key(|(_, read)| read.floor);
        Ok(best.expect("a search has a source"))
    }

    async fn candidates(
        &self,
        search: &Search,
        source: Source<'_>,
        size: usize,
    ) -> Result<Candidates> {
        let (name, label) = match source {
            Source::All => ("all", None),
            Source::Key => ("key", None),
            Source::FailedCleanup => ("failed cleanup", None),
            Source::Parent => ("parent", None),
            Source::Label(name, value) => ("label", Some((name, value))),
            Source::Error => ("error", None),
            Source::Finished => ("finished", None),
            Source::Definitions => ("definitions", None),
            Source::Open => {
                let list = sql_file!("job_list_by_status")
                    .bind("definitions", &search.definitions)
                    .bind("statuses", &search.statuses)
                    .bind("from", search.ids.start)
                    .bind("until", search.ids.end)
                    .bind("limit", (size * OPEN_READ_FACTOR) as i64);
                return self.one(list).await;
            }
        };
        let list = sql_file!("run_list_ids")
            .bind("source", name)
            .bind("from", search.ids.start)
            .bind("until", search.ids.end)
            .bind("limit", size as i64)
            .bind("key", &search.key)
            .bind("parent", search.parent)
            .bind("label_name", label.map(|(name, _)| name))
            .bind("label_value", label.map(|(_, value)| value))
            .bind("error_start", search.error_start())
            .bind("definitions", &search.definitions)
            .bind("statuses", &search.statuses);
        let (ids,): (Vec<RunId>,) = self.one(list).await?;
        Ok(Candidates::new(ids, size))
    }

    /// `None` if more than `most` runs ended in that time.
    async fn candidates_by_ending(
        &self,
        search: &Search,
        ended: &Range<Timestamp>,
        most: usize,
    ) -> Result<Option<Candidates>> {
        let list = sql_file!("result_list_by_end")
            .bind("ended_from", ended.start)
            .bind("ended_until", ended.end)
            .bind("most", most as i64)
            .bind("from", search.ids.start)
            .bind("until", search.ids.end)
            .bind("limit", LARGEST_READ as i64);
        let (ids,): (Option<Vec<RunId>>,) = self.one(list).await?;
        Ok(ids.map(|ids| Candidates::new(ids, LARGEST_READ)))
    }

    async fn keep_matching(
        &self,
        search: &Search,
        ids: &[RunId],
        limit: usize,
    ) -> Result<Vec<RunId>> {
        let (finished, open): (Vec<RunStatus>, Vec<RunStatus>) = search
            .statuses
            .iter()
            .partition(|status| status.is_finished());
        let (names, values): (Vec<_>, Vec<_>) = search.labels.clone().into_iter().unzip();
        let definitions = search.is_by_definition.then_some(&search.definitions);
        let keep = sql_file!("run_keep_matching")
            .bind("ids", ids)
            .bind("label_names", names)
            .bind("label_values", values)
            .bind("finished", finished)
            .bind("open", open)
            .bind("error_start", search.error_start())
            .bind("ended_from", search.ended.as_ref().map(|ended| ended.start))
            .bind("ended_until", search.ended.as_ref().map(|ended| ended.end))
            .bind("has_failed_cleanup", search.has_failed_cleanup)
            .bind("definitions", definitions)
            .bind("key", &search.key)
            .bind("parent", search.parent)
            .bind("limit", limit.min(ids.len()) as i64);
        let kept = self.all(keep).await?;
        Ok(kept.into_iter().map(|(id,)| id).collect())
    }
}
