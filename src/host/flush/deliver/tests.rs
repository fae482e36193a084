use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::model::{Definition, Timestamp};

pub fn event(run: u128, sequence: i32) -> Event {
    let definition = Arc::new(Definition::sketch(1, "a"));
    let run_id = RunId(uuid::Uuid::from_u128(run));
    let line = crate::model::EventLine::parse("workflow.created 0 1 {}").unwrap();
    Event::new(run_id, sequence, &line, definition, None)
}

struct Scripted<F> {
    answer: Mutex<F>,
    calls: AtomicUsize,
    taken: Mutex<Vec<Event>>,
}

fn scripted<F: FnMut(&[Event]) -> Result<(), SinkError>>(answer: F) -> Arc<Scripted<F>> {
    Arc::new(Scripted {
        answer: Mutex::new(answer),
        calls: 0.into(),
        taken: Mutex::default(),
    })
}

#[async_trait::async_trait]
impl<F: FnMut(&[Event]) -> Result<(), SinkError> + Send + 'static> EventSink for Scripted<F> {
    fn destination(&self) -> String {
        "scripted".into()
    }

    async fn deliver(&self, events: &[Event]) -> Result<(), SinkError> {
        self.calls.fetch_add(1, Relaxed);
        tokio::task::yield_now().await;
        (self.answer.lock())(events)?;
        self.taken.lock().extend_from_slice(events);
        Ok(())
    }
}

#[tokio::test]
async fn a_sink_that_refuses_everything_gets_only_probes_and_old_failures_delay_nothing_new() {
    let sink = scripted(|_| Err(SinkError::Refused("HTTP 500".into())));
    let mut sender = Sender::new(sink.clone(), 100);
    let events: Vec<_> = (0..3200).map(|run| event(run, 1)).collect();
    sender.deliver(&events, &[]).await;
    assert!(sink.calls.swap(0, Relaxed) < FIRST_REFUSALS + LANES);

    let delivery = sender.deliver(&events, &[]).await;
    assert_eq!(sink.calls.load(Relaxed), PROBES);
    assert_eq!(delivery.outage, Some(Outage::Down));
    assert_eq!(delivery.errors.len(), events.len());

    let hold = Hold {
        run_id: events[0].run_id(),
        workflow: "w".into(),
        failures: 1,
        first_failed_at: None,
        retry_at: None,
        last_error: None,
        oldest_at: Timestamp::now(),
    };
    let delivery = sender.deliver(&events[..1], &[hold]).await;
    assert_eq!(delivery.outage, Some(Outage::RefusesRetries));
}

#[tokio::test]
async fn whatever_the_sink_answers_each_event_is_taken_or_left_and_none_passes_another() {
    for seed in 0..100 {
        let mut random = StdRng::seed_from_u64(seed);
        let refusals = random.random_range(0..100);
        let batch = random.random_range(1..40);
        let sink = scripted(move |_| match random.random_range(0..102) {
            100 => Err(SinkError::Unavailable("down".into())),
            101 => Err(SinkError::Busy {
                reason: "busy".into(),
                retry_after: Duration::MAX,
            }),
            roll if roll < refusals => Err(SinkError::Refused("no".into())),
            _ => Ok(()),
        });
        let mut sender = Sender::new(sink.clone(), batch);
        let mut left: Vec<_> = (0..200).map(|n| event(n % 40, n as i32 / 40 + 1)).collect();
        for _ in 0..5 {
            let delivery = sender.deliver(&left, &[]).await;
            assert!(delivery.retry_after() <= Some(LONGEST_RETRY_AFTER));
            left = delivery.undelivered.into_iter().cloned().collect();
        }
        let taken = sink.taken.lock();
        assert_eq!(taken.len() + left.len(), 200, "seed {seed}");
        let mut last = HashMap::new();
        for event in taken.iter().chain(&left) {
            let before = last.insert(event.run_id(), event.sequence()).unwrap_or(0);
            assert_eq!(event.sequence(), before + 1, "seed {seed}");
        }
    }
}
