//! Requests take turns with memory, by the bytes that each will handle.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponseParts, ResponseParts};

use super::problem::Problem;
use crate::Error;
use crate::memory::{Budget, Reservation};
use crate::model::limits;

/// A request of up to this many bytes never waits behind a larger one.
const SMALL_BYTES: usize = 1 << 20;
/// The bytes that all the small requests, and all the large ones, may handle at once. On its way
/// between a caller and the database, a byte is in up to five places.
const ALL_SMALL_BYTES: usize = 16 << 20;
const ALL_LARGE_BYTES: usize = 40 << 20;
/// The most that one request may read at once. It then has the turn of all the large ones.
pub(super) const MOST_READ_BYTES: usize = 80 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct Turns {
    small: Budget,
    large: Budget,
}

/// The right to have some bytes in memory. A handler returns it beside its answer, so that it lasts
/// until the answer is buffered.
#[derive(Clone)]
pub(super) struct Turn {
    _share: Arc<Reservation>,
}

impl Turns {
    pub fn new() -> Self {
        Self {
            small: Budget::new(ALL_SMALL_BYTES),
            large: Budget::new(ALL_LARGE_BYTES),
        }
    }

    /// Waits for a turn. A request with a body has one already, and must not wait for another.
    pub async fn take(&self, bytes: usize) -> Result<Turn, Problem> {
        if bytes > MOST_READ_BYTES {
            let too_large = limits::too_large("what was asked for", MOST_READ_BYTES);
            let advice = "ask for a smaller page, or use the `hostpool` command or a client";
            return Err(Error::invalid_input(format!("{too_large}; {advice}")).into());
        }
        let budget = if bytes <= SMALL_BYTES {
            &self.small
        } else {
            &self.large
        };
        match tokio::time::timeout(LONGEST_WAIT, budget.reserve(bytes)).await {
            Ok(share) => Ok(Turn {
                _share: Arc::new(share),
            }),
            Err(_) => Err(Problem::busy(
                "too many large requests are ahead of this one; try again",
            )),
        }
    }

    /// Waits for a turn to read `rows` that may each hold an error message.
    pub async fn take_for_rows(&self, rows: usize) -> Result<Turn, Problem> {
        self.take(rows * limits::MESSAGE_BYTES).await
    }
}

impl IntoResponseParts for Turn {
    type Error = Infallible;

    fn into_response_parts(self, mut parts: ResponseParts) -> Result<ResponseParts, Infallible> {
        parts.extensions_mut().insert(self);
        Ok(parts)
    }
}
