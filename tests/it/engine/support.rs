//! What the engine's tests share: a database with hosts, stages that a test can hold, and a sink
//! that it can break.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hostpool::testing::TestDatabase;
use hostpool::{
    Client, Context, Event, EventSink, Host, HostBuilder, HostOptions, NewRun, Registry, Run,
    RunId, SinkError,
};
use hostpool::{Span, StageState};
use hostpool::{Stage, StageResult, StageStatus, Workflow, async_trait};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio::sync::Semaphore;

pub use crate::common::loopback::{free_port, listening, serve};
use crate::common::patience::PATIENCE;
pub use crate::common::patience::until;
pub use crate::common::programs::{Daemon, command};

/// The statements that wait for a lock, for [`World::count`].
pub const BLOCKED: &str =
    "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn ms(millis: u64) -> Option<Span> {
    Some(Duration::from_millis(millis).into())
}

/// Options under which nothing happens by polling or ticking, so that a test shows that something
/// else made it happen.
pub fn no_polling() -> HostOptions {
    let never = Some(HOUR.into());
    HostOptions {
        job_poll_interval: never,
        orchestration_interval: never,
        post_job_yield: ms(0),
        ..HostOptions::default()
    }
}

/// Options under which the reapers come round at once.
pub fn brisk() -> HostOptions {
    HostOptions {
        job_poll_interval: ms(50),
        orchestration_interval: ms(50),
        ..HostOptions::default()
    }
}

pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Lets `host` go round twice more, after which whatever its ticks would do has been done.
pub async fn ticks_pass(host: &Host) {
    let ticks = host.stats().orchestration_ticks;
    until("ticks", async || {
        host.stats().orchestration_ticks >= ticks + 3
    })
    .await;
}

pub struct World(pub TestDatabase);

impl World {
    pub async fn new() -> Self {
        if std::env::var_os("TEST_LOG").is_some() {
            let _ = tracing_subscriber::fmt().with_test_writer().try_init();
        }
        Self(TestDatabase::new().await)
    }

    pub fn client(&self) -> &Client {
        self.0.client()
    }

    pub fn builder(&self, workflows: &[&Workflow], options: HostOptions) -> HostBuilder {
        Host::builder(self.0.url(), registry(workflows)).options(options)
    }

    pub async fn host(&self, workflow: &Workflow, options: HostOptions) -> Host {
        start(self.builder(&[workflow], options)).await
    }

    /// Makes `workflow` known, and leaves no host running.
    pub async fn register(&self, workflow: &Workflow) {
        self.host(workflow, HostOptions::default())
            .await
            .stop()
            .await;
    }

    pub async fn create(&self, input: impl serde::Serialize) -> RunId {
        self.create_run(NewRun::new("w", input)).await
    }

    pub async fn create_run(&self, run: NewRun) -> RunId {
        self.client().create(run).await.unwrap().run_id
    }

    pub async fn create_many(&self, count: usize) -> Vec<RunId> {
        let inputs = (0..count).map(|n| hostpool::Json::encode(&n).unwrap());
        self.client()
            .create_batch(NewRun::batch("w", inputs), |_| ())
            .await
            .unwrap()
            .into_iter()
            .map(|run| run.run_id)
            .collect()
    }

    pub async fn get(&self, id: RunId) -> Run {
        self.client().get(id).await.unwrap()
    }

    pub async fn wait(&self, id: RunId) -> Run {
        within("the run to end", self.client().wait(id))
            .await
            .unwrap()
    }

    /// Waits for a run, which must complete, and returns its output.
    pub async fn output(&self, id: RunId) -> Value {
        let run = self.wait(id).await;
        run.output
            .as_ref()
            .unwrap_or_else(|| panic!("{run:#?}"))
            .decode()
            .unwrap()
    }

    /// Waits for a run, which must not complete, and returns its error as `CODE: message`.
    pub async fn error(&self, id: RunId) -> String {
        self.wait(id)
            .await
            .error
            .as_ref()
            .expect("an error")
            .to_string()
    }

    pub async fn stage_when(
        &self,
        id: RunId,
        position: usize,
        condition: impl Fn(&StageState) -> bool,
    ) -> StageState {
        until("the stage's state", async || {
            condition(&self.get(id).await.stages[position])
        })
        .await;
        self.get(id).await.stages.remove(position)
    }

    pub async fn suspended(&self, id: RunId, position: usize) -> StageState {
        self.stage_when(id, position, |stage| stage.status == StageStatus::Suspended)
            .await
    }

    pub async fn advance(&self, by: Duration) {
        self.0.advance(by).await.unwrap();
    }

    pub async fn connect(&self) -> PgConnection {
        let mut connection = PgConnection::connect(self.0.url()).await.unwrap();
        connection
            .execute("SET search_path = hostpool")
            .await
            .unwrap();
        connection
    }

    pub async fn sql(&self, statements: &str) {
        self.connect()
            .await
            .execute(AssertSqlSafe(statements.to_owned()))
            .await
            .unwrap();
    }

    /// Counts the rows of `from`, which is what follows that word in a query.
    pub async fn count(&self, from: &str) -> i64 {
        self.connect()
            .await
            .fetch_one(AssertSqlSafe(format!("SELECT count(*) FROM {from}")))
            .await
            .unwrap()
            .get(0)
    }

    /// Waits until a statement waits for a lock, and ends its connection.
    pub async fn end_blocked_statement(&self) {
        let ended = format!("(SELECT pg_terminate_backend(pid) FROM {BLOCKED}) ended");
        until("a statement waits for a lock", async || {
            self.count(&ended).await > 0
        })
        .await;
    }

    /// Has the database note how many rows each `event` on `table` touches, in the table
    /// `statement_size`.
    pub async fn spy_on(&self, event: &str, table: &str, condition: &str) {
        self.sql(&format!(
            "CREATE TABLE statement_size (size bigint);
             CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               INSERT INTO hostpool.statement_size SELECT count(*) FROM touched WHERE {condition}; RETURN NULL; END $$;
             CREATE TRIGGER spy AFTER {event} ON {table} REFERENCING OLD TABLE AS touched EXECUTE FUNCTION spy()"
        ))
        .await;
    }

    pub async fn assert_largest_statement(&self, size: i64) {
        assert_eq!(
            self.count(&format!(
                "(SELECT FROM statement_size HAVING max(size) = {size}) s"
            ))
            .await,
            1
        );
    }
}

pub fn registry(workflows: &[&Workflow]) -> Registry {
    workflows
        .iter()
        .fold(Registry::new(), |registry, workflow| {
            registry.with((*workflow).clone())
        })
}

pub async fn start(builder: HostBuilder) -> Host {
    let host = builder.build().unwrap();
    host.start().await.unwrap();
    until("the host to listen", async || host.stats().listening).await;
    host
}

pub type AnyStage = Stage<Value, Value>;

pub fn stage<F>(id: &str, body: impl Fn(Value, Context) -> F + Send + Sync + 'static) -> AnyStage
where
    F: Future<Output = StageResult<Value>> + Send + 'static,
{
    Stage::new(id, body)
}

pub fn pass(id: &str) -> AnyStage {
    stage(id, async |input, _| Ok(input))
}

/// The workflow `w`, with these stages in a row.
pub fn chain(stages: impl IntoIterator<Item = AnyStage>) -> Workflow {
    labelled(None, stages)
}

pub fn labelled<'a>(
    version: impl Into<Option<&'a str>>,
    stages: impl IntoIterator<Item = AnyStage>,
) -> Workflow {
    let builder = stages
        .into_iter()
        .fold(Workflow::builder::<Value>("w"), |builder, stage| {
            builder.pipe(stage)
        });
    version
        .into()
        .into_iter()
        .fold(builder, |builder, label| builder.version(label))
        .build()
}

/// Counts calls.
#[derive(Clone, Default)]
pub struct Calls(Arc<AtomicUsize>);

impl Calls {
    /// Counts one, and says which it is, from 1.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub async fn reach(&self, count: usize) {
        until("calls", async || self.get() >= count).await;
    }

    /// A stage that passes its input on, and counts that.
    pub fn stage(&self, id: &str) -> AnyStage {
        let calls = self.clone();
        stage(id, move |input, _| {
            std::future::ready(Ok((calls.add(), input).1))
        })
    }
}

/// Holds stages until a test lets them through.
#[derive(Clone)]
pub struct Gate {
    pub entered: Calls,
    /// How many were dropped while they were held.
    pub aborted: Calls,
    permits: Arc<Semaphore>,
}

impl Gate {
    pub fn new() -> Self {
        Self {
            entered: Calls::default(),
            aborted: Calls::default(),
            permits: Arc::new(Semaphore::new(0)),
        }
    }

    pub fn let_through(&self, count: usize) {
        self.permits.add_permits(count);
    }

    pub async fn hold(&self) {
        struct Held(Option<Calls>);
        impl Drop for Held {
            fn drop(&mut self) {
                self.0.as_ref().map(Calls::add);
            }
        }
        let mut held = Held(Some(self.aborted.clone()));
        self.entered.add();
        self.permits.acquire().await.unwrap().forget();
        held.0 = None;
    }

    /// A stage that is held, and then passes its input on.
    pub fn stage(&self, id: &str) -> AnyStage {
        let gate = self.clone();
        stage(id, move |input, _| {
            let gate = gate.clone();
            async move { Ok((gate.hold().await, input).1) }
        })
    }
}

type Objection = Box<dyn Fn(&[Event]) -> Option<SinkError> + Send>;

/// A sink that keeps what it takes.
#[derive(Clone, Default)]
pub struct Recorder {
    pub name: &'static str,
    batches: Arc<Mutex<Vec<Vec<Event>>>>,
    objection: Arc<Mutex<Option<Objection>>>,
}

impl Recorder {
    pub fn object(&self, objection: impl Fn(&[Event]) -> Option<SinkError> + Send + 'static) {
        *self.objection.lock().unwrap() = Some(Box::new(objection));
    }

    pub fn go_down(&self) {
        self.object(|_| Some(SinkError::Unavailable("down".into())));
    }

    pub fn recover(&self) {
        self.object(|_| None);
    }

    pub fn events(&self) -> Vec<Event> {
        self.batches.lock().unwrap().concat()
    }

    pub fn largest_batch(&self) -> usize {
        self.batches
            .lock()
            .unwrap()
            .iter()
            .map(Vec::len)
            .max()
            .unwrap_or(0)
    }

    /// The names of a run's events, in the order of their arrival.
    pub fn names(&self, id: RunId) -> Vec<String> {
        self.events()
            .iter()
            .filter(|event| event.run_id() == id)
            .map(|event| event.name().to_owned())
            .collect()
    }

    pub fn count(&self, name: &str) -> usize {
        self.events()
            .iter()
            .filter(|event| event.name() == name)
            .count()
    }

    pub async fn gets(&self, count: usize, name: &str) {
        until(name, async || self.count(name) >= count).await;
    }

    /// Each run's events came once each, in order and without a gap.
    pub fn assert_in_order(&self) {
        let mut last = HashMap::new();
        for event in self.events() {
            assert_eq!(
                last.insert(event.run_id(), event.sequence()).unwrap_or(0) + 1,
                event.sequence(),
                "{event:?}"
            );
        }
    }
}

#[async_trait]
impl EventSink for Recorder {
    fn destination(&self) -> String {
        format!("recorder:{}", self.name)
    }

    async fn deliver(&self, events: &[Event]) -> Result<(), SinkError> {
        tokio::task::yield_now().await;
        if let Some(error) = self
            .objection
            .lock()
            .unwrap()
            .as_ref()
            .and_then(|objection| objection(events))
        {
            return Err(error);
        }
        self.batches.lock().unwrap().push(events.to_vec());
        Ok(())
    }
}

/// The run's output as JSON text, or its error.
pub fn end_of(run: &Run) -> String {
    match &run.error {
        Some(error) => error.to_string(),
        None => run.output.as_ref().unwrap().to_string(),
    }
}
