//! How much a statement sends and receives, and whether it is getting anywhere.
//!
//! sqlx tells none of this, so each function here finds it out by a side door.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgRow, PgTypeInfo};
use sqlx::{Encode, Postgres, Row, Type};
use tokio::time::timeout;

use super::Query;

/// How many times in one `patience` a slow statement is checked for progress.
const CHECKS: u32 = 20;

/// Awaits `work` for as long as bytes move. `None` if none have for `patience`.
pub(super) async fn unless_stalled<F: Future>(patience: Duration, work: F) -> Option<F::Output> {
    let mut work = pin!(work);
    let interval = patience / CHECKS;
    if let Ok(output) = timeout(interval, &mut work).await {
        return Some(output);
    }
    // `FuturesUnordered` polls a future only when that future was woken, and all that wakes a
    // statement is its socket, with bytes to read or room to write.
    let has_moved = AtomicBool::new(false);
    let mut watched = FuturesUnordered::from_iter([poll_fn(|context| {
        has_moved.store(true, Relaxed);
        work.as_mut().poll(context)
    })]);
    let mut quiet_checks = 0;
    while quiet_checks < CHECKS {
        if let Ok(output) = timeout(interval, watched.next()).await {
            return output;
        }
        quiet_checks = if has_moved.swap(false, Relaxed) {
            0
        } else {
            quiet_checks + 1
        };
    }
    None
}

/// The size of the parameters of `query`.
pub(super) fn parameter_bytes(query: &mut Query<'_>) -> usize {
    let bytes = std::cell::Cell::new(0);
    // It always fails, and a failed bind leaves the query as it was.
    let _ = query.try_bind(Gauge(&bytes));
    bytes.get()
}

pub(super) fn row_bytes(row: &PgRow) -> usize {
    let size = |index| Some(row.try_get_raw(index).ok()?.as_bytes().ok()?.len());
    (0..row.len()).filter_map(size).sum()
}

/// A parameter that notes how full the buffer is, and then refuses to be encoded.
struct Gauge<'a>(&'a std::cell::Cell<usize>);

impl Type<Postgres> for Gauge<'_> {
    fn type_info() -> PgTypeInfo {
        <bool as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Gauge<'_> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        self.0.set(buffer.len());
        // An error without a size, so that nothing is allocated.
        Err(Box::new(std::fmt::Error))
    }
}
