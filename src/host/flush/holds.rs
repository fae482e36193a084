//! The rule for what the sink did not take: when it is tried again, and when it is given up on.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::deliver::Delivery;
use crate::model::{Backoff, RunId, Timestamp};
use crate::store::outbox::Hold;

const FIRST_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct RetryRule {
    /// How long after its first failure an event is still retried.
    pub budget: Duration,
    /// Unless the sink asks for more.
    pub longest_pause: Duration,
}

impl RetryRule {
    /// The pause after this many failures in a row, when the sink has `asked` for that much.
    pub fn pause(&self, failures: u32, asked: Duration) -> Duration {
        // Leaves room for jitter above what was asked for.
        let longest = self.longest_pause.max(asked + asked / 4);
        Backoff::doubling(FIRST_PAUSE, longest).at_least(asked, failures)
    }

    /// The hold of each run that `delivery` left events of, or that was `retried`.
    pub fn holds(&self, delivery: &Delivery<'_>, retried: &[Hold], now: Timestamp) -> Vec<Hold> {
        if delivery.undelivered.is_empty() && retried.is_empty() {
            return vec![];
        }
        // Each event has a budget of its own, so a count goes on only while its run stands still.
        let advanced: HashSet<_> = delivery.delivered.iter().collect();
        let still_stuck: HashMap<_, _> = retried
            .iter()
            .filter(|hold| !advanced.contains(&hold.run_id))
            .map(|hold| (hold.run_id, hold))
            .collect();
        let asked = delivery.retry_after().unwrap_or_default();

        let mut holds = HashMap::new();
        for event in &delivery.undelivered {
            let run_id = event.run_id();
            if holds.contains_key(&run_id) {
                continue;
            }
            let mut hold = match still_stuck.get(&run_id) {
                Some(&earlier) => earlier.clone(),
                None => due_at(now, run_id, event.workflow(), event.time()),
            };
            if let Some(error) = delivery.errors.get(&run_id) {
                self.count_failure(&mut hold, error, asked, now);
            }
            holds.insert(run_id, hold);
        }
        // These may have more events than the page had room for.
        for hold in retried {
            holds
                .entry(hold.run_id)
                .or_insert_with(|| due_at(now, hold.run_id, &hold.workflow, hold.oldest_at));
        }
        holds.into_values().collect()
    }

    fn count_failure(&self, hold: &mut Hold, error: &str, asked: Duration, now: Timestamp) {
        hold.failures += 1;
        hold.last_error = Some(error.into());
        let first_failed_at = *hold.first_failed_at.get_or_insert(now);
        hold.retry_at = if now.since(first_failed_at) < self.budget {
            Some(now + self.pause(hold.failures as u32, asked))
        } else {
            None
        };
    }
}

fn due_at(now: Timestamp, run_id: RunId, workflow: &str, oldest_at: Timestamp) -> Hold {
    Hold {
        run_id,
        workflow: workflow.into(),
        failures: 0,
        first_failed_at: None,
        retry_at: Some(now),
        last_error: None,
        oldest_at,
    }
}

#[cfg(test)]
mod tests {
    use super::super::deliver::tests::event;
    use super::*;

    const RULE: RetryRule = RetryRule {
        budget: Duration::from_secs(60),
        longest_pause: Duration::from_secs(10),
    };

    #[test]
    fn pauses_are_spread_and_never_shorter_than_the_sink_asked() {
        for (failures, asked, least, most) in [
            (1, 0, 250, 313),
            (30, 0, 8_000, 10_000),
            (1, 2, 2_000, 2_500),
            (1, 60, 60_000, 75_000),
        ] {
            let pauses: HashSet<_> = (0..50)
                .map(|_| RULE.pause(failures, Duration::from_secs(asked)).as_millis())
                .collect();
            assert!(pauses.len() > 5, "{pauses:?}");
            assert!(pauses.iter().all(|pause| (least..=most).contains(pause)));
        }
    }

    #[test]
    fn a_budget_is_spent_only_by_failures_of_the_same_event() {
        let event = event(1, 2);
        let run_id = event.run_id();
        let start = Timestamp::from_micros(0);
        let earlier = Hold {
            failures: 3,
            first_failed_at: Some(start),
            ..due_at(start, run_id, "w", start)
        };
        for (seconds, has_failed, has_advanced, failures, is_dead) in [
            (59, true, false, 4, false),
            (60, true, false, 4, true),
            (60, true, true, 1, false),
            (60, false, false, 3, false),
            (60, false, true, 0, false),
        ] {
            let mut delivery = Delivery::default();
            delivery.undelivered.push(&event);
            if has_failed {
                delivery.errors.insert(run_id, "no".into());
            }
            if has_advanced {
                delivery.delivered.push(run_id);
            }
            let now = start + Duration::from_secs(seconds);
            let holds = RULE.holds(&delivery, std::slice::from_ref(&earlier), now);
            assert_eq!(holds.len(), 1);
            assert_eq!(holds[0].failures, failures);
            assert_eq!(holds[0].retry_at.is_none(), is_dead);
        }
    }
}
