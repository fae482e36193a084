//! Rollouts, rollbacks, and what becomes of old revisions.

use serde_json::json;
use uuid::Uuid;

use super::world::{Link, World};
use crate::model::fleet::{EndedRuns, GateState, OpenGateRun};
use crate::operator::crd::ConditionType::{Ready, Stalled, VersionsServed};
use crate::operator::crd::{ConditionReason, RolloutAction};
use crate::operator::plan::Revision;
use crate::operator::status::without_counters;

fn stepped() -> World {
    World::new(
        json!({"replicas": 10, "rollout": {"steps": [{"percent": 10, "pause": "1m"}, {"percent": 50}]}}),
    )
}

#[test]
fn pods_are_replaced_within_the_surge_and_the_unavailability() {
    for (replicas, surge, unavailable) in [
        (1, 1, 0),
        (1, 0, 1),
        (3, 1, 0),
        (8, 2, 0),
        (8, 0, 2),
        (8, 3, 1),
        (20, 20, 0),
    ] {
        let mut world = World::new(
            json!({"replicas": replicas, "rollout": {"maxSurge": surge, "maxUnavailable": unavailable}}),
        );
        for _ in 0..40 {
            world.deploy("b:1", 1);
            let total =
                |count: fn(&Revision) -> u32| world.revisions.iter().map(count).sum::<u32>();
            assert!(
                total(Revision::live) <= replicas + surge,
                "{replicas}+{surge}: {}",
                world.fleet()
            );
            assert!(
                total(Revision::ready) >= replicas - unavailable,
                "{replicas}-{unavailable}: {}",
                world.fleet()
            );
        }
        assert_eq!(
            world.fleet(),
            format!("b:1 Current {replicas}, a:1 Drained 0")
        );
        assert!(world.status.is(Ready));
    }
}

#[test]
fn twenty_code_only_deploys_leave_one_fleet_and_a_bounded_history() {
    let mut world = World::new(json!({"replicas": 3}));
    world.backlog(1, 500);
    (0..20).for_each(|deploy| world.deploy(&format!("code{deploy}:1"), 15));
    assert_eq!(
        world
            .revisions
            .iter()
            .filter(|revision| revision.deployment.is_some())
            .count(),
        1
    );
    assert_eq!(world.revisions.len(), 11);
    assert!(world.retired.is_empty());
}

#[test]
fn an_old_version_is_held_by_its_runs_then_drained_revived_and_at_last_retired() {
    let mut world = World::new(json!({"replicas": 5, "oldRevisions": {"keepFor": "10m"}}));
    world.backlog(1, 15);
    world.deploy("b:2", 60);
    assert_eq!(
        (world.fleet().as_str(), world.routes()),
        ("b:2 Current 5, a:1 Draining 2", (2, None))
    );
    assert_eq!(world.status.revisions[1].held_by[0].open_runs, 15);
    assert!(world.status.is(Ready));

    world.backlog(1, 0);
    world.run(29);
    assert_eq!(
        (
            world.fleet().as_str(),
            world.status.revisions[1].held_by.len()
        ),
        ("b:2 Current 5, a:1 Draining 2", 0)
    );
    world.run(3);
    assert_eq!(world.fleet(), "b:2 Current 5, a:1 Drained 0");

    world.backlog(1, 1);
    world.run(1);
    assert_eq!(world.fleet(), "b:2 Current 5, a:1 Draining 1");
    assert_eq!(
        world.revision("a:1").state.launch.pinned_image.as_deref(),
        Some("billing@sha256:1")
    );
    world.run(900);
    world.backlog(1, 0);
    world.run(599);
    assert!(world.retired.is_empty());
    world.run(3);
    assert_eq!(
        (world.fleet().as_str(), &world.retired),
        ("b:2 Current 5", &[1].into())
    );
}

#[test]
fn an_old_revision_claims_only_what_no_better_one_serves() {
    let mut world = World::new(json!({}));
    for name in ["b:1,2", "c:2,3"] {
        world.deploy(name, 10);
    }
    let claims = ["a:1", "b:1,2", "c:2,3"].map(|name| world.row(name).claims.clone());
    assert_eq!(claims, [Some(vec![]), Some(vec![1]), None]);
}

#[test]
fn a_candidate_takes_nothing_until_its_gate_has_passed() {
    let mut world = World::new(json!({"replicas": 3, "rollout": {"gate": {"workflow": "w"}}}));
    world.candidate_results.gate = None;
    world.deploy("b:2", 10);
    assert_eq!(world.plan().start_gate.unwrap().pair.to_string(), "w@2");
    assert_eq!(
        (world.fleet().as_str(), world.routes()),
        ("b:2 Candidate 1, a:1 Current 3", (1, None))
    );
    assert_eq!(world.row("b:2").claims, Some(vec![]));

    world.candidate_results.gate = Some(GateState::Completed);
    world.run(10);
    assert_eq!(world.routes(), (2, None));
}

#[test]
fn steps_share_out_runs_and_pods_and_wait_for_their_pause_or_a_promotion() {
    let mut world = stepped();
    world.deploy("b:2", 30);
    assert_eq!(
        (world.fleet().as_str(), world.routes()),
        ("b:2 Candidate 1, a:1 Current 9", (1, Some((2, 10))))
    );
    // Far longer than the deadline, and with no sample at all.
    world.run(2000);
    assert_eq!(
        (world.fleet().as_str(), world.routes()),
        ("b:2 Candidate 5, a:1 Current 5", (1, Some((2, 50))))
    );
    assert_eq!(world.reason(Ready), ConditionReason::AwaitingPromotion);

    world.ask("b:2", RolloutAction::Promote { step: Some(1) }, 5);
    world.ask("other:2", RolloutAction::Promote { step: None }, 5);
    assert_eq!(world.reason(Ready), ConditionReason::AwaitingPromotion);
    world.ask("b:2", RolloutAction::Promote { step: Some(2) }, 60);
    assert_eq!(
        (world.fleet().as_str(), world.routes()),
        ("b:2 Current 10, a:1 Drained 0", (2, None))
    );

    world.deploy("a:1", 15);
    assert_eq!(world.routes(), (1, None), "going back skips the steps");
}

#[test]
fn each_kind_of_failure_rolls_back_and_a_restart_tries_again() {
    type Mishap = fn(&mut World);
    let mishaps: [(&str, Mishap, ConditionReason); 6] = [
        ("bad:2", |_| {}, ConditionReason::ProgressDeadlineExceeded),
        (
            "bad:2",
            |world| world.revision("bad:2").pods[0].restarts = 3,
            ConditionReason::CrashLooping,
        ),
        ("b:2", |_| {}, ConditionReason::GateFailed),
        (
            "b:2",
            |world| {
                world.candidate_results.gate = Some(GateState::Failed {
                    run: Uuid::nil(),
                    code: "X".into(),
                })
            },
            ConditionReason::GateFailed,
        ),
        (
            "b:2",
            |world| world.ask("b:2", RolloutAction::Abort, 1),
            ConditionReason::Aborted,
        ),
        (
            "b:2",
            |world| {
                world.candidate_results.gate = Some(GateState::Completed);
                world.run(5);
                world.candidate_results.outcomes = EndedRuns {
                    completed: 15,
                    failed: 5,
                };
            },
            ConditionReason::FailureRateExceeded,
        ),
    ];
    for (name, mishap, reason) in mishaps {
        let mut world = World::new(
            json!({"replicas": 4, "rollout": {"gate": {"workflow": "w"}, "steps": [{"percent": 50}]}}),
        );
        world.candidate_results.gate = Some(GateState::Open);
        world.deploy(name, 10);
        mishap(&mut world);
        world.run(700);
        assert_eq!((world.reason(Stalled), world.routes()), (reason, (1, None)));
        assert_eq!(world.fleet(), format!("{name} Failed 0, a:1 Current 4"));

        world.candidate_results.gate = Some(GateState::Completed);
        world.ask(name, RolloutAction::Restart { token: "1".into() }, 10);
        assert!(
            world.fleet().starts_with(&format!("{name} Candidate")),
            "{reason:?}: {}",
            world.fleet()
        );
    }
}

#[test]
fn going_back_to_a_revision_that_was_current_is_not_undone_by_failing_runs() {
    let mut world = World::new(json!({"replicas": 8}));
    world.deploy("b:1", 60);
    for _ in 0..60 {
        world.candidate_results.outcomes.failed += 50;
        world.deploy("a:1", 1);
    }
    assert_eq!(world.fleet(), "a:1 Current 8, b:1 Drained 0");
    assert!(world.status.is(Ready));
}

#[test]
fn a_small_sample_or_a_share_at_the_limit_fails_nothing() {
    for outcomes in [
        EndedRuns {
            completed: 0,
            failed: 19,
        },
        EndedRuns {
            completed: 80,
            failed: 20,
        },
    ] {
        let mut world = stepped();
        world.deploy("b:2", 10);
        world.candidate_results.outcomes = outcomes;
        world.run(100);
        assert_eq!(world.reason(Ready), ConditionReason::AwaitingPromotion);
    }
}

#[test]
fn a_failed_revision_finishes_its_pinned_runs_until_another_serves_them() {
    let mut world = stepped();
    world.deploy("b:2", 10);
    world.backlog(2, 3);
    world.ask("b:2", RolloutAction::Abort, 100);
    assert_eq!(
        (world.fleet().as_str(), &world.row("b:2").claims),
        ("b:2 Failed 1, a:1 Current 10", &Some(vec![2]))
    );
    world.deploy("c:2", 10);
    assert_eq!(
        (world.fleet().as_str(), &world.row("b:2").claims),
        (
            "c:2 Candidate 1, b:2 Failed 0, a:1 Current 9",
            &Some(vec![])
        )
    );
}

#[test]
fn the_deadline_stands_still_while_the_database_is_unreachable() {
    let mut world = World::new(json!({}));
    world.deploy("bad:2", 400);
    world.link = Link::Down;
    world.run(2000);
    world.link = Link::Up;
    world.run(190);
    assert_eq!(world.reason(Ready), ConditionReason::Starting);
    world.run(20);
    assert_eq!(
        world.reason(Stalled),
        ConditionReason::ProgressDeadlineExceeded
    );
}

#[test]
fn a_first_revision_is_never_abandoned() {
    let mut world = World::new(json!({"replicas": 2}));
    world.revisions.clear();
    world.deploy("bad:1", 700);
    world.ask("bad:1", RolloutAction::Abort, 1);
    assert_eq!(
        (world.fleet().as_str(), world.reason(Stalled)),
        (
            "bad:1 Candidate 2",
            ConditionReason::ProgressDeadlineExceeded
        )
    );
}

#[test]
fn a_superseded_candidate_stands_in_until_the_current_revision_has_grown_back() {
    let mut world = stepped();
    world.deploy("b:1", 200);
    for _ in 0..10 {
        world.deploy("a:1", 1);
        assert!(
            world.revisions.iter().map(Revision::ready).sum::<u32>() >= 10,
            "{}",
            world.fleet()
        );
    }
    assert_eq!(world.fleet(), "a:1 Current 10, b:1 Drained 0");
}

#[test]
fn the_gate_run_of_a_superseded_candidate_is_cancelled_and_what_it_leaves_becomes_ordinary_work() {
    let mut world = World::new(json!({"rollout": {"gate": {"workflow": "w"}}}));
    world.candidate_results.gate = None;
    world.deploy("b:2", 10);
    let run = OpenGateRun {
        id: Uuid::max(),
        key: world.plan().start_gate.unwrap().key,
    };
    world.row("b:2").gate_runs.push(run);
    world.row("b:2").has_gate_work = true;
    let plan = world.plan();
    assert!(plan.cancel_runs.is_empty() && plan.gate_queues_to_empty.is_empty());
    world.wanted = "a:1".into();
    let plan = world.plan();
    assert_eq!(plan.cancel_runs, [Uuid::max()]);
    assert_eq!(plan.gate_queues_to_empty, [world.row("b:2").id]);
}

#[test]
fn routes_respect_pins_and_owners_and_close_behind_a_dropped_workflow() {
    let mut world = World::new(json!({}));
    world.deploy("b:2", 60);
    (world.workflow().pinned, world.workflow().routing.route) = (true, Some(1));
    world.run(5);
    assert_eq!(
        (world.fleet().as_str(), world.routes()),
        ("b:2 Current 1, a:1 Draining 1", (1, None))
    );
    world.deploy("c:3", 10);
    assert_eq!(world.routes(), (3, None), "a promotion ends the pin");

    world.deploy("d:", 60);
    assert!(world.workflow().routing.closed);
    assert!(
        world.fleet().starts_with("d: Current 1, c:3 Drained 0"),
        "{}",
        world.fleet()
    );

    world.workflow().owner = Some("shop/other".into());
    world.deploy("e:4", 10);
    assert_eq!((world.routes(), world.status.is(Ready)), ((3, None), true));
}

#[test]
fn runs_that_nothing_could_execute_are_reported() {
    let mut world = World::new(json!({}));
    world.define(9);
    world.backlog(9, 4);
    world.run(1);
    assert_eq!(
        (
            world.reason(VersionsServed),
            world.status.unserved[0].open_runs
        ),
        (ConditionReason::UnservedRuns, 4)
    );
    world.tables.definitions.get_mut(&9).unwrap().has_live_host = true;
    world.deploy("b:2", 60);
    assert!(world.status.is(VersionsServed));

    world.revision("a:1").secrets =
        Err(ConditionReason::SecretMissing.because("Secret db does not exist"));
    world.run(1);
    assert_eq!(
        (world.reason(VersionsServed), world.status.is(Ready)),
        (ConditionReason::RevisionCannotStart, true)
    );
}

#[test]
fn a_current_revision_whose_record_is_deleted_stays_routed_and_repeats_no_step() {
    let mut world = stepped();
    world.deploy("b:2", 5);
    world.ask("b:2", RolloutAction::Promote { step: None }, 90);
    world.revisions.retain(|revision| revision.name != "b:2");
    assert!(!world.plan().remove_strays, "its Deployment would go");
    for _ in 0..90 {
        world.run(1);
        assert_eq!(world.routes(), (2, None));
    }
    assert_eq!(world.fleet(), "b:2 Current 10, a:1 Drained 0");
}

#[test]
fn a_count_that_moves_is_no_reason_to_write_the_status_at_once() {
    let mut world = World::new(json!({}));
    world.load(1).open_runs = 41;
    world.deploy("b:2", 90);
    let mut with_runs = |runs| {
        world.load(1).open_runs = runs;
        world.pass().status
    };
    let [before, fewer, none] = [41, 40, 0].map(&mut with_runs);
    assert!(before != fewer && without_counters(&before) == without_counters(&fewer));
    assert_ne!(without_counters(&before), without_counters(&none));
}

#[test]
fn a_paused_pool_starts_no_rollout_but_still_scales() {
    let mut world = World::new(json!({}));
    world.deploy("b:2", 60);
    world.spec.paused = true;
    world.spec.replicas = 3;
    for name in ["c:3", "a:1"] {
        world.deploy(name, 60);
        assert_eq!(world.fleet(), "b:2 Current 3, a:1 Drained 0");
        assert_eq!(world.reason(Ready), ConditionReason::Paused);
    }
    world.deploy("b:2", 1);
    assert!(world.status.is(Ready));

    world.spec.paused = false;
    world.deploy("c:3", 20);
    assert_eq!(world.routes(), (3, None));
}

#[test]
fn a_paused_rollout_keeps_its_pods_and_its_clock_and_is_still_rolled_back() {
    let mut world = World::new(json!({"replicas": 10, "rollout": {"maxSurge": 1}}));
    world.deploy("b:2", 10);
    world.spec.paused = true;
    let pods = world.revision("b:2").replicas();
    world.run(2000);
    assert_eq!(
        world.fleet(),
        format!("b:2 Candidate {pods}, a:1 Current {}", 10 - pods)
    );

    let mut world = stepped();
    world.deploy("b:2", 30);
    world.spec.paused = true;
    world.run(2000);
    world.spec.paused = false;
    world.run(5);
    assert_eq!(world.routes(), (1, Some((2, 10))));

    world.spec.paused = true;
    world.candidate_results.outcomes.failed = 50;
    world.run(5);
    assert_eq!(world.reason(Stalled), ConditionReason::FailureRateExceeded);
}
