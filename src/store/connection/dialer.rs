//! Finds the server to use among those of a URL.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sqlx::Row;
use sqlx::postgres::{PgConnectOptions, PgRow};
use tokio::time::timeout;

use super::{certificate_advice, tunnel};
use crate::error::with_sources;
use crate::store::config::{ServerKind, Target, Tls};
use crate::{Error, Reason, Result};

/// Asks a server what [`Dialer::find`] needs to know of it.
pub(super) const SERVER_STATE: &str =
    "SELECT pg_is_in_recovery(), current_setting('transaction_read_only') = 'on'";

pub(super) struct Dialer {
    pub target: Target,
    /// The server that was last found. It is tried first, so a dead one is not waited for again.
    current: AtomicUsize,
}

impl Dialer {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            current: AtomicUsize::new(0),
        }
    }

    pub fn current(&self) -> usize {
        self.current.load(Relaxed)
    }

    /// Tries the servers in turn. `attempt` is given a server's index, and returns a connection
    /// to it with its answer to [`SERVER_STATE`].
    pub async fn find<C, F>(&self, attempt: impl Fn(usize) -> F) -> Result<C>
    where
        F: Future<Output = sqlx::Result<(C, PgRow)>>,
    {
        let Target {
            servers,
            kinds,
            connect_timeout,
            ..
        } = &self.target;
        let first = self.current();
        let mut failures = vec![];
        for kind in *kinds {
            failures.clear();
            for index in (first..servers.len()).chain(0..first) {
                let failure = match timeout(*connect_timeout, attempt(index)).await {
                    Ok(Ok((connection, state))) => match objection(*kind, &state) {
                        Some(objection) => objection.into(),
                        None => {
                            self.current.store(index, Relaxed);
                            return Ok(connection);
                        }
                    },
                    Ok(Err(error)) => Reason::caused_by(self.describe(&error), error),
                    Err(_) => format!("no answer within {}s", connect_timeout.as_secs()).into(),
                };
                failures.push((servers[index].to_string(), failure));
            }
        }
        Err(unreachable(failures))
    }

    /// Has `connect` make one connection to the server with this index.
    pub async fn open<C, F>(
        &self,
        index: usize,
        connect: impl FnOnce(PgConnectOptions) -> F,
    ) -> sqlx::Result<C>
    where
        F: Future<Output = sqlx::Result<C>>,
    {
        let server = &self.target.servers[index];
        let options = self.target.options(server).await?;
        let Tls::Only { roots, checks_name } = &server.tls else {
            return connect(options).await;
        };
        let tls = tunnel::tls_config(roots, *checks_name, self.target.identity.as_ref()).await?;
        tunnel::through(server, tls, options, connect).await
    }

    fn describe(&self, error: &sqlx::Error) -> String {
        let message = match error {
            sqlx::Error::Io(error) => with_sources(error),
            sqlx::Error::Database(refusal) => return refusal.message().into(),
            sqlx::Error::Tls(error) => with_sources(&**error),
            error => with_sources(error),
        };
        let message = certificate_advice::explain(error).unwrap_or(message);
        if self.target.requires_channel_binding && message.contains("certificate") {
            return format!("{message} (hostpool takes channel_binding=require as verify-full)");
        }
        message
    }
}

fn objection(kind: ServerKind, state: &PgRow) -> Option<&'static str> {
    let is_standby: bool = state.get(0);
    let is_read_only: bool = state.get(1);
    match kind {
        ServerKind::ReadWrite if is_read_only => Some("it is read-only"),
        ServerKind::ReadOnly if !is_read_only => Some("it is not read-only"),
        ServerKind::Primary if is_standby => Some("it is a standby"),
        ServerKind::Standby if !is_standby => Some("it is not a standby"),
        _ => None,
    }
}

/// The first server's failure, followed by the others'.
fn unreachable(mut failures: Vec<(String, Reason)>) -> Error {
    let (address, mut cause) = failures.remove(0);
    for (other, failure) in failures {
        cause = Reason::caused_by(format!("{cause}; nor at {other}: {failure}"), cause);
    }
    Error::Unreachable { address, cause }
}
