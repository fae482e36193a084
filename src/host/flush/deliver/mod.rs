//! Hands a page of events to a sink: runs side by side, and each run in order.
//!
//! A refused batch is split, so that a bad event fails alone. A sink that refuses everything would
//! get many requests that way, so after enough refusals in a row it gets only a few single events,
//! as probes, until it takes one.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::model::RunId;
use crate::store::outbox::Hold;
use crate::{Event, EventSink, SinkError};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// No call begins later than this into a page, so that a slow sink's progress gets recorded.
const PAGE_TIME: Duration = Duration::from_secs(12);
const BATCHES_IN_A_PAGE: usize = 32;
const SMALLEST_PAGE: usize = 256;
/// The most calls to the sink at once.
const LANES: usize = 16;
/// Refusals in a row that a sink is allowed before it has taken anything: one for each lane, and
/// enough to find one bad event in a batch.
const FIRST_REFUSALS: usize = LANES + 8;
/// The same after it has: enough to split a batch of the default size into single events.
const REFUSALS: usize = 200;
const PROBES: usize = 3;
/// The longest pause that a sink can ask for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A sink's error goes into the pool's status.
const ERROR_BYTES: usize = 500;

/// A failure of the sink as a whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outage {
    /// It took nothing, and new events would fare no better.
    Down,
    /// It asked for a pause.
    Busy(Duration),
    /// It refused the probes, but all of them had failed before, so they may be the cause.
    RefusesRetries,
}

/// What became of a page.
#[derive(Default)]
pub(super) struct Delivery<'a> {
    /// The run of each event that the sink took.
    pub delivered: Vec<RunId>,
    /// Each run's in order.
    pub undelivered: Vec<&'a Event>,
    /// Why a run's first undelivered event failed. A run that is not here was not tried.
    pub errors: HashMap<RunId, String>,
    pub outage: Option<Outage>,
    was_unavailable: bool,
    /// The answer that stands for all the rest of the page, which the sink is spared.
    last_word: Option<SinkError>,
}

impl<'a> Delivery<'a> {
    pub fn retry_after(&self) -> Option<Duration> {
        match self.outage {
            Some(Outage::Busy(pause)) => Some(pause),
            _ => None,
        }
    }

    fn take(&mut self, batch: &[&Event]) {
        self.delivered
            .extend(batch.iter().map(|event| event.run_id()));
    }

    fn fail(&mut self, batch: &[&'a Event], error: &SinkError) {
        let mut text = error.to_string().replace('\0', "");
        text.truncate(text.floor_char_boundary(ERROR_BYTES));
        for event in batch {
            self.errors.insert(event.run_id(), text.clone());
        }
        self.undelivered.extend(batch);
        match error {
            SinkError::Refused(_) => {}
            SinkError::Unavailable(_) => self.was_unavailable = true,
            SinkError::Busy { retry_after, .. } => {
                let longest = self.retry_after().unwrap_or_default().max(*retry_after);
                self.outage = Some(Outage::Busy(longest.min(LONGEST_RETRY_AFTER)));
                self.last_word = Some(error.clone());
            }
        }
    }

    /// Takes the events out of `batch` that must wait behind a failed one of their run.
    fn hold_back(&mut self, batch: &mut Vec<&'a Event>) {
        let behind = batch.extract_if(.., |event| self.errors.contains_key(&event.run_id()));
        self.undelivered.extend(behind);
    }
}

/// A sink, with what its answers have shown so far.
pub(super) struct Sender {
    sink: Arc<dyn EventSink>,
    largest_batch: usize,
    /// Halves when the sink is unavailable and doubles back, since a batch may be too much for it
    /// to take in time.
    batch: usize,
    refusals_left: AtomicUsize,
}

impl Sender {
    pub fn new(sink: Arc<dyn EventSink>, largest_batch: usize) -> Self {
        Self {
            sink,
            largest_batch,
            batch: largest_batch,
            refusals_left: FIRST_REFUSALS.into(),
        }
    }

    /// How many of a workflow's events to read for the next delivery.
    pub fn page_size(&self) -> usize {
        (self.batch_size() * BATCHES_IN_A_PAGE).max(SMALLEST_PAGE)
    }

    fn batch_size(&self) -> usize {
        self.batch.min(self.sink.max_batch()).max(1)
    }

    /// `retried` has the holds of those runs among `events` that have one.
    pub async fn deliver<'a>(&mut self, events: &'a [Event], retried: &[Hold]) -> Delivery<'a> {
        let deadline = Instant::now() + PAGE_TIME;
        let mut delivery = Delivery::default();
        let mut probed = vec![];
        if self.has_refused_too_often() {
            probed = self.probe(events, retried, &mut delivery).await;
        }

        let lane_count = events.len().div_ceil(self.batch_size()).clamp(1, LANES);
        let mut lanes = vec![vec![]; lane_count];
        for (index, event) in events.iter().enumerate() {
            if !probed.contains(&index) {
                let (_, random_half) = event.run_id().0.as_u64_pair();
                lanes[random_half as usize % lane_count].push(event);
            }
        }
        let shared = Mutex::new(delivery);
        let lanes = lanes
            .iter()
            .map(|lane| self.deliver_lane(lane, &shared, deadline));
        join_all(lanes).await;

        let mut delivery = shared.into_inner();
        if delivery.was_unavailable {
            self.batch = (self.batch / 2).max(1);
            if delivery.delivered.is_empty() && delivery.retry_after().is_none() {
                delivery.outage = Some(Outage::Down);
            }
        } else {
            self.batch = (self.batch * 2).min(self.largest_batch);
        }
        delivery
    }

    fn has_refused_too_often(&self) -> bool {
        self.refusals_left.load(Relaxed) == 0
    }

    /// Sends single events until one is taken, and returns the indexes of those that it sent.
    async fn probe<'a>(
        &self,
        events: &'a [Event],
        retried: &[Hold],
        delivery: &mut Delivery<'a>,
    ) -> Vec<usize> {
        let mut sent = vec![];
        let mut last_error = None;
        let mut outage = Outage::RefusesRetries;
        for Probe { index, failures } in choose_probes(events, retried) {
            sent.push(index);
            let batch = [&events[index]];
            let Err(error) = self.call(&batch).await else {
                delivery.take(&batch);
                return sent;
            };
            delivery.fail(&batch, &error);
            if failures == 0 {
                outage = Outage::Down;
            }
            let is_refusal = matches!(error, SinkError::Refused(_));
            last_error = Some(error);
            if !is_refusal {
                break;
            }
        }
        if last_error.is_some() {
            delivery.last_word = last_error;
            delivery.outage.get_or_insert(outage);
        }
        sent
    }

    async fn deliver_lane<'a>(
        &self,
        events: &[&'a Event],
        delivery: &Mutex<Delivery<'a>>,
        deadline: Instant,
    ) {
        // A stack, so that the halves of a refused batch go before all that follows it.
        let chunks = events.chunks(self.batch_size());
        let mut batches: Vec<_> = chunks.rev().map(<[_]>::to_vec).collect();
        let mut unavailable = None;
        let mut has_stopped = false;
        while let Some(mut batch) = batches.pop() {
            delivery.lock().hold_back(&mut batch);
            if batch.is_empty() {
                continue;
            }
            let last_word = delivery.lock().last_word.clone();
            if let Some(error) = last_word.as_ref().or(unavailable.as_ref()) {
                delivery.lock().fail(&batch, error);
                continue;
            }
            // For good, even if the sink takes another lane's events: none may pass an untried one.
            has_stopped |= self.has_refused_too_often() || Instant::now() >= deadline;
            if has_stopped {
                delivery.lock().undelivered.extend(batch);
                continue;
            }
            if batch.len() > self.batch_size() {
                batches.extend(halves(batch));
                continue;
            }
            match self.call(&batch).await {
                Ok(()) => delivery.lock().take(&batch),
                Err(SinkError::Refused(_)) if batch.len() > 1 => batches.extend(halves(batch)),
                Err(error) => {
                    delivery.lock().fail(&batch, &error);
                    if matches!(error, SinkError::Unavailable(_)) {
                        unavailable = Some(error);
                    }
                }
            }
        }
    }

    async fn call(&self, batch: &[&Event]) -> Result<(), SinkError> {
        let events: Vec<_> = batch.iter().copied().cloned().collect();
        let call = AssertUnwindSafe(self.sink.deliver(&events)).catch_unwind();
        let answer = match timeout(CALL_TIMEOUT, call).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => Err(SinkError::Refused("the sink panicked".into())),
            Err(_) => Err(SinkError::Unavailable(format!(
                "no answer within {}s",
                CALL_TIMEOUT.as_secs()
            ))),
        };
        // The lanes take turns in one task, so nothing comes between the load and the store.
        let refusals_left = self.refusals_left.load(Relaxed);
        let refusals_left = match answer {
            Ok(()) => REFUSALS,
            Err(SinkError::Refused(_)) => refusals_left.saturating_sub(1),
            Err(_) => refusals_left,
        };
        self.refusals_left.store(refusals_left, Relaxed);
        answer
    }
}

/// The second half and then the first, for a stack.
fn halves(mut batch: Vec<&Event>) -> [Vec<&Event>; 2] {
    let second = batch.split_off(batch.len() / 2);
    [second, batch]
}

struct Probe {
    index: usize,
    /// How often the event has failed so far.
    failures: i32,
}

/// The first events of a few runs: those that have failed least, and among equals any.
fn choose_probes(events: &[Event], retried: &[Hold]) -> Vec<Probe> {
    let failures: HashMap<_, _> = retried
        .iter()
        .map(|hold| (hold.run_id, hold.failures))
        .collect();
    let mut seen = HashSet::new();
    let mut probes = vec![];
    for (index, event) in events.iter().enumerate() {
        if seen.insert(event.run_id()) {
            let failures = failures.get(&event.run_id()).copied().unwrap_or(0);
            probes.push(Probe { index, failures });
        }
    }
    probes.sort_by_cached_key(|probe| (probe.failures, rand::random::<u32>()));
    probes.truncate(PROBES);
    probes
}

#[cfg(test)]
pub(super) mod tests;
