//! A host's tuning: the same options as flags, as variables and as a pool's `spec.host`. Every default is here.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RetentionOptions, Span};
use crate::{Error, Result};

/// Declares each option once: its field, its flag and variable, and the method that gives its effective value.
macro_rules! host_options {
    ($($(#[doc = $doc:literal])* $([$($arg:tt)*])? $name:ident: $given:ty => $effective:ty, $variable:literal, |$options:pat_param| $default:expr;)*) => {
        /// How a host is tuned. What is left out takes its default.
        ///
        /// Releases add options, so end a literal with `..HostOptions::default()`.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
        #[serde(rename_all = "camelCase")]
        #[schemars(description = "How a host is tuned. What is left out takes its default.")]
        #[command(next_help_heading = "Host options", about = None, long_about = None)]
        pub struct HostOptions {
            $(
                $(#[doc = $doc])*
                #[arg(long, env = $variable, $($($arg)*)?)]
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $name: Option<$given>,
            )*
            /// Deletes finished runs with all that belongs to them. Off by default.
            #[command(flatten)]
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub retention: Option<RetentionOptions>,
        }

        impl HostOptions {
            $(
                pub(crate) fn $name(&self) -> $effective {
                    let $options = self;
                    self.$name.map_or_else(|| $default, Into::into)
                }
            )*

            /// These options, with those of `fallback` where they leave one out.
            pub(crate) fn or(self, fallback: Self) -> Self {
                Self {
                    $($name: self.$name.or(fallback.$name),)*
                    retention: self.retention.or(fallback.retention),
                }
            }

            /// The variables that give a worker these options.
            #[cfg(any(test, feature = "operator"))]
            pub(crate) fn env(&self) -> Vec<(&'static str, String)> {
                let given = [$(self.$name.map(|value| ($variable, value.to_string())),)*];
                given.into_iter().flatten().chain(self.retention.iter().flat_map(RetentionOptions::env)).collect()
            }
        }
    };
}

const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

host_options! {
    /// How many stages a worker executes at once. Default: 16.
    [value_name = "SLOTS"]
    concurrency: u32 => u32, "HOSTPOOL_CONCURRENCY", |_| 16;
    /// The MiB of large inputs that a worker holds at once, and again of large outputs. Stages take turns within it. Default: 32.
    [value_name = "MIB"]
    payload_memory: u32 => u32, "HOSTPOOL_PAYLOAD_MEMORY", |_| 32;
    /// How often a worker reaps leases, checks for stuck runs and applies retention. Default: 10s.
    [value_name = "DURATION"]
    orchestration_interval: Span => Duration, "HOSTPOOL_ORCHESTRATION_INTERVAL", |_| seconds(10);
    /// How often a worker looks for work when no notification comes. Default: 1s.
    [value_name = "DURATION"]
    job_poll_interval: Span => Duration, "HOSTPOOL_JOB_POLL_INTERVAL", |_| seconds(1);
    /// The longest that a worker leaves a run's next stage to its peers; 0 turns that off. Default: the job poll interval.
    [value_name = "DURATION"]
    post_job_yield: Span => Duration, "HOSTPOOL_POST_JOB_YIELD", |options| options.job_poll_interval();
    /// How long a lease lasts without a heartbeat. Default: 5m.
    [value_name = "DURATION"]
    stale_lease_threshold: Span => Duration, "HOSTPOOL_STALE_LEASE_THRESHOLD", |_| seconds(300);
    /// The longest that one execution of a stage may last before its run fails; 0 turns that off. Default: 1h.
    [value_name = "DURATION"]
    job_absolute_timeout: Span => Duration, "HOSTPOOL_JOB_ABSOLUTE_TIMEOUT", |_| seconds(3600);
    /// How often a worker renews its leases. Default: 60s.
    [value_name = "DURATION"]
    job_heartbeat_interval: Span => Duration, "HOSTPOOL_JOB_HEARTBEAT_INTERVAL", |_| seconds(60);
    /// How many held-back runs one statement admits. A full page is followed by the next at once. Default: 10.
    [value_name = "N"]
    max_claims_per_tick: u32 => u32, "HOSTPOOL_MAX_CLAIMS_PER_TICK", |_| 10;
    /// How many due timers one statement wakes. A full page is followed by the next at once. Default: 10.
    [value_name = "N"]
    max_suspended_checks_per_tick: u32 => u32, "HOSTPOOL_MAX_SUSPENDED_CHECKS_PER_TICK", |_| 10;
    /// The most events in one batch to the sink. A full batch is followed by the next at once. Default: 100.
    [value_name = "N"]
    max_outbox_flush_per_tick: u32 => u32, "HOSTPOOL_MAX_OUTBOX_FLUSH_PER_TICK", |_| 100;
    /// Attempts at a stage whose retry policy does not say. Default: 3.
    [value_name = "N"]
    max_attempts: u32 => u32, "HOSTPOOL_MAX_ATTEMPTS", |_| 3;
    /// How often a wait is polled when it does not say. Default: 60s.
    [value_name = "DURATION"]
    suspend_fallback: Span => Duration, "HOSTPOOL_SUSPEND_FALLBACK", |_| seconds(60);
    /// How long a job is put off by a worker that serves `all` and cannot run its version. Default: 30s.
    [value_name = "DURATION"]
    version_defer: Span => Duration, "HOSTPOOL_VERSION_DEFER", |_| seconds(30);
    /// How long a run may have no job, lease, timer or awaited signal. Default: 3 stale-lease thresholds, at least 5m.
    [value_name = "DURATION"]
    stuck_run_threshold: Span => Duration, "HOSTPOOL_STUCK_RUN_THRESHOLD", |options| (3 * options.stale_lease_threshold()).max(seconds(300));
    /// How long a stopping worker waits for its stages, and then again for its last events. Default: 10s.
    [value_name = "DURATION"]
    shutdown_timeout: Span => Duration, "HOSTPOOL_SHUTDOWN_TIMEOUT", |_| seconds(10);
    /// Whether a stopping worker delivers its last events. Default: true.
    [value_name = "BOOL", num_args = 0..=1, default_missing_value = "true"]
    flush_outbox_on_stop: bool => bool, "HOSTPOOL_FLUSH_OUTBOX_ON_STOP", |_| true;
    /// How long after its first failure an event is retried, before it becomes a dead letter. Default: 24h.
    [value_name = "DURATION"]
    event_retry_budget: Span => Duration, "HOSTPOOL_EVENT_RETRY_BUDGET", |_| seconds(24 * 3600);
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        span.0
    }
}

impl HostOptions {
    /// Refuses options that are out of range or contradict each other.
    pub(crate) fn validate(&self) -> Result<()> {
        let zeroes = [
            ("concurrency", self.concurrency() == 0),
            ("payloadMemory", self.payload_memory() == 0),
            (
                "orchestrationInterval",
                self.orchestration_interval().is_zero(),
            ),
            ("jobPollInterval", self.job_poll_interval().is_zero()),
            (
                "jobHeartbeatInterval",
                self.job_heartbeat_interval().is_zero(),
            ),
            ("maxClaimsPerTick", self.max_claims_per_tick() == 0),
            (
                "maxSuspendedChecksPerTick",
                self.max_suspended_checks_per_tick() == 0,
            ),
            (
                "maxOutboxFlushPerTick",
                self.max_outbox_flush_per_tick() == 0,
            ),
            ("maxAttempts", self.max_attempts() == 0),
            ("suspendFallback", self.suspend_fallback().is_zero()),
            ("versionDefer", self.version_defer().is_zero()),
            (
                "retention.limit",
                self.retention
                    .as_ref()
                    .is_some_and(|retention| retention.limit() == 0),
            ),
        ];
        if let Some((name, _)) = zeroes.iter().find(|(_, is_zero)| *is_zero) {
            return Err(Error::invalid_config(format!("{name} must be more than 0")));
        }
        let heartbeat = Span(self.job_heartbeat_interval());
        let lease = Span(self.stale_lease_threshold());
        if heartbeat >= lease {
            return Err(Error::invalid_config(format!(
                "jobHeartbeatInterval ({heartbeat}) must be shorter than \
                 staleLeaseThreshold ({lease}), or every lease would run out"
            )));
        }
        if let Some(retention) = &self.retention
            && retention
                .statuses()
                .iter()
                .any(|status| !status.is_finished())
        {
            return Err(Error::invalid_config(
                "retention.statuses may name only COMPLETED, FAILED and CANCELLED",
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_defaults_follow_what_they_derive_from() {
        let defaults = HostOptions::default();
        assert_eq!(
            (defaults.post_job_yield(), defaults.stuck_run_threshold()),
            (seconds(1), seconds(900))
        );
        let tuned = HostOptions {
            job_poll_interval: Some(Span::seconds(3)),
            stale_lease_threshold: Some(Span::seconds(70)),
            ..defaults
        };
        assert_eq!(
            (tuned.post_job_yield(), tuned.stuck_run_threshold()),
            (seconds(3), seconds(300))
        );
        assert_eq!(
            tuned.env(),
            [
                ("HOSTPOOL_JOB_POLL_INTERVAL", "3s".into()),
                ("HOSTPOOL_STALE_LEASE_THRESHOLD", "1m10s".into())
            ]
        );
    }

    #[test]
    fn a_lease_shorter_than_its_heartbeat_is_refused() {
        let options = HostOptions {
            stale_lease_threshold: Some(Span::seconds(30)),
            ..Default::default()
        };
        assert!(
            options
                .validate()
                .unwrap_err()
                .to_string()
                .contains("jobHeartbeatInterval (1m) must be shorter")
        );
    }
}
