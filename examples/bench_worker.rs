//! The worker that `make bench` measures: the workflow `noop3`, of three stages that pass their
//! input on.
//!
//! It takes the usual host flags. Without `--event-sink` it counts its events, and prints the count
//! when it stops.

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hostpool::{
    Context, Event, EventSink, Json, Registry, SinkError, Stage, Workflow, async_trait,
};

static EVENTS: AtomicUsize = AtomicUsize::new(0);

struct Counter;

#[async_trait]
impl EventSink for Counter {
    fn destination(&self) -> String {
        "counter".into()
    }

    async fn deliver(&self, events: &[Event]) -> Result<(), SinkError> {
        EVENTS.fetch_add(events.len(), Relaxed);
        Ok(())
    }
}

fn main() -> ExitCode {
    let noop = |id| Stage::new(id, async |input: Json, _: Context| Ok(input));
    let noop3 = Workflow::builder("noop3")
        .pipe(noop("a"))
        .pipe(noop("b"))
        .pipe(noop("c"))
        .build();
    let status =
        hostpool::worker_with(Registry::new().with(noop3), |host| host.event_sink(Counter));
    println!("{}", EVENTS.load(Relaxed));
    status
}
