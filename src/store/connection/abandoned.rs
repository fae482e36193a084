//! Ends the backends of statements that were given up.
//!
//! Closing the socket is not enough: a backend that works, or waits for a synchronous standby, does
//! not look at it. Until the backend has gone it keeps its place in the pool, so they cannot pile
//! up. It is terminated and not cancelled, because sqlx keeps the key for cancelling to itself.

use std::time::Duration;

use deadpool::managed::Object;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection as _, Executor, PgConnection, Row};
use tokio::time::{sleep, timeout};

use super::connector::Connector;
use crate::store::Store;

/// How long a statement whose caller has gone may take to end by itself.
const GRACE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(1);
/// How long one attempt may take, beyond the time to connect.
const ATTEMPT: Duration = Duration::from_secs(3);
const TOO_MANY_CONNECTIONS: &str = "53300";

/// A server process. Its pid alone might by now be another's.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Backend {
    server: usize,
    pid: i32,
    /// When the transaction that asked for the pid began, in microseconds.
    seen_at: i64,
}

impl Backend {
    pub const IDENTIFY: &str =
        "SELECT pg_backend_pid(), (extract(epoch FROM now()) * 1000000)::bigint";

    /// `row` starts with the columns of [`Self::IDENTIFY`].
    pub fn new(server: usize, row: &PgRow) -> Self {
        Self {
            server,
            pid: row.get(0),
            seen_at: row.get(1),
        }
    }

    /// Picks it out of `pg_stat_activity`.
    fn condition(&self, is_pooled: bool) -> String {
        let Self { pid, seen_at, .. } = self;
        let seen_at = format!("timestamptz 'epoch' + interval '{seen_at} microseconds'");
        if is_pooled {
            // A pooler's backend is ours for one transaction only.
            format!("pid = {pid} AND xact_start = {seen_at}")
        } else {
            // It was asked as soon as it had started.
            format!("pid = {pid} AND {seen_at} - backend_start BETWEEN '0' AND '1 minute'")
        }
    }
}

#[derive(Default)]
pub(super) struct Abandoned {
    backends: parking_lot::Mutex<Vec<Backend>>,
    /// Held during an attempt, which ends all the backends on one server.
    attempt: tokio::sync::Mutex<()>,
}

/// Closes the connection in `place`, and gives the place back when its backend has gone.
pub(super) async fn end(
    store: Store,
    mut place: Object<Connector>,
    mut driver: PgConnection,
    may_finish: bool,
) {
    // A ping would first send the rest of a statement that is half sent.
    if may_finish && !driver.should_flush() {
        let answer = timeout(GRACE, driver.ping()).await;
        if matches!(answer, Ok(Ok(()) | Err(sqlx::Error::Database(_)))) {
            return;
        }
    }
    drop(driver);
    let Some(backend) = place.backend.take() else {
        return;
    };
    let connector = store.0.pool.manager();
    let abandoned = &connector.abandoned;
    abandoned.backends.lock().push(backend);
    loop {
        let turn = abandoned.attempt.lock().await;
        if abandoned.backends.lock().contains(&backend) {
            attempt(connector, backend.server).await;
        }
        drop(turn);
        if !abandoned.backends.lock().contains(&backend) {
            return;
        }
        sleep(PAUSE).await;
    }
}

/// Terminates the abandoned backends on `server`, and forgets those that have gone.
async fn attempt(connector: &Connector, server: usize) {
    let _spare = connector.spare.borrow().await;
    let mut backends = connector.abandoned.backends.lock().clone();
    backends.retain(|backend| backend.server == server);
    let limit = connector.dialer.target.connect_timeout + ATTEMPT;
    let alive = match timeout(limit, terminate(connector, server, &backends)).await {
        Ok(Ok(alive)) => alive,
        Ok(Err(sqlx::Error::Database(refusal)))
            if refusal.code().as_deref() == Some(TOO_MANY_CONNECTIONS) =>
        {
            return;
        }
        // The server is out of reach, and the places are needed for the one that takes over.
        failure => {
            tracing::debug!(?failure, "could not end abandoned statements");
            vec![]
        }
    };
    let has_gone = |backend: &Backend| backends.contains(backend) && !alive.contains(&backend.pid);
    connector
        .abandoned
        .backends
        .lock()
        .retain(|backend| !has_gone(backend));
}

/// Returns the pids that are still there.
async fn terminate(
    connector: &Connector,
    server: usize,
    backends: &[Backend],
) -> sqlx::Result<Vec<i32>> {
    let conditions: Vec<_> = backends
        .iter()
        .map(|backend| backend.condition(connector.is_pooled()))
        .collect();
    // A role may see and end the backends that logged in as it, whichever role they then took.
    let terminate = format!(
        "SET LOCAL ROLE NONE; SELECT pid, pg_terminate_backend(pid) FROM pg_stat_activity WHERE {}",
        conditions.join(" OR ")
    );
    let mut connection = connector.open_bare(server).await?;
    let mut alive = connection
        .fetch_all(AssertSqlSafe(terminate.clone()))
        .await?;
    for _ in 0..10 {
        if alive.is_empty() {
            break;
        }
        sleep(Duration::from_millis(50)).await;
        alive = connection
            .fetch_all(AssertSqlSafe(terminate.clone()))
            .await?;
    }
    let _ = connection.close().await;
    Ok(alive.iter().map(|row| row.get(0)).collect())
}
