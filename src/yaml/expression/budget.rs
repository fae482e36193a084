//! What one evaluation may spend, and how it fails.

use std::fmt;

use crate::model::limits;

const STEPS: usize = 50_000_000;
/// For the data that it reads, the values that it opens and makes, and its result.
const BYTES: usize = 3 * limits::PAYLOAD_BYTES;
/// Reading so much text takes about as long as one step.
const BYTES_PER_STEP: usize = 16;

/// Why an expression has no value.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::yaml) enum Fault {
    /// It does not fit its data. Only this can be outweighed, as in `input.missing || true`.
    Wrong(String),
    OutOfSteps,
    OutOfMemory,
}

impl Fault {
    pub(super) fn wrong(message: impl fmt::Display) -> Self {
        Self::Wrong(limits::clip(message.to_string()))
    }

    pub fn is_past_budget(&self) -> bool {
        !matches!(self, Self::Wrong(_))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ADVICE: &str = "do this work in a stage";
        match self {
            Self::Wrong(message) => f.write_str(message),
            Self::OutOfSteps => {
                write!(f, "it takes more than the limit of {STEPS} steps; {ADVICE}")
            }
            Self::OutOfMemory => {
                let cause = limits::too_large("the memory that it needs", BYTES);
                write!(f, "{cause}; {ADVICE}")
            }
        }
    }
}

/// The work and the memory that are left. Both are counted and not measured, so the same data give
/// the same outcome on every host.
#[derive(Clone, Copy)]
pub(in crate::yaml) struct Budget {
    steps: usize,
    bytes: usize,
}

impl Budget {
    /// The stated limits.
    pub const FULL: Self = Self {
        steps: STEPS,
        bytes: BYTES,
    };
    /// About a millisecond's worth, which any thread can spare.
    pub const SMALL: Self = Self {
        steps: 20_000,
        bytes: 512 * 1024,
    };

    pub(super) fn work(&mut self, steps: usize) -> Result<(), Fault> {
        self.steps = self.steps.checked_sub(steps).ok_or(Fault::OutOfSteps)?;
        Ok(())
    }

    /// Pays for going through so much text.
    pub(super) fn read(&mut self, bytes: usize) -> Result<(), Fault> {
        self.work(bytes / BYTES_PER_STEP)
    }

    /// Pays for memory that may be held to the end.
    pub fn keep(&mut self, bytes: usize) -> Result<(), Fault> {
        self.borrow(bytes)?;
        self.bytes -= bytes;
        Ok(())
    }

    /// Checks that there is room for memory that is given back at once.
    pub(super) fn borrow(&mut self, bytes: usize) -> Result<(), Fault> {
        if bytes > self.bytes {
            return Err(Fault::OutOfMemory);
        }
        self.read(bytes)
    }
}
