//! The one connection that a process has beyond its pool.
//!
//! It listens for notices. It is lent out to end abandoned backends, since those may fill the pool.

use tokio::sync::{Mutex, MutexGuard, Notify};

#[derive(Default)]
pub(super) struct Spare {
    turn: Mutex<()>,
    recall: Notify,
}

impl Spare {
    /// The right to the connection, to be given up when it is [`recalled`](Self::recalled).
    pub async fn occupy(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    pub async fn recalled(&self) {
        self.recall.notified().await;
    }

    /// Has the listener close its connection, and queue for a new one.
    pub fn recall(&self) {
        self.recall.notify_one();
    }

    /// Takes the right to the connection from the listener. For one caller at a time.
    pub async fn borrow(&self) -> MutexGuard<'_, ()> {
        if let Ok(turn) = self.turn.try_lock() {
            return turn;
        }
        // Queues first, so that the listener's next turn comes after this one.
        let (turn, ()) = tokio::join!(biased; self.turn.lock(), async { self.recall() });
        turn
    }
}
