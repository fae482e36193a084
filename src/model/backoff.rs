//! Pauses that grow with each failure.

use std::time::Duration;

/// The pause after failure `n` is `first × factor^(n − 1)`, at most `longest`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub factor: f64,
    pub longest: Duration,
}

impl Backoff {
    pub const fn doubling(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            factor: 2.0,
            longest,
        }
    }

    /// The pause after this many failures in a row, from 1.
    pub fn after(self, failures: u32) -> Duration {
        // Kept finite, because zero times infinity is not a number.
        let growth = self
            .factor
            .powf(f64::from(failures.saturating_sub(1)))
            .min(f64::MAX);
        let grown = Duration::try_from_secs_f64(self.first.as_secs_f64() * growth);
        grown.map_or(self.longest, |grown| grown.min(self.longest))
    }
}
