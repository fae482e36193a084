//! The worker that `make bench` measures: `noop3` has three stages that pass their input on, `fan`
//! has as many children as its input says, and `loop` as many turns.
//!
//! It takes the usual host flags. Without `--event-sink` it counts its events, and prints the count
//! when it stops.

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hostpool::{
    Context, Event, EventSink, Json, Registry, SinkError, Stage, StageResult, Workflow, async_trait,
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

async fn fan(count: usize, context: Context) -> StageResult<usize> {
    let outputs: Vec<usize> = context.map("fan", "noop", 0..count, None).await?;
    assert!(outputs.into_iter().eq(0..count));
    Ok(count)
}

async fn take_turns(count: usize, context: Context) -> StageResult<usize> {
    let mut turn = 0;
    while turn < count {
        let next = context
            .step(&format!("think-{turn}"), || async { Ok(turn + 1) })
            .await?;
        turn = context.call(&format!("tool-{turn}"), "noop", next).await?;
    }
    Ok(turn)
}

fn main() -> ExitCode {
    let noop = |id| Stage::new(id, async |input: Json, _: Context| Ok(input));
    let noop3 = Workflow::builder("noop3")
        .pipe(noop("a"))
        .pipe(noop("b"))
        .pipe(noop("c"))
        .build();
    let registry = Registry::new()
        .with(noop3)
        .with(Workflow::builder("noop").pipe(noop("a")).build())
        .with(
            Workflow::builder("fan")
                .pipe(Stage::new("fan", fan))
                .build(),
        )
        .with(
            Workflow::builder("loop")
                .pipe(Stage::new("loop", take_turns))
                .build(),
        );
    let status = hostpool::worker_with(registry, |host| host.event_sink(Counter));
    println!("{}", EVENTS.load(Relaxed));
    status
}
