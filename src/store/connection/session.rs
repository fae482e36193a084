//! Statements and transactions on a connection from the pool, given up if they stall.

use std::time::{Duration, Instant};

use deadpool::managed::{Object, PoolError};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection as _, Executor, FromRow, PgConnection};
use tokio::time::timeout;

use super::Query;
use super::abandoned::{self, Backend};
use super::connector::{Connector, IDLE_IN_TRANSACTION_SECONDS};
use super::traffic::{parameter_bytes, row_bytes, unless_stalled};
use crate::store::Store;
use crate::{Error, Result};

/// How long to wait for a connection, and for a statement that moves no bytes.
const PATIENCE: Duration = Duration::from_secs(20);
/// Parameters or a row of this size get room in the driver's buffers only while they need it.
const LARGE_BYTES: usize = 512 << 10;
/// A statement that is quicker has received nothing that is worth measuring.
const QUICK: Duration = Duration::from_millis(2);
/// The slowest link that large parameters in a transaction are allowed for.
const SLOWEST_BYTES_PER_SECOND: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    /// A statement is under way.
    Busy,
    /// A statement has stalled or lost its connection, and may still be running.
    GivenUp,
    /// The server has answered with an error that casts doubt on the connection.
    Failed,
}

/// A connection in use. If it is dropped in a transaction, it is closed, which rolls back. If it is
/// dropped in a statement, its backend is ended too.
pub(crate) struct Session {
    pub(in crate::store) store: Store,
    connection: Option<Object<Connector>>,
    in_transaction: bool,
    state: State,
    patience: Duration,
}

impl Store {
    async fn checkout(&self) -> Result<Session> {
        let connection = match timeout(PATIENCE, self.0.pool.get()).await {
            Ok(Ok(connection)) => connection,
            Ok(Err(PoolError::Backend(error))) => return Err(error),
            _ => return Err(Error::Timeout(PATIENCE)),
        };
        Ok(Session {
            store: self.clone(),
            connection: Some(connection),
            in_transaction: false,
            state: State::Ready,
            patience: PATIENCE,
        })
    }

    /// A session for a statement that needs no transaction. It must be committed all the same.
    pub(in crate::store) async fn session(&self) -> Result<Session> {
        let session = self.checkout().await?;
        if self.0.pool.manager().is_pooled() {
            session.begin().await
        } else {
            Ok(session)
        }
    }

    pub async fn transaction(&self) -> Result<Session> {
        self.checkout().await?.begin().await
    }

    pub async fn all<'q, T: for<'r> FromRow<'r, PgRow>>(
        &self,
        query: impl Into<Query<'q>>,
    ) -> Result<Vec<T>> {
        let mut session = self.session().await?;
        let rows = session.all(query).await;
        // After a refusal this rolls back, which spares a pooler the loss of its connection.
        if session.state == State::Ready {
            session.commit().await?;
        }
        rows
    }

    pub async fn optional<'q, T: for<'r> FromRow<'r, PgRow>>(
        &self,
        query: impl Into<Query<'q>>,
    ) -> Result<Option<T>> {
        Ok(self.all(query).await?.pop())
    }

    pub async fn one<'q, T: for<'r> FromRow<'r, PgRow>>(
        &self,
        query: impl Into<Query<'q>>,
    ) -> Result<T> {
        self.optional(query)
            .await?
            .ok_or(Error::Database(sqlx::Error::RowNotFound))
    }

    pub async fn execute<'q>(&self, query: impl Into<Query<'q>>) -> Result<()> {
        self.all::<()>(query).await.map(drop)
    }

    /// Runs a statement that cannot be in a transaction, and so must name the schema itself.
    pub(in crate::store) async fn script(&self, sql: String) -> Result<()> {
        self.checkout().await?.patient().script(sql).await
    }

    /// Closes the connections that have not been needed for a while.
    pub fn close_idle_connections(&self) {
        self.0
            .pool
            .retain(|_, metrics| metrics.last_used() < Duration::from_secs(60));
    }
}

impl Session {
    async fn begin(mut self) -> Result<Self> {
        self.in_transaction = true;
        let begin = AssertSqlSafe(self.store.0.pool.manager().begin());
        let answer = unless_stalled(self.patience, self.start().fetch_all(begin)).await;
        if let Some(row) = self.finish(answer)?.first() {
            let connection = self.connection.as_mut().expect("taken only on drop");
            connection.backend = Some(Backend::new(connection.server, row));
        }
        Ok(self)
    }

    /// Allows for statements whose work grows with the data.
    pub fn patient(mut self) -> Self {
        self.patience = Duration::from_secs(600);
        self
    }

    pub async fn all<'q, T: for<'r> FromRow<'r, PgRow>>(
        &mut self,
        query: impl Into<Query<'q>>,
    ) -> Result<Vec<T>> {
        let is_pooled = self.store.0.pool.manager().is_pooled();
        let mut query = query.into().persistent(!is_pooled);
        let sent = parameter_bytes(&mut query);
        let rows = if sent >= LARGE_BYTES {
            Box::pin(self.fetch_large(query, sent)).await?
        } else {
            let began = Instant::now();
            let rows = self.fetch(query).await?;
            if began.elapsed() > QUICK && rows.iter().any(|row| row_bytes(row) >= LARGE_BYTES) {
                Box::pin(self.shrink_buffers()).await?;
            }
            rows
        };
        rows.iter().map(|row| Ok(T::from_row(row)?)).collect()
    }

    pub async fn optional<'q, T: for<'r> FromRow<'r, PgRow>>(
        &mut self,
        query: impl Into<Query<'q>>,
    ) -> Result<Option<T>> {
        Ok(self.all(query).await?.pop())
    }

    pub async fn one<'q, T: for<'r> FromRow<'r, PgRow>>(
        &mut self,
        query: impl Into<Query<'q>>,
    ) -> Result<T> {
        self.optional(query)
            .await?
            .ok_or(Error::Database(sqlx::Error::RowNotFound))
    }

    pub async fn execute<'q>(&mut self, query: impl Into<Query<'q>>) -> Result<()> {
        self.all::<()>(query).await.map(drop)
    }

    /// Runs statements that take no parameters.
    pub(in crate::store) async fn script(&mut self, sql: String) -> Result<()> {
        let answer = unless_stalled(self.patience, self.start().execute(AssertSqlSafe(sql))).await;
        self.finish(answer).map(drop)
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.in_transaction {
            self.script("COMMIT".into()).await?;
            self.in_transaction = false;
        }
        Ok(())
    }

    async fn fetch(&mut self, query: Query<'_>) -> Result<Vec<PgRow>> {
        let answer = unless_stalled(self.patience, self.start().fetch_all(query)).await;
        self.finish(answer)
    }

    async fn fetch_large(&mut self, query: Query<'_>, bytes: usize) -> Result<Vec<PgRow>> {
        // The server counts a transaction as idle until a statement has arrived whole.
        const SET_LIMIT: &str = "SET LOCAL idle_in_transaction_session_timeout";
        if self.in_transaction {
            let seconds = IDLE_IN_TRANSACTION_SECONDS + bytes / SLOWEST_BYTES_PER_SECOND;
            self.script(format!("{SET_LIMIT} = '{seconds}s'")).await?;
        }
        let rows = self.fetch(query).await;
        if self.in_transaction && rows.is_ok() {
            self.script(format!("{SET_LIMIT} = '{IDLE_IN_TRANSACTION_SECONDS}s'"))
                .await?;
        }
        if self.state == State::Ready {
            self.shrink_buffers().await?;
        }
        rows
    }

    async fn shrink_buffers(&mut self) -> Result<()> {
        let patience = self.patience;
        let driver = self.start();
        driver.shrink_buffers();
        // The driver lets go of the old read buffer only when it next reads.
        let answer = unless_stalled(patience, driver.ping()).await;
        self.finish(answer)
    }

    fn start(&mut self) -> &mut PgConnection {
        self.state = State::Busy;
        let connection = self.connection.as_mut().expect("taken only on drop");
        connection.driver.as_mut().expect("taken only on drop")
    }

    fn finish<T>(&mut self, answer: Option<sqlx::Result<T>>) -> Result<T> {
        let answer = match answer {
            Some(answer) => answer.map_err(Error::from),
            None => Err(Error::Timeout(self.patience)),
        };
        self.state = match &answer {
            Err(error) if error.is_transient() => {
                // What broke this connection has most likely broken the idle ones too.
                self.store.0.pool.retain(|_, _| false);
                match error {
                    Error::Database(sqlx::Error::Database(_)) => State::Failed,
                    _ => State::GivenUp,
                }
            }
            _ => State::Ready,
        };
        answer
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.state == State::Ready && !self.in_transaction {
            return;
        }
        let mut place = self.connection.take().expect("taken only here");
        let driver = place.driver.take().expect("taken only here");
        if matches!(self.state, State::Busy | State::GivenUp)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let may_finish = self.state == State::Busy;
            runtime.spawn(abandoned::end(
                self.store.clone(),
                place,
                driver,
                may_finish,
            ));
        }
    }
}
