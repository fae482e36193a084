//! What the planner does about a revision whose stages fail or hang.

use serde_json::{Value, json};
use uuid::Uuid;

use super::world::World;
use crate::model::executions::{EndedExecutions, SlowExecution, StageName};
use crate::model::fleet::{StageComparison, StageResults};
use crate::operator::crd::ConditionReason;
use crate::operator::crd::ConditionType::{Ready, Stalled};

fn pool(fields: Value) -> World {
    let mut world = World::new(fields);
    world.workers = Some(Default::default());
    world
}

fn charge() -> StageName {
    StageName {
        workflow: "w".into(),
        stage: "charge".into(),
    }
}

pub(super) fn ended(succeeded: u64, failed: u64) -> EndedExecutions {
    EndedExecutions {
        succeeded,
        failed,
        failed_at_first: failed,
        longest_seconds: 1.0,
        failed_run: Some(Uuid::nil()),
    }
}

/// The revision before has executed nothing lately.
pub(super) fn results(judged: EndedExecutions, previous: EndedExecutions) -> StageResults {
    let stage = StageComparison {
        name: charge(),
        judged,
        previous,
        ..Default::default()
    };
    StageResults {
        stages: vec![stage],
        has_traffic: true,
        ..Default::default()
    }
}

/// A stage that never used to fail has failed 100 times, and then both revisions have executed it.
fn alongside(judged: EndedExecutions, previous: EndedExecutions) -> StageResults {
    let mut results = results(ended(0, 100).plus(&judged), ended(500, 0));
    results.stages[0].judged_alongside = judged;
    results.stages[0].previous_alongside = previous;
    results
}

fn hanging(runs: usize, seconds: f64) -> Vec<SlowExecution> {
    vec![
        SlowExecution {
            name: charge(),
            run: Uuid::nil(),
            seconds
        };
        runs
    ]
}

fn stalled_message(world: &World) -> &str {
    &world.status.condition(Stalled).unwrap().message
}

#[test]
fn a_current_revision_is_rolled_back_during_the_watch_and_not_after_it() {
    for (seconds, fleet, route) in [
        (290, "b:2 Failed 0, a:1 Current 2", 1),
        (320, "b:2 Current 2, a:1 Drained 0", 2),
    ] {
        let mut world = pool(json!({"replicas": 2}));
        world.deploy("b:2", seconds);
        assert!(world.status.is(Ready));
        world.stage_results = results(ended(0, 20), ended(95, 5));
        world.run(26);
        world.stage_results = StageResults::default();
        world.run(90);
        assert_eq!((world.fleet().as_str(), world.routes().0), (fleet, route));
    }
}

#[test]
fn a_rollback_names_the_stage_the_rates_and_a_run_and_says_if_it_did_not_help() {
    let mut world = pool(json!({}));
    world.deploy("b:1", 20);
    world.stage_results = results(ended(0, 20), ended(95, 5));
    world.run(26);
    let expected = format!(
        "100% of 20 executions of stage charge of w failed, and on the revision before, \
         5% of 100 did: see `hostpool run get {}`",
        Uuid::nil()
    );
    assert!(
        stalled_message(&world).contains(&expected),
        "{}",
        stalled_message(&world)
    );

    world.stage_results = results(ended(30, 1), ended(0, 0));
    world.run(5);
    assert!(!stalled_message(&world).contains("elsewhere"));
    world.stage_results = results(ended(2, 18), ended(0, 0));
    world.run(5);
    assert_eq!(
        stalled_message(&world)
            .matches("90% have failed on the current revision too")
            .count(),
        1
    );
}

#[test]
fn only_what_the_new_revision_does_worse_is_held_against_it() {
    let healthy = ended(500, 0);
    let hangs = |slow, previous_slow| StageResults {
        slow,
        previous_slow,
        ..results(ended(0, 0), healthy)
    };
    let one_bad_run = EndedExecutions {
        failed_at_first: 1,
        ..ended(0, 30)
    };
    let fine = ConditionReason::AsExpected;
    let fails = ConditionReason::FailureRateExceeded;
    for (case, results, expected) in [
        ("broken", results(ended(0, 20), healthy), fails),
        ("half broken", results(ended(20, 20), healthy), fails),
        ("a small sample", results(ended(0, 19), healthy), fine),
        ("within the limit", results(ended(80, 20), healthy), fine),
        (
            "as flaky as before",
            results(ended(9, 11), ended(60, 40)),
            fine,
        ),
        ("an outage", alongside(ended(7, 13), ended(2, 10)), fine),
        (
            "an outage that is over",
            alongside(ended(9, 0), ended(9, 0)),
            fine,
        ),
        ("no outage", alongside(ended(0, 9), ended(9, 0)), fails),
        ("new and flaky", results(ended(10, 10), ended(0, 0)), fine),
        ("new and broken", results(ended(0, 20), ended(0, 0)), fails),
        ("one run's retries", results(one_bad_run, healthy), fine),
        (
            "hanging",
            hangs(hanging(3, 61.0), vec![]),
            ConditionReason::StageHangs,
        ),
        ("slow so far", hangs(hanging(9, 59.0), vec![]), fine),
        ("two runs hang", hangs(hanging(2, 99.0), vec![]), fine),
        ("both hang", hangs(hanging(9, 99.0), hanging(1, 40.0)), fine),
    ] {
        let mut world = pool(json!({"rollout": {"steps": [{"percent": 25}]}}));
        world.deploy("b:1", 10);
        // Which runs end where says nothing of a worker that reports its stages.
        world.candidate_results.outcomes.failed = 50;
        world.stage_results = results;
        world.run(100);
        assert_eq!(world.reason(Stalled), expected, "{case}");
    }
}

#[test]
fn a_revert_is_not_judged_by_its_stages() {
    let mut world = pool(json!({"replicas": 4}));
    world.deploy("b:1", 60);
    world.stage_results = results(ended(0, 99), ended(500, 0));
    world.deploy("a:1", 100);
    assert_eq!(world.fleet(), "a:1 Current 4, b:1 Drained 0");
}

#[test]
fn a_timed_step_with_traffic_waits_for_a_sample_but_not_for_ever() {
    for (judged, seconds, is_over) in [(19, 600, false), (20, 90, true), (0, 700, true)] {
        let mut world = pool(json!({"rollout": {"steps": [{"percent": 25, "pause": "1m"}]}}));
        world.stage_results = results(ended(judged, 0), ended(500, 0));
        world.deploy("b:1", seconds);
        assert_eq!(world.status.is(Ready), is_over, "{judged}");
    }
}

#[test]
fn the_revision_before_is_woken_and_gets_a_share_of_a_failing_workflow_until_the_watch_ends() {
    for (name, routes, claims) in [
        ("b:1", (1, None), Some(vec![])),
        ("b:2", (2, Some((1, 50))), Some(vec![2])),
    ] {
        let mut world = pool(json!({"replicas": 3}));
        world.deploy(name, 90);
        world.stage_results = results(ended(0, 10), ended(500, 0));
        world.run(5);
        assert_eq!(world.fleet(), format!("{name} Current 3, a:1 Draining 1"));
        assert_eq!(world.routes(), routes);
        assert_eq!(world.row("a:1").claims, Some(vec![1]));
        assert_eq!(
            world.row(name).claims,
            claims,
            "the revision before goes first"
        );
        world.backlog(1, 5);
        world.run(1);
        assert_eq!(world.row(name).claims, None, "no job waits for that");
        world.backlog(1, 0);

        world.stage_results = alongside(ended(0, 20), ended(0, 20));
        world.run(1);
        let reason = &world.status.revisions[0].reason;
        assert!(reason.contains("the cause lies elsewhere"), "{reason}");
        world.run(300);
        assert_eq!(world.fleet(), format!("{name} Current 3, a:1 Drained 0"));
        assert!(world.status.is(Ready) && world.routes().1.is_none());
    }
}

#[test]
fn a_build_that_an_outage_hid_is_rolled_back_when_that_ends() {
    let mut world = pool(json!({}));
    world.deploy("b:1", 20);
    world.stage_results = alongside(ended(0, 20), ended(0, 20));
    world.run(60);
    assert!(world.status.is(Ready));
    world.stage_results = alongside(ended(0, 9), ended(9, 0));
    world.run(1);
    assert_eq!(world.reason(Stalled), ConditionReason::FailureRateExceeded);
}

#[test]
fn a_hang_after_the_promotion_is_rolled_back_unless_the_woken_revision_hangs_too() {
    for (previous_slow, expected) in [
        (0, ConditionReason::StageHangs),
        (2, ConditionReason::AsExpected),
    ] {
        let mut world = pool(json!({}));
        world.deploy("b:1", 60);
        world.stage_results = results(ended(0, 0), ended(500, 0));
        world.stage_results.slow = hanging(5, 61.0);
        world.run(45);
        assert_eq!(world.fleet(), "b:1 Current 1, a:1 Draining 1");
        world.stage_results.previous_slow = hanging(previous_slow, 35.0);
        world.run(100);
        assert_eq!(world.reason(Stalled), expected);
    }
}

#[test]
fn a_worker_that_keeps_crashing_is_rolled_back_during_the_watch_and_not_after_it() {
    for (seconds, current) in [(290, "a:1"), (320, "b:1")] {
        let mut world = pool(json!({"oldRevisions": {"keepFor": "0"}}));
        world.deploy("b:1", seconds);
        world.revision("b:1").pods[0].restarts = 3;
        world.run(10);
        assert_eq!(world.status.current_revision.as_deref(), Some(current));
    }
}
