//! Pauses that grow with each failure.

use std::time::Duration;

/// The longest that a pause can come out, as a multiple of the shortest.
const JITTER: f64 = 1.25;

/// The pause after failure `n` is `first × factor^(n − 1)` and up to a quarter more, so that those
/// who failed together do not come back together. It is at most `longest`.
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
        self.at_least(Duration::ZERO, failures)
    }

    /// Like [`after`](Self::after), but no shorter than `asked_for`, as far as `longest` allows.
    pub fn at_least(self, asked_for: Duration, failures: u32) -> Duration {
        let asked_for = asked_for.min(self.longest);
        let pause = self.without_jitter(failures).max(asked_for);
        let most = pause
            .saturating_add(pause.mul_f64(JITTER - 1.0))
            .min(self.longest);
        // Near the cap there is no room above, so the pauses spread below it.
        let least = pause.min(most.div_f64(JITTER)).max(asked_for);
        rand::random_range(least..=most)
    }

    fn without_jitter(self, failures: u32) -> Duration {
        // Kept finite, because zero times infinity is not a number.
        let growth = self
            .factor
            .powf(f64::from(failures.saturating_sub(1)))
            .min(f64::MAX);
        let grown = Duration::try_from_secs_f64(self.first.as_secs_f64() * growth);
        grown.map_or(self.longest, |grown| grown.min(self.longest))
    }
}
