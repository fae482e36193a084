//! When a failed stage runs again.

use std::time::Duration;

use serde::Deserialize;

use super::{Backoff, Span};

/// A stage's retry policy. The pause after attempt `n` is `delay × factor^(n − 1)` and up to a
/// quarter more at random, at most `max_delay`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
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
        if self.max_attempts == Some(0) {
            return Err("maxAttempts must be at least 1");
        }
        if !(1.0..=1000.0).contains(&self.factor) {
            return Err("the retry factor must be from 1 to 1000");
        }
        Ok(())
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
        (attempt < self.max_attempts.unwrap_or(default_attempts))
            .then(|| backoff.at_least(asked_for.unwrap_or_default(), attempt))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_no_pause_after_the_last_attempt() {
        assert_eq!(Retry::default().after(3, 3, None), None);
        assert_eq!(Retry::attempts(1).after(1, 3, None), None);
    }

    #[test]
    fn pauses_double_and_spread_between_what_was_asked_for_and_the_cap() {
        let seconds = Duration::from_secs;
        let endless = Retry::attempts(u32::MAX);
        for (retry, attempt, asked_for, least, most) in [
            (Retry::default(), 1, None, 2.0, 2.5),
            (Retry::default(), 2, None, 4.0, 5.0),
            (endless, 100_000, None, 2880.0, 3600.0),
            (endless.delay(Duration::ZERO), 100_000, None, 0.0, 0.0),
            (endless.delay(seconds(7200)), 1, None, 5760.0, 7200.0),
            (endless, 1, Some(16), 16.0, 20.0),
            (endless, 3, Some(1), 8.0, 10.0),
            (endless, 1, Some(3500), 3500.0, 3600.0),
            (endless.max_delay(seconds(5)), 1, Some(16), 5.0, 5.0),
        ] {
            let mut pauses: Vec<_> = (0..1000)
                .map(|_| retry.after(attempt, 3, asked_for.map(seconds)).unwrap())
                .collect();
            pauses.sort();
            let (shortest, longest) = (pauses[0].as_secs_f64(), pauses[999].as_secs_f64());
            assert!(least <= shortest && longest <= most, "{retry:?}");
            assert!(longest - shortest >= (most - least) / 2.0, "{retry:?}");
        }
    }

    #[test]
    fn the_longest_duration_does_not_overflow() {
        let retry = Retry::default().delay(Duration::MAX);
        assert!(retry.after(1, 3, Some(Duration::MAX)).is_some());
    }
}
