//! How a stage fails.

use std::fmt;
use std::time::Duration;

use crate::model::{Failure, Retry};
use crate::{BoxError, error::with_sources};

/// What a stage or a step returns.
pub type StageResult<T> = Result<T, StageError>;

/// A stage's failure. Any error converts into one that is retried, so `?` works.
#[derive(Clone, Debug)]
pub struct StageError {
    pub(crate) failure: Failure,
    pub(crate) is_permanent: bool,
    pub(crate) retry_after: Option<Duration>,
}

impl StageError {
    /// A failure that is retried, as far as the stage's policy allows.
    pub fn new(message: impl fmt::Display) -> Self {
        Self {
            failure: Failure::new(Failure::STAGE_FAILED, message.to_string()),
            is_permanent: false,
            retry_after: None,
        }
    }

    /// A failure that no retry would cure.
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self {
            is_permanent: true,
            ..Self::new(message)
        }
    }

    /// Gives it a code of your own in place of `STAGE_FAILED`.
    pub fn code(self, code: &str) -> Self {
        Self {
            failure: Failure::new(code, self.failure.message),
            ..self
        }
    }

    /// Asks for at least this pause before the next attempt, as far as the policy's longest pause
    /// allows.
    pub fn retry_after(self, pause: Duration) -> Self {
        Self {
            retry_after: Some(pause),
            ..self
        }
    }

    /// Its code and message.
    pub fn failure(&self) -> &Failure {
        &self.failure
    }

    /// Whether it is a wait that ran out of time. A stage may handle that and go on.
    pub fn is_timeout(&self) -> bool {
        self.failure.code == Failure::TIMEOUT
    }

    /// A step's last failure. A replay would only see it again, so the stage is not retried for it.
    pub(crate) fn final_failure(failure: Failure) -> Self {
        Self {
            failure,
            is_permanent: true,
            retry_after: None,
        }
    }

    /// The pause after `attempt` has failed with this, or `None` if there is to be no other.
    pub(crate) fn pause_before_retry(
        &self,
        policy: &Retry,
        attempt: u32,
        default_attempts: u32,
    ) -> Option<Duration> {
        if self.is_permanent {
            return None;
        }
        policy.after(attempt, default_attempts, self.retry_after)
    }

    /// Turns the engine's complaint about `what` into a permanent failure with `code`.
    pub(crate) fn unfit<E: fmt::Display>(code: &'static str, what: &str) -> impl FnOnce(E) -> Self {
        move |error| Self::permanent(format_args!("{what}: {error}")).code(code)
    }
}

impl<E: Into<BoxError>> From<E> for StageError {
    fn from(error: E) -> Self {
        Self::new(with_sources(&*error.into()))
    }
}

impl fmt::Display for StageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failure.fmt(f)
    }
}
