//! Statements and transactions on a connection from the pool, each with a deadline.

use std::time::Duration;

use deadpool::managed::{Object, PoolError};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, FromRow, PgConnection};
use tokio::time::timeout;

use super::{Query, connector::Connector};
use crate::store::Store;
use crate::{Error, Result};

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(20);

/// A connection in use. Dropped in mid-statement or mid-transaction, it is closed, which rolls back.
pub(crate) struct Session {
    pub(in crate::store) store: Store,
    connection: Option<Object<Connector>>,
    in_transaction: bool,
    in_statement: bool,
    deadline: Duration,
}

impl Store {
    async fn checkout(&self) -> Result<Session> {
        let connection = match timeout(STATEMENT_TIMEOUT, self.0.pool.get()).await {
            Ok(Ok(connection)) => connection,
            Ok(Err(PoolError::Backend(error))) => return Err(error),
            _ => return Err(Error::Timeout(STATEMENT_TIMEOUT)),
        };
        Ok(Session {
            store: self.clone(),
            connection: Some(connection),
            in_transaction: false,
            in_statement: false,
            deadline: STATEMENT_TIMEOUT,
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
        if !session.in_statement {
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
        self.script(self.store.0.pool.manager().begin()).await?;
        Ok(self)
    }

    /// Allows for statements whose work grows with the data.
    pub fn patient(mut self) -> Self {
        self.deadline = Duration::from_secs(600);
        self
    }

    pub async fn all<'q, T: for<'r> FromRow<'r, PgRow>>(
        &mut self,
        query: impl Into<Query<'q>>,
    ) -> Result<Vec<T>> {
        let query = query
            .into()
            .persistent(!self.store.0.pool.manager().is_pooled());
        let deadline = self.deadline;
        let answer = timeout(deadline, self.start().fetch_all(query)).await;
        let rows = self.finish(answer.ok())?;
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
        let deadline = self.deadline;
        let answer = timeout(deadline, self.start().execute(AssertSqlSafe(sql))).await;
        self.finish(answer.ok()).map(drop)
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.in_transaction {
            self.script("COMMIT".into()).await?;
            self.in_transaction = false;
        }
        Ok(())
    }

    fn start(&mut self) -> &mut PgConnection {
        self.in_statement = true;
        self.connection.as_mut().expect("taken only on drop")
    }

    fn finish<T>(&mut self, answer: Option<sqlx::Result<T>>) -> Result<T> {
        let answer = answer.map_or(Err(Error::Timeout(self.deadline)), |answer| Ok(answer?));
        self.in_statement = answer.as_ref().is_err_and(Error::is_transient);
        if self.in_statement {
            // What broke this connection has most likely broken the idle ones too.
            self.store.0.pool.retain(|_, _| false);
        }
        answer
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(connection) = self
            .connection
            .take()
            .filter(|_| self.in_statement || self.in_transaction)
        {
            drop(Object::take(connection));
        }
    }
}
