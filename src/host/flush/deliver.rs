//! Hands a page of events to a sink: runs side by side, each run in order, and a refused batch split.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::{FutureExt, future::join_all};
use tokio::time::{Instant, timeout};

use crate::model::RunId;
use crate::{Event, EventSink, SinkError};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// The most calls to the sink at once.
const LANES: usize = 16;
/// A sink that refuses this many runs and takes none is failing itself, whatever it says.
const MANY_RUNS: usize = 16;
/// A sink's error goes into the pool's status.
const ERROR_BYTES: usize = 500;

/// What became of a page.
#[derive(Default)]
pub(super) struct Delivery<'a> {
    /// Each run's in order.
    pub undelivered: Vec<&'a Event>,
    /// Why a run's first undelivered event failed. A run that is not here ran out of time untried.
    pub errors: HashMap<RunId, String>,
    /// The runs with undelivered events that got an earlier one through.
    pub advanced: HashSet<RunId>,
    pub was_unavailable: bool,
}

impl Delivery<'_> {
    /// Whether, of a page of `events`, the sink took none for a reason that new events would meet too.
    pub fn shows_an_outage(&self, events: usize) -> bool {
        self.undelivered.len() == events && (self.was_unavailable || self.errors.len() >= MANY_RUNS)
    }
}

pub(super) async fn deliver<'a>(
    sink: &dyn EventSink,
    events: &'a [Event],
    batch: usize,
    deadline: Instant,
) -> Delivery<'a> {
    let mut lanes = vec![vec![]; events.len().div_ceil(batch).clamp(1, LANES)];
    let count = lanes.len();
    for event in events {
        lanes[event.run_id().0.as_u64_pair().1 as usize % count].push(event);
    }
    let mut whole = Delivery::default();
    for lane in join_all(
        lanes
            .iter()
            .map(|lane| deliver_lane(sink, lane, batch, deadline)),
    )
    .await
    {
        whole.undelivered.extend(lane.undelivered);
        whole.errors.extend(lane.errors);
        whole.advanced.extend(lane.advanced);
        whole.was_unavailable |= lane.was_unavailable;
    }
    whole
}

async fn deliver_lane<'a>(
    sink: &dyn EventSink,
    events: &[&'a Event],
    batch: usize,
    deadline: Instant,
) -> Delivery<'a> {
    let mut delivery = Delivery::default();
    let mut delivered: Vec<RunId> = vec![];
    let mut outage: Option<String> = None;
    // A stack, so that the halves of a refused batch go before all that follows it.
    let mut batches: Vec<Cow<'_, [&Event]>> = events.chunks(batch).rev().map(Cow::from).collect();
    while let Some(batch) = batches.pop() {
        let (behind_a_failure, batch): (Vec<&Event>, Vec<&Event>) = batch
            .iter()
            .partition(|event| delivery.errors.contains_key(&event.run_id()));
        delivery.undelivered.extend(behind_a_failure);
        if batch.is_empty() || Instant::now() >= deadline && outage.is_none() {
            delivery.undelivered.extend(batch);
            continue;
        }
        let answer = match &outage {
            Some(error) => Err(SinkError::Unavailable(error.clone())),
            None => call(sink, &batch).await,
        };
        match answer {
            Ok(()) => delivered.extend(batch.iter().map(|event| event.run_id())),
            Err(SinkError::Refused(_)) if batch.len() > 1 => {
                let (first, second) = batch.split_at(batch.len() / 2);
                batches.extend([second.to_vec().into(), first.to_vec().into()]);
            }
            Err(error) => {
                let mut text = error.to_string().replace('\0', "");
                text.truncate(text.floor_char_boundary(ERROR_BYTES));
                delivery
                    .errors
                    .extend(batch.iter().map(|event| (event.run_id(), text.clone())));
                delivery.undelivered.extend(batch);
                outage = matches!(error, SinkError::Unavailable(_)).then_some(text);
            }
        }
    }
    if !delivery.undelivered.is_empty() {
        delivery.advanced.extend(delivered);
    }
    Delivery {
        was_unavailable: outage.is_some(),
        ..delivery
    }
}

async fn call(sink: &dyn EventSink, batch: &[&Event]) -> Result<(), SinkError> {
    let events: Vec<_> = batch.iter().copied().cloned().collect();
    match timeout(
        TIMEOUT,
        AssertUnwindSafe(sink.deliver(&events)).catch_unwind(),
    )
    .await
    {
        Ok(Ok(answer)) => answer,
        Ok(Err(_)) => Err(SinkError::Refused("the sink panicked".into())),
        Err(_) => Err(SinkError::Unavailable(format!(
            "no answer within {}s",
            TIMEOUT.as_secs()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::Definition;

    struct Failing(SinkError);

    #[async_trait::async_trait]
    impl EventSink for Failing {
        fn destination(&self) -> String {
            "failing".into()
        }

        async fn deliver(&self, _: &[Event]) -> Result<(), SinkError> {
            Err(self.0.clone())
        }
    }

    #[tokio::test]
    async fn a_sink_that_refuses_many_runs_is_taken_to_be_down() {
        let event = |run| {
            let definition = Arc::new(Definition::sketch(1, "a"));
            Event::from_line(
                RunId(uuid::Uuid::from_u128(run)),
                1,
                "workflow.created 0 1 {}",
                definition,
            )
            .unwrap()
        };
        let (refused, down) = (
            SinkError::Refused("HTTP 500".into()),
            SinkError::Unavailable("HTTP 503".into()),
        );
        for (answer, runs, is_outage) in
            [(&refused, 2, false), (&refused, 50, true), (&down, 1, true)]
        {
            let events: Vec<_> = (0..runs).map(event).collect();
            let delivery = deliver(
                &Failing(answer.clone()),
                &events,
                100,
                Instant::now() + TIMEOUT,
            )
            .await;
            assert_eq!(
                delivery.shows_an_outage(events.len()),
                is_outage,
                "{answer} for {runs} runs"
            );
        }
    }
}
