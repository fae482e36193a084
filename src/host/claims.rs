//! The claims that a host holds, and the slots that they take.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::model::job::ClaimKey;

pub(super) struct Claim {
    pub key: ClaimKey,
    pub is_suspect: bool,
    pub renewed_at: Instant,
    /// Cancelled when the claim turns out to be lost, or the host will wait no longer.
    pub abort: CancellationToken,
    /// False while it lingers, and once it only awaits its last commit.
    pub has_slot: bool,
    /// Its stage waits in memory.
    pub lingers: bool,
}

impl Claim {
    /// Whether its lease has run out by this host's own clock.
    pub fn is_overdue(&self, lease: Duration) -> bool {
        self.renewed_at.elapsed() > lease
    }
}

/// Claims by token.
#[derive(Default)]
pub(super) struct Claims {
    held: HashMap<i64, Claim>,
    slots_taken: usize,
    suspects: usize,
    lingering: usize,
    /// The lingering claims that can go on once they have a slot, in order.
    returning: VecDeque<(i64, oneshot::Sender<()>)>,
    /// Slots that wait for a command to stop. Their claims may be gone.
    pub cleaning_up: usize,
}

impl Claims {
    pub fn insert(&mut self, claim: Claim) {
        self.slots_taken += usize::from(claim.has_slot);
        self.suspects += usize::from(claim.is_suspect);
        self.held.insert(claim.key.token, claim);
    }

    /// Says whether it was there.
    pub fn remove(&mut self, token: i64) -> bool {
        let Some(claim) = self.held.remove(&token) else {
            return false;
        };
        self.slots_taken -= usize::from(claim.has_slot);
        self.suspects -= usize::from(claim.is_suspect);
        self.lingering -= usize::from(claim.lingers);
        true
    }

    /// Frees a claim's slot, so that the next job is claimed while this one's outcome is written.
    pub fn free_slot(&mut self, token: i64) {
        if let Some(claim) = self.held.get_mut(&token) {
            self.slots_taken -= usize::from(std::mem::take(&mut claim.has_slot));
        }
    }

    /// Frees a claim's slot for as long as its stage waits, unless `most` linger already. Says whether
    /// it did.
    pub fn lend_slot(&mut self, token: i64, most: usize) -> bool {
        match self.held.get_mut(&token) {
            // A suspect keeps the next one waiting.
            Some(claim) if self.lingering < most && !claim.is_suspect => claim.lingers = true,
            _ => return false,
        }
        self.lingering += 1;
        self.free_slot(token);
        true
    }

    /// Resolves once the claim has a slot again, which is before any other job is claimed.
    pub fn ask_for_slot(&mut self, token: i64) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.returning.push_back((token, sender));
        receiver
    }

    pub fn return_lent_slots(&mut self, slots: usize) {
        while self.slots_taken < slots
            && let Some((token, sender)) = self.returning.pop_front()
        {
            if let Some(claim) = self.held.get_mut(&token)
                && sender.send(()).is_ok()
            {
                claim.lingers = false;
                claim.has_slot = true;
                self.lingering -= 1;
                self.slots_taken += 1;
            }
        }
    }

    /// How many more jobs may be claimed. If commits fall behind, claiming stops at twice `slots`.
    pub fn room(&self, slots: usize) -> usize {
        slots
            .saturating_sub(self.slots_taken)
            .min((2 * slots).saturating_sub(self.at_work()))
    }

    pub fn has_suspect(&self) -> bool {
        self.suspects > 0
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    /// How many do not linger.
    pub fn at_work(&self) -> usize {
        self.held.len() - self.lingering
    }

    pub fn get_mut(&mut self, token: i64) -> Option<&mut Claim> {
        self.held.get_mut(&token)
    }

    pub fn abort_all(&self) {
        self.values().for_each(|claim| claim.abort.cancel());
    }

    pub fn values(&self) -> impl Iterator<Item = &Claim> {
        self.held.values()
    }
}
