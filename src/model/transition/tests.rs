//! The rule under any order of claims, outcomes, lost leases, stale reports, signals,
//! cancellations, redrives and moves.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;
use crate::model::job::JobState;
use crate::model::repin::counterpart;
use crate::model::report::{ClaimState, Handoff, LeaseTerms, Notes, Outcome, Report, Suspension};
use crate::model::{Json, Payload, Queue, RedriveFrom, RunId, RunStatus, StageStatus, Usage};

const TERMS: LeaseTerms = LeaseTerms {
    lease: Duration::from_secs(60),
    cap: None,
};
const PAUSE: Duration = Duration::from_secs(1);
const SKETCHES: [&str; 9] = [
    "a",
    "a b c",
    "a|b|c",
    "a b|c d",
    "a|b c|d e",
    "b|a x c",
    "a! b! c",
    "a! b!|c! d +f +g",
    "a b +f",
];

#[derive(Clone, Debug)]
enum Happening {
    /// Every timer is due, and all that is ready is claimed.
    Claim,
    /// A report on one of the latest claims, which may be stale.
    Report(usize, Option<Outcome>, Handoff),
    LoseLease(usize),
    Signal,
    Cancel(Cleanup),
    Redrive(RedriveFrom),
    Move(&'static str),
}

fn completed() -> Option<Outcome> {
    Some(Outcome::Completed(Payload::Inline(Json::null())))
}

fn happenings() -> impl Strategy<Value = Happening> {
    let failure = Failure::new("X", "");
    let failed = |retry_in| {
        Some(Outcome::Failed {
            failure: failure.clone(),
            retry_in,
        })
    };
    let awaiting = Suspension {
        awaits: vec![Awaited::Signal("go".into())],
        is_new: true,
        ..Suspension::default()
    };
    let retrying = Suspension {
        wake_at: Some(Timestamp::default()),
        retrying: Some(failure.clone()),
        ..Suspension::default()
    };
    let outcome = prop_oneof![
        8 => Just(completed()),
        1 => Just(failed(None)),
        2 => Just(failed(Some(PAUSE))),
        2 => Just(Some(Outcome::Suspended(awaiting))),
        1 => Just(Some(Outcome::Suspended(retrying))),
        1 => Just(Some(Outcome::HandedBack)),
        1 => Just(None),
    ];
    let handoff = prop_oneof![3 => Just(Handoff::Keep), 1 => Just(Handoff::Yield(PAUSE))];
    let from = prop_oneof![
        Just(RedriveFrom::Failure),
        Just(RedriveFrom::Start),
        Just(RedriveFrom::Cleanup),
        Just(RedriveFrom::Stage("b".into())),
    ];
    prop_oneof![
        8 => Just(Happening::Claim),
        14 => (0..4usize, outcome, handoff).prop_map(|(age, outcome, handoff)| Happening::Report(age, outcome, handoff)),
        2 => (0..4usize).prop_map(Happening::LoseLease),
        1 => Just(Happening::Signal),
        1 => prop_oneof![3 => Just(Cleanup::Run), 1 => Just(Cleanup::Skip)].prop_map(Happening::Cancel),
        4 => from.prop_map(Happening::Redrive),
        2 => prop::sample::select(&SKETCHES[..]).prop_map(Happening::Move),
    ]
}

/// The tables, for one run.
struct Tables {
    run: OpenRun,
    stages: BTreeMap<i32, StageRecord>,
    end: Option<Ending>,
    /// The run was ended without its clean-ups.
    is_forced: bool,
    /// Every claim that was ever held, stale ones too.
    claims: Vec<Job>,
    /// The claims before this one were ended by a cancellation, a redrive or a move.
    first_valid_claim: usize,
    tokens_spent: i64,
    /// Which interventions took effect.
    seen: BTreeSet<&'static str>,
}

impl Tables {
    fn new(sketch: &str) -> Self {
        let definition = Arc::new(Definition::sketch(1, sketch));
        let first: Vec<_> = definition.structure.first_group().stages.clone().collect();
        let now = Timestamp::default();
        let mut run = OpenRun::new(definition, new_cursor(1, 0), RunFacts::default(), now);
        run.resume(&first);
        Self {
            run,
            stages: BTreeMap::new(),
            end: None,
            is_forced: false,
            claims: vec![],
            first_valid_claim: 0,
            tokens_spent: 0,
            seen: BTreeSet::new(),
        }
    }

    fn happen(&mut self, happening: Happening) {
        let claim = |age: usize| self.claims.len().checked_sub(1 + age);
        match happening {
            Happening::Redrive(from) if self.end.is_some() => self.redrive(&from),
            Happening::Redrive(_) => {}
            _ if self.end.is_some() => {}
            Happening::Claim => self.claim(),
            Happening::Report(age, outcome, handoff) => {
                if let Some(claim) = claim(age) {
                    self.report(claim, outcome, handoff);
                }
            }
            Happening::LoseLease(age) => {
                if let Some(claim) = claim(age) {
                    self.run.now = self.run.now + TERMS.lease;
                    self.run.reap(self.claims[claim].branch);
                }
            }
            Happening::Signal => {
                let go = |position| (position, Awaited::Signal("go".into()));
                self.run.arrived = (0..10).map(go).collect();
                self.run.signal("go", &Json::null());
            }
            Happening::Cancel(cleanup) => {
                let is_ignored = cleanup == Cleanup::Run && self.run.cursor.ending.is_some();
                self.run.cancel(None, cleanup);
                self.is_forced = cleanup == Cleanup::Skip;
                if !is_ignored {
                    self.intervened("cancel");
                }
            }
            Happening::Move(sketch) => self.move_to(sketch),
        }
        self.commit();
    }

    fn claim(&mut self) {
        let lease_until = Some(self.run.now + TERMS.lease);
        for job in self.run.branches.values_mut().chain([&mut self.run.cursor]) {
            if matches!(job.state, JobState::Ready | JobState::Suspect) || job.wake_at.is_some() {
                job.release(JobState::Running);
                job.claim_token = Some(self.claims.len() as i64);
                job.writes = 0;
                job.lease_until = lease_until;
                self.claims.push(job.clone());
            }
        }
    }

    fn report(&mut self, claim: usize, outcome: Option<Outcome>, handoff: Handoff) {
        let report = Report {
            job: self.claims[claim].clone(),
            worker_id: "w".into(),
            terms: TERMS,
            began_at: self.run.now,
            run: RunFacts::default(),
            leads_to_cleanup: false,
            notes: Notes {
                usage: Usage { cost: 0, tokens: 1 },
                ..Notes::default()
            },
            outcome,
            handoff,
        };
        let state = self.run.report(&report);
        if state != ClaimState::Lost {
            assert!(claim >= self.first_valid_claim, "an ended claim wrote");
            self.tokens_spent += 1;
        }
        if let ClaimState::Holding(job) = state {
            self.claims.push(job);
        }
        assert_eq!(
            self.run.report(&report),
            ClaimState::Lost,
            "a report counts once"
        );
    }

    fn redrive(&mut self, from: &RedriveFrom) {
        let definition = self.run.definition.clone();
        let cursor = new_cursor(definition.id, self.run.cursor.tokens);
        let mut run = OpenRun::new(definition, cursor, RunFacts::default(), self.run.now);
        run.arrived = self.run.arrived.clone();
        let ended = self.end.clone().expect("it has ended");
        let Ok(plan) = run.redrive(ended, &self.outcomes(), from) else {
            return;
        };
        if *from == RedriveFrom::Failure && !run.definition.structure.has_cleanups() {
            let completed = self
                .stages
                .values()
                .filter(|stage| stage.status == StageStatus::Completed);
            assert_eq!(plan.kept.len(), completed.count(), "finished work is kept");
        }
        let structure = &run.definition.structure;
        if run.cursor.ending.is_none() {
            for (position, cleanup) in structure.cleanups() {
                let was_undone = self.outcomes().iter().any(|stage| {
                    stage.position as usize == position && stage.status == StageStatus::Completed
                });
                if let (Some(done), true) = (cleanup.undoes, was_undone) {
                    assert!(!plan.kept.contains(&done), "an undone stage runs again");
                }
            }
        }
        self.stages
            .retain(|position, _| plan.kept.contains(&(*position as usize)));
        self.run = run;
        self.end = None;
        self.is_forced = false;
        self.intervened("redrive");
    }

    fn move_to(&mut self, sketch: &str) {
        let source = self.run.definition.clone();
        let target = Arc::new(Definition::sketch(source.id + 1, sketch));
        let jobs_before = self.run.stage_jobs();
        if self.run.move_to(&target, &self.outcomes(), &[]).is_err() {
            assert_eq!(
                self.run.stage_jobs(),
                jobs_before,
                "a refused move changes nothing"
            );
            return;
        }
        for mut stage in std::mem::take(&mut self.stages).into_values() {
            stage.position = counterpart(&source, &target, stage.position as usize).unwrap() as i32;
            self.stages.insert(stage.position, stage);
        }
        self.intervened("move");
    }

    fn intervened(&mut self, how: &'static str) {
        self.first_valid_claim = self.claims.len();
        self.seen.insert(how);
    }

    fn outcomes(&self) -> Vec<StageRecord> {
        self.stages.values().cloned().collect()
    }

    /// Writes the change as the store would, and checks what must hold between transactions.
    fn commit(&mut self) {
        let change = std::mem::take(&mut self.run.change);
        for stage in change.stages {
            assert!(
                self.stages.insert(stage.position, stage).is_none(),
                "a stage has two outcomes"
            );
        }
        self.end = self.end.take().or(change.end);
        let has_cleanups = self.run.definition.structure.has_cleanups();
        let group = self.stages.range(
            if has_cleanups {
                0
            } else {
                self.run.cursor.position
            }..,
        );
        self.run.settled = group.map(|(_, stage)| stage.clone()).collect();
        if self.end.is_some() {
            return;
        }
        assert_eq!(
            self.run.cursor.open_branches as usize,
            self.run.branches.len()
        );
        let structure = &self.run.definition.structure;
        for job in self.run.stage_jobs() {
            assert_eq!(job.queue, self.run.definition.queue);
            assert!(
                !self.stages.contains_key(&job.position),
                "an ended stage is open"
            );
            let is_cleanup = structure.cleanup_at(job.position as usize).is_some();
            assert_eq!(is_cleanup, self.run.cursor.ending.is_some());
            if is_cleanup {
                continue;
            }
            for earlier in 0..structure.group_of(job.position as usize).stages.start {
                assert_eq!(
                    self.stages[&(earlier as i32)].status,
                    StageStatus::Completed
                );
            }
        }
    }

    /// Checks that exactly the clean-ups have run that its `status` calls for.
    fn check_cleanups(&mut self, status: RunStatus) {
        let status_of = |position: usize| Some(self.stages.get(&(position as i32))?.status);
        for (position, cleanup) in self.run.definition.structure.cleanups() {
            let is_needed = cleanup.undoes.is_none_or(|done| {
                status != RunStatus::Completed && status_of(done) == Some(StageStatus::Completed)
            });
            let has_run = matches!(
                status_of(position),
                Some(StageStatus::Completed | StageStatus::Failed)
            );
            assert!(
                has_run == is_needed || is_needed && self.is_forced,
                "clean-up {position}"
            );
            if has_run && cleanup.undoes.is_some() {
                self.seen.insert("undo");
            }
        }
    }

    /// Completes every stage that is left.
    fn finish(&mut self) {
        self.happen(Happening::Signal);
        while self.end.is_none() {
            self.claim();
            let jobs = self.run.stage_jobs();
            let running = jobs.into_iter().find(|job| job.state == JobState::Running);
            self.claims.push(running.expect("an open run has a job"));
            self.happen(Happening::Report(0, completed(), Handoff::Keep));
        }
    }
}

fn new_cursor(definition_id: i32, tokens: i64) -> Job {
    Job {
        run_id: RunId(uuid::Uuid::nil()),
        branch: CURSOR,
        queue: Queue::Version(definition_id),
        definition_id,
        state: JobState::Ready,
        position: 0,
        attempt: 1,
        forgiven_attempts: 0,
        losses: 0,
        writes: 0,
        open_branches: 0,
        priority: 5,
        has_steps: false,
        interrupted: false,
        begun: false,
        cost: 0,
        tokens,
        claim_token: None,
        started_at: None,
        wake_at: None,
        lease_until: None,
        cap_at: None,
        host_id: None,
        awaits: vec![],
        has_children: false,
        ending: None,
        is_child: false,
    }
}

#[test]
fn a_run_can_always_end_with_one_outcome_for_each_stage() {
    let config = Config {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let histories = (
        prop::sample::select(&SKETCHES[..]),
        prop::collection::vec(happenings(), 0..80),
    );
    let seen = std::cell::RefCell::new(BTreeSet::new());
    let checked = TestRunner::new(config).run(&histories, |(sketch, history)| {
        let mut tables = Tables::new(sketch);
        for happening in history {
            tables.happen(happening);
        }
        tables.finish();

        let status = tables.end.as_ref().unwrap().status;
        tables.check_cleanups(status);
        let count = tables.run.definition.structure.first_cleanup();
        tables.stages.split_off(&(count as i32));

        let has = |status| tables.stages.values().any(|stage| stage.status == status);
        let expected = if has(StageStatus::Cancelled) {
            RunStatus::Cancelled
        } else if has(StageStatus::Failed) {
            RunStatus::Failed
        } else {
            prop_assert_eq!(tables.stages.len(), count);
            RunStatus::Completed
        };
        prop_assert_eq!(status, expected);
        prop_assert!(
            tables
                .stages
                .keys()
                .copied()
                .eq(0..tables.stages.len() as i32),
            "a stage was left out"
        );
        prop_assert_eq!(tables.run.cursor.tokens, tables.tokens_spent);
        seen.borrow_mut().append(&mut tables.seen);
        Ok(())
    });
    checked.unwrap();
    assert_eq!(
        seen.into_inner(),
        BTreeSet::from(["cancel", "move", "redrive", "undo"])
    );
}
