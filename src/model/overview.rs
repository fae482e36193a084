//! Workflows, versions, hosts and undelivered events, as callers see them.

use serde::Serialize;

use super::{HostStats, RunId, Timestamp};

macro_rules! views {
    ($($view:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, sqlx::FromRow)]
        #[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        $view
    )*};
}

views! {
    /// What happened in one period of time.
    #[cfg(feature = "cli")]
    pub struct Activity {
        /// When the period began.
        pub start: Timestamp,
        /// How many runs completed.
        pub completed: i64,
        /// How many failed.
        pub failed: i64,
        /// The most jobs seen waiting for a slot, sampled once a minute.
        pub backlog: i64,
    }

    /// A workflow and its route.
    pub struct WorkflowInfo {
        /// Its id.
        pub workflow: String,
        /// The version that new runs get.
        pub route: Option<String>,
        /// During a ramp, the version that a share of new runs gets instead.
        pub ramp_route: Option<String>,
        /// That share.
        pub ramp_percent: i32,
        /// The pool that owns it, as `namespace/name`.
        pub owner: Option<String>,
        /// Whether the route was set by hand.
        pub pinned: bool,
        /// Whether it refuses new runs, because its pool no longer has it.
        pub closed: bool,
        /// Whether its events are stored and delivered.
        pub has_sink: bool,
        /// How many versions it has had.
        pub versions: i64,
        /// How many of its runs are open.
        pub open_runs: i64,
        /// How many live hosts serve a version of it.
        pub hosts: i64,
    }

    /// A version of a workflow, and who serves it.
    pub struct VersionInfo {
        /// The workflow.
        pub workflow: String,
        /// The version.
        pub version: String,
        /// When it was first registered.
        pub created_at: Timestamp,
        /// The share of new runs that it gets.
        pub routed_percent: i32,
        /// How many of its runs are open.
        pub open_runs: i64,
        /// How many of its jobs wait for a slot.
        pub backlog: i64,
        /// The live hosts that serve it.
        pub served_by: Vec<String>,
        /// The revisions that can serve it, as `namespace/pool/revision`.
        pub revisions: Vec<String>,
        /// Whether it refuses new runs, because its last revision is gone.
        pub retired: bool,
        /// Its limit on concurrent runs.
        pub max_concurrent_runs: Option<i32>,
    }

    /// A worker process.
    pub struct HostInfo {
        /// Its label.
        pub worker_id: String,
        /// False once it has stopped, or been silent for 30 s.
        pub live: bool,
        /// Its pool, as `namespace/name`.
        pub pool: Option<String>,
        /// Its revision.
        pub revision: Option<String>,
        /// Its pod.
        pub pod: Option<String>,
        /// What it serves, each as `workflow@version`.
        pub serves: Vec<String>,
        /// Whether it has an event sink.
        pub has_sink: bool,
        /// When it started.
        pub started_at: Timestamp,
        /// When it last reported.
        pub seen_at: Timestamp,
        /// What it reported then.
        #[sqlx(json)]
        pub stats: HostStats,
    }

    /// A workflow's events that have not been delivered.
    pub struct EventBacklog {
        /// The workflow.
        pub workflow: String,
        /// Whether it has a sink.
        pub has_sink: bool,
        /// How many live hosts have that sink.
        pub hosts: i64,
        /// Whether it has a sink or undelivered events, but no live host or pool to deliver them.
        pub is_abandoned: bool,
        /// How many events wait, dead letters included.
        pub undelivered: i64,
        /// How many runs have an event that awaits a retry.
        pub retrying: i64,
        /// How many runs have an event that has been given up on.
        pub dead_letters: i64,
        /// When the oldest waiting event happened.
        pub oldest_at: Option<Timestamp>,
        /// What the sink said to one of them.
        pub last_error: Option<String>,
    }

    /// An event that has been given up on. It holds back its run's later events until it is
    /// replayed or discarded.
    pub struct DeadLetter {
        /// Its run.
        pub run_id: RunId,
        /// Its workflow.
        pub workflow: String,
        /// Its place among the run's events.
        pub sequence: i32,
        /// What it tells, such as `stage.completed`.
        pub event: String,
        /// How often it was tried.
        pub failures: i32,
        /// When it first failed.
        pub first_failed_at: Option<Timestamp>,
        /// What the sink last said.
        pub last_error: Option<String>,
        /// How many later events it holds back.
        pub held_behind: i64,
    }
}
