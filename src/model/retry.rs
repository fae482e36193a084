//! When a failed stage runs again.

use std::time::Duration;

use serde::Deserialize;

use super::{Backoff, Span};

/// A stage's retry policy. The pause after attempt `n` is `delay × factor^(n − 1)`, at most `max_delay`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    default,
    expecting = "a retry policy, such as {maxAttempts: 3}"
)]
pub struct Retry {
    max_attempts: Option<u32>,
    delay: Span,
    factor: f64,
    max_delay: Option<Span>,
}

impl Default for Retry {
    /// The host's `maxAttempts`, with pauses of 2 s, 4 s and so on, up to an hour.
    fn default() -> Self {
        Self {
            max_attempts: None,
            delay: Span::seconds(2),
            factor: 2.0,
            max_delay: None,
        }
    }
}

impl Retry {
    /// At most this many attempts in all; 1 means no retry.
    pub fn attempts(max_attempts: u32) -> Self {
        Self {
            max_attempts: Some(max_attempts),
            ..Self::default()
        }
    }

    /// The pause after the first attempt.
    pub fn delay(self, delay: Duration) -> Self {
        Self {
            delay: delay.into(),
            ..self
        }
    }

    /// How much each pause grows.
    pub fn factor(self, factor: f64) -> Self {
        Self { factor, ..self }
    }

    /// The longest pause. By default an hour, or `delay` if that is longer.
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self {
            max_delay: Some(max_delay.into()),
            ..self
        }
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        match self {
            Self {
                max_attempts: Some(0),
                ..
            } => Err("maxAttempts must be at least 1"),
            Self { factor, .. } if !(1.0..=1000.0).contains(factor) => {
                Err("the retry factor must be from 1 to 1000")
            }
            _ => Ok(()),
        }
    }

    /// The pause after `attempt` has failed, or `None` if it was the last.
    pub(crate) fn after(
        &self,
        attempt: u32,
        default_attempts: u32,
        asked_for: Option<Duration>,
    ) -> Option<Duration> {
        let longest = self
            .max_delay
            .unwrap_or(self.delay.max(Span::seconds(3600)))
            .0;
        let backoff = Backoff {
            first: self.delay.0,
            factor: self.factor,
            longest,
        };
        (attempt < self.max_attempts.unwrap_or(default_attempts)).then(|| {
            backoff
                .after(attempt)
                .max(asked_for.unwrap_or_default().min(longest))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_until_the_attempts_or_the_cap_are_reached() {
        let seconds =
            |retry: Retry, attempt| retry.after(attempt, 3, None).map(|pause| pause.as_secs());
        assert_eq!(
            [1, 2, 3].map(|n| seconds(Retry::default(), n)),
            [Some(2), Some(4), None]
        );
        assert_eq!(seconds(Retry::attempts(1), 1), None);
        assert_eq!(seconds(Retry::attempts(u32::MAX), 100_000), Some(3600));
        assert_eq!(
            seconds(Retry::attempts(u32::MAX).delay(Duration::ZERO), 100_000),
            Some(0)
        );
        assert_eq!(
            seconds(Retry::attempts(9).delay(Duration::from_secs(7200)), 1),
            Some(7200)
        );
    }
}
