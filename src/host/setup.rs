//! What stays the same from one start of a host to the next.

use std::sync::Arc;

use super::metrics::Metrics;
use crate::model::report::LeaseTerms;
use crate::model::{HostOptions, HostStats, SinkHealth};
use crate::store::hosts::Identity;
use crate::workflow::execution::Services;
use crate::{Client, EventSink, Workflow};

pub(super) struct Setup {
    pub client: Client,
    pub services: Arc<Services>,
    pub options: HostOptions,
    /// Each start gives it an id of its own.
    pub identity: Identity,
    pub worker_id: Arc<str>,
    pub terms: LeaseTerms,
    pub served: Vec<Workflow>,
    /// The ids of those, each once and in order.
    pub workflows: Vec<String>,
    pub serves_all: bool,
    /// Long stages wait in memory for a while before they are suspended.
    pub lingers: bool,
    pub sink: Option<Arc<dyn EventSink>>,
    pub metrics: Metrics,
}

impl Setup {
    pub fn has_workflow(&self, workflow: &String) -> bool {
        self.workflows.binary_search(workflow).is_ok()
    }

    pub fn initial_stats(&self) -> HostStats {
        let event_sink = SinkHealth {
            since: self.identity.process_started_at.micros() / 1000,
            ..SinkHealth::default()
        };
        HostStats {
            worker_id: self.identity.worker_id.clone(),
            slots: self.options.concurrency(),
            event_sink,
            ..HostStats::default()
        }
    }
}
