//! The model in words.

use std::fmt;

use chrono::Timelike;
use serde::Serialize;

use super::{millis, number};
use crate::model::{
    Children, Entry, MessageInfo, RunSummary, SinkStatus, StageState, StageStatus, Timestamp,
    VersionInfo, WorkflowInfo,
};

impl Timestamp {
    /// `5m ago`, or for a time ahead `in 2h`.
    pub(crate) fn ago(self) -> String {
        let now = Self::now();
        let seconds = now.since(self).max(self.since(now)).as_secs();
        let units = [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")];
        match units.into_iter().find(|(size, _)| seconds >= *size) {
            None => "now".into(),
            Some((size, unit)) if self > now => format!("in {}{unit}", seconds / size),
            Some((size, unit)) => format!("{}{unit} ago", seconds / size),
        }
    }

    /// The time of day in UTC, to the millisecond.
    pub(crate) fn time_of_day(self) -> String {
        let time = self.0.time();
        let millis = self.0.timestamp_subsec_millis();
        format!(
            "{:02}:{:02}:{:02}.{millis:03}",
            time.hour(),
            time.minute(),
            time.second()
        )
    }
}

impl RunSummary {
    pub(crate) fn written_labels(&self) -> Vec<String> {
        let write = |(name, value)| format!("{name}={value}");
        self.labels.iter().map(write).collect()
    }

    /// Names its failed clean-ups, if it has any.
    pub(crate) fn describe_failed_cleanups(&self) -> Option<String> {
        match &self.failed_cleanups[..] {
            [] => None,
            [one] => Some(format!("clean-up {one} failed")),
            several => Some(format!("clean-ups {} failed", several.join(", "))),
        }
    }

    pub(crate) fn took(&self) -> Option<String> {
        self.duration.map(|duration| millis(duration.max(0) as u64))
    }
}

impl StageState {
    /// Whether it is under way, or is yet to come.
    pub(crate) fn is_open(&self) -> bool {
        matches!(
            self.status,
            StageStatus::Pending | StageStatus::Running | StageStatus::Suspended
        )
    }

    /// `name`, and what kind of clean-up the stage is.
    pub(crate) fn with_role(&self, name: &str) -> String {
        match &self.undoes {
            Some(undone) => format!("{name} (undoes {undone})"),
            None if self.is_cleanup => format!("{name} (finally)"),
            None => name.into(),
        }
    }

    /// Why it failed, what it waits for, or how far it has come.
    pub(crate) fn describe(&self) -> Option<String> {
        if let Some(error) = &self.error {
            return Some(error.to_string());
        }
        let due = self.wake_at.map(Timestamp::ago);
        let awaited: Vec<_> = [
            ("signal", &self.awaits),
            ("a message on", &self.awaits_messages),
            ("the children of", &self.awaits_children),
        ]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(kind, names)| format!("{kind} {}", names.join(", ")))
        .collect();
        if !awaited.is_empty() {
            let until = due.map(|due| format!("; due {due}")).unwrap_or_default();
            return Some(format!("waits for {}{until}", awaited.join(" or ")));
        }
        let is_retry = self.status == StageStatus::Pending && self.attempts > 0;
        match due {
            Some(due) if is_retry => Some(format!("retries {due}")),
            Some(due) => Some(format!("due {due}")),
            None => self.progress.map(percent),
        }
    }
}

impl Children {
    /// `stage/step`, or one name if they have the same.
    pub(crate) fn place(&self) -> String {
        if self.stage_id == self.step {
            self.step.clone()
        } else {
            format!("{}/{}", self.stage_id, self.step)
        }
    }

    /// Such as `1,000 children: 990 completed, 10 open`.
    pub(crate) fn describe(&self) -> String {
        let counts: Vec<_> = [
            (self.completed, "completed"),
            (self.failed, "failed"),
            (self.cancelled, "cancelled"),
            (self.open, "open"),
            (self.waiting, "waiting"),
        ]
        .into_iter()
        .filter(|(how_many, _)| *how_many > 0)
        .map(|(how_many, state)| format!("{} {state}", number(how_many)))
        .collect();
        let mut text = number(self.total);
        if self.is_detached {
            text += " detached";
        }
        text += if self.total == 1 {
            " child"
        } else {
            " children"
        };
        if !counts.is_empty() {
            text += &format!(": {}", counts.join(", "));
        }
        if self.is_superseded {
            text += " (superseded)";
        }
        text
    }
}

impl MessageInfo {
    /// What has become of it.
    pub(crate) fn describe(&self) -> String {
        match &self.taken_by {
            Some(step) => format!("taken by {step}"),
            None if self.is_dropped => "dropped".into(),
            None => "not taken".into(),
        }
    }

    /// The start of its payload, on one line.
    pub(crate) fn preview(&self, chars: usize) -> String {
        match &self.payload {
            Some(payload) => payload.reformat(false, chars),
            None => "(too large to list)".into(),
        }
    }
}

fn percent(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}

impl Entry {
    /// A short label and the text, for an entry of a run's log.
    pub(crate) fn as_log_line(&self) -> (String, &str) {
        match self {
            Self::Log { level, message } => (level.to_string(), message),
            Self::Progress { fraction, message } => (percent(*fraction), message),
            other => (other.kind().into(), ""),
        }
    }

    /// An artifact's name and size.
    pub(crate) fn as_artifact(&self) -> Option<(&str, u64)> {
        match self {
            Self::Artifact { name, size, .. } => Some((name, *size)),
            _ => None,
        }
    }
}

impl VersionInfo {
    /// Whether its open runs lack a host. While they only wait, a pool's revision may rightly have
    /// no pod.
    pub(crate) fn is_unserved(&self) -> bool {
        self.open_runs > 0
            && self.served_by.is_empty()
            && (self.backlog > 0 || self.retired || self.revisions.is_empty())
    }
}

impl WorkflowInfo {
    pub(crate) fn describe_route(&self) -> String {
        match (&self.route, &self.ramp_route) {
            _ if self.closed => "closed".into(),
            (None, _) => "none yet".into(),
            (Some(route), Some(ramp)) if self.ramp_percent > 0 => {
                format!("{route}, and {}% to {ramp}", self.ramp_percent)
            }
            (Some(route), _) if self.pinned => format!("{route} (pinned)"),
            (Some(route), _) => route.clone(),
        }
    }
}

impl fmt::Display for SinkStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
