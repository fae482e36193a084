//! Telling the stages that are executing that something has come for their run.
//!
//! A nudge only saves time: a step that waits looks again by itself.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::model::RunId;

#[derive(Default)]
pub(crate) struct Nudges(Mutex<HashMap<RunId, watch::Sender<()>>>);

/// Made before a step looks, so that it misses nothing that comes after.
pub(super) struct Listening<'a> {
    nudges: &'a Nudges,
    run_id: RunId,
    receiver: watch::Receiver<()>,
}

impl Nudges {
    pub fn nudge(&self, run_id: RunId) {
        if let Some(sender) = self.0.lock().get(&run_id) {
            sender.send_replace(());
        }
    }

    pub fn nudge_all(&self) {
        for sender in self.0.lock().values() {
            sender.send_replace(());
        }
    }

    pub(super) fn listen(&self, run_id: RunId) -> Listening<'_> {
        Listening {
            nudges: self,
            run_id,
            receiver: self.0.lock().entry(run_id).or_default().subscribe(),
        }
    }
}

impl Listening<'_> {
    /// Resolves once there has been a nudge since it last did.
    pub async fn next(&mut self) {
        let _ = self.receiver.changed().await;
    }
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        let mut senders = self.nudges.0.lock();
        // Let go under the lock, so that one of two that end together is the last.
        self.receiver = watch::channel(()).1;
        if senders
            .get(&self.run_id)
            .is_some_and(watch::Sender::is_closed)
        {
            senders.remove(&self.run_id);
        }
    }
}
