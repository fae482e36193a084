//! Which runs to find.

use crate::model::{Labels, RunId, RunStatus, Timestamp};

/// Which runs to list.
///
/// ```
/// use hostpool::{RunStatus, client::RunFilter};
///
/// let failures = RunFilter::new().workflow("invoice").status(RunStatus::Failed).limit(10);
/// let of_acme = RunFilter::new().label("tenant", "acme").error_code("TIMEOUT");
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunFilter {
    /// Only those of this workflow.
    pub workflow: Option<String>,
    /// Only those of this version.
    pub version: Option<String>,
    /// Only those with this status.
    pub status: Option<RunStatus>,
    /// Only those with this idempotency key.
    pub key: Option<String>,
    /// Only those with all of these labels.
    pub labels: Labels,
    /// Only those that failed, or were cancelled, with this code.
    pub error_code: Option<String>,
    /// Only the children of this run.
    pub parent: Option<RunId>,
    /// Only those with a clean-up that has failed for good, or only those without.
    pub has_failed_cleanup: Option<bool>,
    /// Only those created at this time or later.
    pub since: Option<Timestamp>,
    /// Only those created before this time.
    pub until: Option<Timestamp>,
    /// Only those that ended at this time or later.
    pub ended_since: Option<Timestamp>,
    /// Only those that ended before this time.
    pub ended_until: Option<Timestamp>,
    /// Only those created before this one. The last run of a page gives the next page.
    pub before: Option<RunId>,
    /// At most this many. The default is 50.
    pub limit: usize,
}

impl Default for RunFilter {
    fn default() -> Self {
        Self {
            workflow: None,
            version: None,
            status: None,
            key: None,
            labels: Labels::new(),
            error_code: None,
            parent: None,
            has_failed_cleanup: None,
            since: None,
            until: None,
            ended_since: None,
            ended_until: None,
            before: None,
            limit: 50,
        }
    }
}

impl RunFilter {
    /// The latest 50 runs of all workflows.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those of this workflow.
    pub fn workflow(mut self, workflow: impl Into<String>) -> Self {
        self.workflow = Some(workflow.into());
        self
    }

    /// Only those of this version.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Only those with this status.
    pub fn status(mut self, status: RunStatus) -> Self {
        self.status = Some(status);
        self
    }

    /// Only those with this idempotency key.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Only those with this label, and with those named before.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Only those that failed, or were cancelled, with this code.
    pub fn error_code(mut self, code: impl Into<String>) -> Self {
        self.error_code = Some(code.into());
        self
    }

    /// Only the children of this run.
    pub fn parent(mut self, run_id: RunId) -> Self {
        self.parent = Some(run_id);
        self
    }

    /// Only those with a clean-up that has failed for good, or only those without.
    pub fn failed_cleanup(mut self, has_one: bool) -> Self {
        self.has_failed_cleanup = Some(has_one);
        self
    }

    /// Only those created at this time or later.
    pub fn since(mut self, time: Timestamp) -> Self {
        self.since = Some(time);
        self
    }

    /// Only those created before this time.
    pub fn until(mut self, time: Timestamp) -> Self {
        self.until = Some(time);
        self
    }

    /// Only those that ended at this time or later.
    pub fn ended_since(mut self, time: Timestamp) -> Self {
        self.ended_since = Some(time);
        self
    }

    /// Only those that ended before this time.
    pub fn ended_until(mut self, time: Timestamp) -> Self {
        self.ended_until = Some(time);
        self
    }

    /// Only those created before this one. The last run of a page gives the next page.
    pub fn before(mut self, run_id: RunId) -> Self {
        self.before = Some(run_id);
        self
    }

    /// At most this many.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }
}
