//! The rule under any order of claims, outcomes, lost leases, stale reports and signals.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::model::RunId;
use crate::model::job::{LeaseTerms, Notes};

const TERMS: LeaseTerms = LeaseTerms {
    lease: Duration::from_secs(60),
    cap: None,
};

/// The happening that no case picks, and that ends each.
const FINISH_ONE: u8 = 12;

/// The tables, for one run.
struct Tables {
    run: OpenRun,
    stages: Vec<StageRecord>,
    end: Option<RunStatus>,
    /// Every claim that was ever held, stale ones too.
    claims: Vec<Job>,
    tokens_spent: i64,
}

impl Tables {
    fn new(sketch: &str) -> Self {
        let cursor = Job {
            run_id: RunId(uuid::Uuid::nil()),
            branch: CURSOR,
            queue: 1,
            definition_id: 1,
            state: JobState::Held,
            position: 0,
            attempt: 1,
            losses: 0,
            writes: 0,
            open_branches: 0,
            priority: 5,
            has_steps: false,
            interrupted: false,
            begun: false,
            cost: 0,
            tokens: 0,
            token: None,
            started_at: None,
            wake_at: None,
            lease_until: None,
            cap_at: None,
            host_id: None,
            awaits: vec![],
        };
        let mut run = OpenRun::new(
            Arc::new(Definition::sketch(1, sketch)),
            cursor,
            Timestamp::default(),
            Timestamp::default(),
        );
        run.resume(
            &run.definition.structure.groups[0]
                .stages
                .clone()
                .collect::<Vec<_>>(),
            JobState::Ready,
            |_| 1,
        );
        Self {
            run,
            stages: vec![],
            end: None,
            claims: vec![],
            tokens_spent: 0,
        }
    }

    fn jobs(&mut self) -> impl Iterator<Item = &mut Job> {
        self.run.branches.values_mut().chain([&mut self.run.cursor])
    }

    /// Wakes every timer, and claims all that is ready.
    fn claim(&mut self) {
        let mut claims = std::mem::take(&mut self.claims);
        let lease_until = Some(self.run.now + TERMS.lease);
        for job in self.jobs().filter(|job| {
            matches!(job.state, JobState::Ready | JobState::Suspect) || job.wake_at.is_some()
        }) {
            job.release(JobState::Running);
            (job.token, job.writes, job.lease_until) = (Some(claims.len() as i64), 0, lease_until);
            claims.push(job.clone());
        }
        self.claims = claims;
    }

    fn report(&mut self, claim: usize, outcome: Option<Outcome>, handoff: Handoff) {
        let (job, now) = (self.claims[claim].clone(), self.run.now);
        let notes = Notes {
            usage: Usage { cost: 0, tokens: 1 },
            ..Notes::default()
        };
        let report = Report {
            job,
            worker_id: "w".into(),
            terms: TERMS,
            began_at: now,
            run_created_at: now,
            notes,
            outcome,
            handoff,
        };
        let verdict = self.run.report(&report);
        self.tokens_spent += i64::from(verdict != Verdict::Lost);
        if let Verdict::Holding(job) = verdict {
            self.claims.push(job);
        }
        assert_eq!(
            self.run.report(&report),
            Verdict::Lost,
            "a report counts once"
        );
        self.commit();
    }

    fn commit(&mut self) {
        let change = std::mem::take(&mut self.run.change);
        self.stages.extend(change.stages);
        self.end = change.end.map(|(status, _)| status);
        let first = self.run.cursor.position;
        self.run.settled = self
            .stages
            .iter()
            .filter(|stage| stage.position >= first)
            .cloned()
            .collect();
    }

    fn happen(&mut self, what: u8, pick: usize) {
        let claim = self
            .claims
            .len()
            .checked_sub(1 + pick % self.claims.len().clamp(1, 6));
        let failed = |retry_in| {
            Some(Outcome::Failed {
                failure: Failure::new("X", ""),
                retry_in,
            })
        };
        let done = || Some(Outcome::Completed(Payload::Inline(Json::null())));
        match (what, claim) {
            (0..=2, Some(claim)) => self.report(claim, done(), Handoff::Keep),
            (3, Some(claim)) => self.report(claim, done(), Handoff::Yield(Duration::from_secs(1))),
            (4, Some(claim)) => self.report(
                claim,
                failed((!pick.is_multiple_of(5)).then_some(Duration::from_secs(1))),
                Handoff::Keep,
            ),
            (5, Some(claim)) => {
                self.report(
                    claim,
                    Some(Outcome::Suspended {
                        wake_at: None,
                        awaits: vec!["go".into()],
                        is_new: true,
                    }),
                    Handoff::Keep,
                );
            }
            (6, Some(claim)) => self.report(
                claim,
                pick.is_multiple_of(2).then_some(Outcome::HandedBack),
                Handoff::Keep,
            ),
            (7, Some(claim)) => {
                self.run.now = self.run.now + TERMS.lease;
                self.run.reap(self.claims[claim].branch);
                self.commit();
            }
            (8, _) => {
                self.run.signals.push("go".into());
                self.run.signal("go", &Json::null());
                self.commit();
            }
            (FINISH_ONE, _) => {
                self.claim();
                let running = self
                    .jobs()
                    .find(|job| job.state == JobState::Running)
                    .expect("an open run has a job")
                    .clone();
                self.claims.push(running);
                self.report(self.claims.len() - 1, done(), Handoff::Keep);
            }
            _ => self.claim(),
        }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_run_can_always_end_with_one_outcome_for_each_stage(
        sketch in prop::sample::select(vec!["a", "a b c", "a|b|c", "a b|c d", "a|b c|d e"]),
        happenings in prop::collection::vec((0..FINISH_ONE, 0..1000usize), 0..60),
    ) {
        let mut tables = Tables::new(sketch);
        let to_the_end = [(8, 0)].into_iter().chain([(FINISH_ONE, 0); 5]);
        for (what, pick) in happenings.into_iter().chain(to_the_end) {
            if tables.end.is_none() {
                tables.happen(what, pick);
                prop_assert_eq!(tables.run.cursor.open_branches as usize, tables.run.branches.len());
            }
        }
        let mut positions: Vec<_> = tables.stages.iter().map(|stage| stage.position as usize).collect();
        positions.sort_unstable();
        prop_assert_eq!(&positions, &(0..positions.len()).collect::<Vec<_>>());
        let has_failure = tables.stages.iter().any(|stage| stage.status == StageStatus::Failed);
        prop_assert_eq!(tables.end, Some(if has_failure { RunStatus::Failed } else { RunStatus::Completed }));
        prop_assert!(has_failure || positions.len() == tables.run.definition.structure.stages.len());
        prop_assert_eq!(tables.run.cursor.tokens, tables.tokens_spent);
    }
}
