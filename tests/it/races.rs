//! Races that are staged with locks, so that a test fails if its race did not happen.

use std::collections::BTreeMap;
use std::time::Duration;

use hostpool::client::{Purge, RedriveFrom};
use hostpool::{
    Context, Error, Event, EventSink, HostOptions, NewRun, RunId, RunStatus, SinkError, Stage,
    StageStatus, Workflow, async_trait,
};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Executor, PgConnection};

use crate::engine::support::*;

/// Holds a run's lock until the connection is dropped. Those who want it get it in their order.
pub async fn lock_run(world: &World, id: RunId) -> PgConnection {
    let mut holder = world.connect().await;
    holder.execute("BEGIN").await.unwrap();
    holder.execute(lock_statement(id)).await.unwrap();
    holder
}

fn lock_statement(id: RunId) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "SELECT FROM job WHERE run_id = '{id}' AND branch = 0 FOR UPDATE"
    ))
}

/// Waits until exactly this many statements wait for a lock.
pub async fn blocked(world: &World, count: i64) {
    let what = format!("{count} statements wait for a lock");
    until(&what, async || world.count(BLOCKED).await == count).await;
}

/// Stops whoever does `event` to a row of `table`, with that row's lock, until the connection is
/// dropped.
async fn pause_after(world: &World, event: &str, table: &str) -> PgConnection {
    let mut holder = world.connect().await;
    let pause = format!(
        "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
         CREATE TRIGGER pause AFTER {event} ON {table} FOR EACH ROW EXECUTE FUNCTION pause();
         SELECT pg_advisory_lock(1)"
    );
    holder.execute(AssertSqlSafe(pause)).await.unwrap();
    holder
}

/// Starts `second` once `first` waits for `holder`, and lets that go once both wait.
async fn in_order<A, B>(
    world: &World,
    holder: PgConnection,
    first: impl Future<Output = A>,
    second: impl Future<Output = B>,
) -> (A, B) {
    let release = async {
        blocked(world, 2).await;
        drop(holder);
    };
    let second = async {
        blocked(world, 1).await;
        tokio::join!(second, release).0
    };
    tokio::join!(first, second)
}

/// Where in its run the stage is whose outcome races a cancel.
#[derive(Clone, Copy, Debug)]
enum Place {
    BeforeAnother,
    Last,
    LastOfAGroup,
}

#[derive(Clone, Copy, Debug)]
enum First {
    Outcome,
    Cancel,
}

/// Has both wait for the run's lock, lets them go, and returns how the run and its stages ended.
async fn race_a_cancel(place: Place, first: First) -> (RunStatus, Vec<StageStatus>) {
    let (world, gate, sink) = (World::new().await, Gate::new(), Recorder::default());
    let workflow = match place {
        Place::BeforeAnother => chain([pass("a"), gate.stage("raced"), Gate::new().stage("c")]),
        Place::Last => chain([pass("a"), gate.stage("raced")]),
        Place::LastOfAGroup => Workflow::builder::<Value>("w")
            .parallel((pass("a"), gate.stage("raced")))
            .build(),
    };
    let host = start(
        world
            .builder(&[&workflow], no_polling())
            .event_sink(sink.clone()),
    )
    .await;
    let id = world.create(0).await;
    // After these, the host has nothing to write but the outcome.
    sink.gets(1, "stage.completed").await;
    sink.gets(2, "stage.started").await;

    let holder = lock_run(&world, id).await;
    let cancel = async { world.client().cancel(id, None).await.unwrap() };
    let outcome = async { gate.let_through(1) };
    let was_open = match first {
        First::Outcome => in_order(&world, holder, outcome, cancel).await.1,
        First::Cancel => in_order(&world, holder, cancel, outcome).await.0,
    };
    sink.gets(
        1,
        if was_open {
            "workflow.cancelled"
        } else {
            "workflow.completed"
        },
    )
    .await;
    host.stop().await;

    let run = world.get(id).await;
    let stages: Vec<_> = run.stages.iter().map(|stage| stage.status).collect();
    let completed = stages
        .iter()
        .filter(|status| **status == StageStatus::Completed);
    assert_eq!(sink.count("stage.completed"), completed.count());
    assert_eq!(
        sink.count("workflow.cancelled") + sink.count("workflow.completed"),
        1
    );
    sink.assert_in_order();
    assert_eq!(was_open, run.status == RunStatus::Cancelled);
    assert_eq!(world.count("job").await, 0);
    (run.status, stages)
}

#[tokio::test]
async fn of_a_cancel_and_an_outcome_that_race_the_first_to_lock_the_run_wins() {
    use StageStatus::{Cancelled, Completed, Skipped};
    let cases: [(_, _, _, &[_]); 6] = [
        (
            Place::BeforeAnother,
            First::Outcome,
            RunStatus::Cancelled,
            &[Completed, Completed, Cancelled],
        ),
        (
            Place::BeforeAnother,
            First::Cancel,
            RunStatus::Cancelled,
            &[Completed, Cancelled, Skipped],
        ),
        (
            Place::Last,
            First::Outcome,
            RunStatus::Completed,
            &[Completed, Completed],
        ),
        (
            Place::Last,
            First::Cancel,
            RunStatus::Cancelled,
            &[Completed, Cancelled],
        ),
        (
            Place::LastOfAGroup,
            First::Outcome,
            RunStatus::Completed,
            &[Completed, Completed],
        ),
        (
            Place::LastOfAGroup,
            First::Cancel,
            RunStatus::Cancelled,
            &[Completed, Cancelled],
        ),
    ];
    for (place, first, status, stages) in cases {
        let ended = race_a_cancel(place, first).await;
        assert_eq!(ended, (status, stages.to_vec()), "{place:?}, {first:?}");
    }
}

#[tokio::test]
async fn a_bulk_cancel_that_loses_a_deadlock_is_repeated() {
    let world = World::new().await;
    world.register(&chain([pass("a")])).await;
    let ids = world.create_many(3).await;
    let holder = lock_run(&world, ids[1]).await;
    let mut rival = lock_run(&world, ids[2]).await;
    // Whoever looks for the deadlock loses it.
    rival.execute("SET deadlock_timeout = '1h'").await.unwrap();

    // The cancel locks the first run and waits for the second. The rival then waits for the first.
    let rival = async {
        blocked(&world, 1).await;
        // This ends only once the cancel, which now wants the third, has been rolled back.
        rival.execute(lock_statement(ids[0])).await.unwrap();
        drop(rival);
    };
    let close_the_cycle = async {
        blocked(&world, 2).await;
        drop(holder);
    };
    let (cancelled, (), ()) = tokio::join!(
        world.client().cancel_all(&ids, None),
        rival,
        close_the_cycle
    );

    assert_eq!(cancelled.unwrap(), 3);
}

#[tokio::test]
async fn siblings_that_meet_at_their_runs_lock_advance_it_once() {
    let (world, gate, sink) = (World::new().await, Gate::new(), Recorder::default());
    let count = Stage::new("count", async |all: BTreeMap<String, Value>, _: Context| {
        Ok(all.len())
    });
    let workflow = Workflow::builder::<Value>("w")
        .parallel(vec![gate.stage("a"), gate.stage("b")])
        .pipe(count)
        .build();
    let one_slot = HostOptions {
        concurrency: Some(1),
        ..brisk()
    };
    let host = || {
        start(
            world
                .builder(&[&workflow], one_slot.clone())
                .event_sink(sink.clone()),
        )
    };
    let _hosts = (host().await, host().await);
    let id = world.create(0).await;
    sink.gets(2, "stage.started").await;

    let holder = lock_run(&world, id).await;
    let finish = async || gate.let_through(1);
    in_order(&world, holder, finish(), finish()).await;

    assert_eq!(world.output(id).await, 2);
    sink.gets(1, "workflow.completed").await;
    assert_eq!(sink.count("stage.started"), 3);
    sink.assert_in_order();
}

#[tokio::test]
async fn of_two_creates_with_one_key_the_second_gets_the_first_ones_run_or_a_conflict() {
    for second_input in [1, 2] {
        let world = World::new().await;
        world.register(&chain([pass("a")])).await;
        let create = |input: i32| {
            world
                .client()
                .create(NewRun::new("w", input).idempotency_key("k"))
        };

        let holder = pause_after(&world, "INSERT", "run").await;
        let (first, second) = in_order(&world, holder, create(1), create(second_input)).await;

        let first = first.unwrap();
        assert!(first.is_new);
        match (second_input, second) {
            (1, Ok(second)) => assert_eq!((second.run_id, second.is_new), (first.run_id, false)),
            (2, Err(Error::IdempotencyConflict(_))) => {}
            other => panic!("{other:?}"),
        }
        assert_eq!(world.count("job").await, 1);
    }
}

#[tokio::test]
async fn of_two_hosts_that_bring_one_label_the_second_starts_only_with_the_same_stages() {
    for second_stage in ["a", "b"] {
        let world = World::new().await;
        let host = |stage| {
            let builder = world.builder(&[&labelled("1", [pass(stage)])], no_polling());
            builder.build().unwrap()
        };
        let hosts = (host("a"), host(second_stage));

        let holder = pause_after(&world, "INSERT", "definition").await;
        let (first, second) = in_order(&world, holder, hosts.0.start(), hosts.1.start()).await;

        first.unwrap();
        assert_eq!(second.is_ok(), second_stage == "a", "{second:?}");
        assert_eq!(world.count("definition").await, 1);
    }
}

/// A cancelled run, and a pause for the first who deletes its result.
async fn finished_run(world: &World) -> (RunId, PgConnection) {
    world.register(&chain([pass("a")])).await;
    let id = world.create(0).await;
    world.client().cancel(id, None).await.unwrap();
    (id, pause_after(world, "DELETE", "result").await)
}

async fn purge_all(world: &World) -> u64 {
    let everything = Purge::older_than(Duration::ZERO);
    world.client().purge(&everything, |_| ()).await.unwrap()
}

#[tokio::test]
async fn a_redrive_that_comes_during_a_purge_finds_no_run() {
    let world = World::new().await;
    let (id, holder) = finished_run(&world).await;

    let redrive = world.client().redrive(id, RedriveFrom::Failure);
    let (purged, redriven) = in_order(&world, holder, purge_all(&world), redrive).await;

    assert_eq!(purged, 1);
    assert!(matches!(redriven, Err(Error::NotFound(_))), "{redriven:?}");
    assert_eq!((world.count("run").await, world.count("job").await), (0, 0));
}

#[tokio::test]
async fn a_purge_that_comes_during_a_redrive_passes_the_run_by() {
    let world = World::new().await;
    let (id, holder) = finished_run(&world).await;

    let purge = async {
        blocked(&world, 1).await;
        let purged = purge_all(&world).await;
        drop(holder);
        purged
    };
    let (redriven, purged) = tokio::join!(world.client().redrive(id, RedriveFrom::Failure), purge);

    redriven.unwrap();
    assert_eq!(purged, 0);
    assert!(!world.get(id).await.status.is_finished());
}

/// A sink whose deliveries wait at a gate.
struct HeldSink(Gate, Recorder);

#[async_trait]
impl EventSink for HeldSink {
    fn destination(&self) -> String {
        self.1.destination()
    }

    async fn deliver(&self, events: &[Event]) -> Result<(), SinkError> {
        self.0.hold().await;
        self.1.deliver(events).await
    }
}

#[tokio::test]
async fn a_host_that_flushes_while_another_delivers_neither_repeats_nor_overtakes_it() {
    let (world, gate, sink) = (World::new().await, Gate::new(), Recorder::default());
    let options = HostOptions {
        shutdown_timeout: ms(0),
        ..brisk()
    };
    let builder = || world.builder(&[&chain([pass("a")])], options.clone());
    let _first = start(builder().event_sink(HeldSink(gate.clone(), sink.clone()))).await;
    world.wait(world.create(0).await).await;
    gate.entered.reach(1).await;

    // A host flushes as it stops.
    start(builder().event_sink(sink.clone())).await.stop().await;
    assert_eq!((gate.aborted.get(), sink.events().len()), (0, 0));

    gate.let_through(100);
    sink.gets(1, "workflow.completed").await;
    sink.assert_in_order();
}
