//! Bounds on memory, in bytes. Past one, work waits its turn.

mod allocator;

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) use self::allocator::return_large_blocks;

/// Bytes that some kind of work may hold at once. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    free: Arc<Semaphore>,
    total: u32,
}

/// A share of a [`Budget`], which is given back when this is dropped.
#[derive(Debug)]
pub(crate) struct Reservation {
    _permit: OwnedSemaphorePermit,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let total = bytes.try_into().unwrap_or(u32::MAX);
        Self {
            free: Arc::new(Semaphore::new(total as usize)),
            total,
        }
    }

    /// Like [`reserve`](Self::reserve), if that would not have to wait.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let permit = self
            .free
            .clone()
            .try_acquire_many_owned(self.share(bytes))
            .ok()?;
        Some(Reservation { _permit: permit })
    }

    fn share(&self, bytes: usize) -> u32 {
        bytes.min(self.total as usize) as u32
    }

    /// Waits, first come first served, until `bytes` are free. More than the whole budget gets all
    /// of it.
    ///
    /// To wait while holding a share of the same budget can deadlock.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let permit = self
            .free
            .clone()
            .acquire_many_owned(self.share(bytes))
            .await;
        Reservation {
            _permit: permit.expect("the semaphore is never closed"),
        }
    }
}
