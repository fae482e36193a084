//! The events that the rule emits.

use serde::Serialize;

use super::OpenRun;
use crate::model::{Entry, EventKind, Failure, Json, Timestamp, job::Job, limits};

/// The data of an event. Each kind fills in what applies to it.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Data<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<&'a Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wake_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaits: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaits_messages: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaits_children: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_cleanups: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_tokens: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_ref: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<&'a Json>,
}

/// Whether a value goes into an event itself, rather than by reference.
pub(super) fn fits_in_event(value: &Json) -> bool {
    value.as_str().len() <= limits::EVENT_VALUE_BYTES
}

impl OpenRun {
    pub(super) fn emit(&mut self, kind: EventKind, at: Timestamp, data: &impl Serialize) {
        self.change.events.push(kind, at, self.definition.id, data);
    }

    pub(super) fn emit_for(&mut self, job: &Job, kind: EventKind, at: Timestamp, data: Data<'_>) {
        let stage_id = Some(
            self.definition.structure.stages[job.position as usize]
                .id
                .as_str(),
        );
        self.change.events.push(
            kind,
            at,
            self.definition.id,
            &Data {
                stage_id,
                attempt: Some(job.attempt),
                ..data
            },
        );
    }

    /// Tells of a journal entry, if it is of a kind that has an event.
    pub(super) fn emit_entry(&mut self, job: &Job, at: Timestamp, entry: &Entry) {
        let (kind, data) = match entry {
            Entry::Progress { fraction, message } => (
                EventKind::StageProgress,
                Data {
                    progress: Some(*fraction),
                    message: Some(message),
                    ..Data::default()
                },
            ),
            Entry::Annotation { key, value } => (
                EventKind::AnnotationCreated,
                Data {
                    key: Some(key),
                    value: fits_in_event(value).then_some(value),
                    ..Data::default()
                },
            ),
            _ => return,
        };
        self.emit_for(job, kind, at, data);
    }
}
