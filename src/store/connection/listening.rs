//! The connection that listens for notices.

use std::time::Duration;

use sqlx::Executor;
use sqlx::postgres::{PgListener, PgPool, PgPoolOptions};
use tokio::sync::MutexGuard;
use tokio::time::timeout;

use super::connector::Connector;
use super::dialer::{Dialer, SERVER_STATE};
use crate::Result;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(in crate::store) struct Listening<'a> {
    pub listener: PgListener,
    pool: PgPool,
    _turn: MutexGuard<'a, ()>,
}

impl Listening<'_> {
    pub async fn close(self) {
        drop(self.listener);
        let _ = timeout(CLOSE_TIMEOUT, self.pool.close()).await;
    }
}

impl Connector {
    /// `None` if a pooler is in the way.
    pub async fn listen(&self) -> Option<Result<Listening<'_>>> {
        let dialer = self.session_dialer()?;
        loop {
            let turn = self.spare.occupy().await;
            tokio::select! {
                biased;
                () = self.spare.recalled() => {}
                connected = connect(dialer) => {
                    return Some(connected.map(|(listener, pool)| Listening {
                        listener,
                        pool,
                        _turn: turn,
                    }));
                }
            }
        }
    }

    /// Waits until the listening connection has to be closed, and a new one asked for.
    pub async fn listener_recalled(&self) {
        self.spare.recalled().await;
    }
}

/// sqlx makes a listener only from a pool of its own.
async fn connect(dialer: &Dialer) -> Result<(PgListener, PgPool)> {
    let attempt = |server| {
        dialer.open(server, |options| async {
            let pool = PgPoolOptions::new()
                .max_connections(1)
                .connect_lazy_with(options);
            let mut listener = PgListener::connect_with(&pool).await?;
            listener.eager_reconnect(false);
            let state = listener.fetch_one(SERVER_STATE).await?;
            Ok(((listener, pool), state))
        })
    };
    dialer.find(attempt).await
}
