//! What holds after any sequence of edits, failures and stale reads.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::judging::{ended, results};
use super::world::{Link, POOL, World};
use crate::model::fleet::{EndedRuns, GateState};
use crate::operator::crd::{ConditionReason, ConditionType, Phase, RolloutAction};
use crate::operator::plan::{Pod, ScalingHistory};

const REVISIONS: &[&str] = &["a:1", "b:1", "c:2", "d:2", "e:2,3", "f:3", "g:", "bad:4"];

#[derive(Clone, Debug)]
enum Incident {
    Wait(u32),
    Deploy(&'static str),
    Scale(u32),
    Pause(bool),
    Ask(RolloutAction),
    Runs {
        version: i32,
        count: u64,
    },
    Database(Link),
    Gate(bool),
    RunsFail,
    /// A stage that never used to fail has had so many failures, and so many successes on the
    /// revision before since then.
    StageFails {
        failures: u64,
        alongside: u64,
    },
    LockOutWorkers(bool),
    KillPods(usize),
    DeleteDeployment(usize),
    /// A pass that sees the pods and the counts of a second ago, while runs arrive.
    StalePass {
        version: i32,
    },
    /// The operator dies after so many parts of a plan.
    Crash {
        parts: usize,
    },
}

fn events() -> impl Strategy<Value = Vec<Incident>> {
    let actions = prop_oneof![
        Just(RolloutAction::Abort),
        Just(RolloutAction::Promote { step: None }),
        any::<u8>().prop_map(|token| RolloutAction::Restart {
            token: token.to_string()
        })
    ];
    let event = prop_oneof![
        5 => (1..12u32).prop_map(Incident::Wait),
        4 => select(REVISIONS).prop_map(Incident::Deploy),
        1 => (1..6u32).prop_map(Incident::Scale),
        1 => any::<bool>().prop_map(Incident::Pause),
        2 => actions.prop_map(Incident::Ask),
        4 => (1..4, select(&[0, 0, 1, 35][..])).prop_map(|(version, count)| Incident::Runs { version, count }),
        2 => select(&[Link::Up, Link::Up, Link::Up, Link::Down, Link::Elsewhere][..]).prop_map(Incident::Database),
        1 => any::<bool>().prop_map(Incident::Gate),
        1 => Just(Incident::RunsFail),
        2 => (select(&[0, 10, 30][..]), select(&[0, 30][..])).prop_map(|(failures, alongside)| Incident::StageFails { failures, alongside }),
        1 => any::<bool>().prop_map(Incident::LockOutWorkers),
        1 => (0..4usize).prop_map(Incident::KillPods),
        1 => (0..4usize).prop_map(Incident::DeleteDeployment),
        2 => (1..4).prop_map(|version| Incident::StalePass { version }),
        2 => (1..4usize).prop_map(|parts| Incident::Crash { parts }),
    ];
    proptest::collection::vec(event, 1..50)
}

fn specs() -> impl Strategy<Value = Value> {
    let budgets = select(&[(1, 0), (0, 1), (2, 2)][..]);
    (any::<[bool; 4]>(), budgets).prop_map(|(switches, (surge, unavailable))| {
        let [scales, gates, steps, forgets] = switches;
        let autoscaling = json!({"minReplicas": 0, "maxReplicas": 4, "scaleDownDelay": "4s"});
        let keep_for = if forgets { "0" } else { "20s" };
        json!({
            "replicas": 3,
            "autoscaling": scales.then_some(autoscaling),
            "rollout": {
                "maxSurge": surge,
                "maxUnavailable": unavailable,
                "progressDeadline": "10s",
                "gate": gates.then(|| json!({"workflow": "w"})),
                "steps": if steps { json!([{"percent": 30, "pause": "3s"}]) } else { json!([]) },
            },
            "oldRevisions": {"scaleDownDelay": "2s", "keepFor": keep_for, "historyLimit": 1},
        })
    })
}

/// Sets a version's open runs, unless the database would refuse new ones.
fn set_runs(world: &mut World, version: i32, count: u64) {
    if world.tables.definitions.contains_key(&version) && !world.retired.contains(&version) {
        world.backlog(version, count);
    }
}

fn happen(world: &mut World, event: Incident) {
    match event {
        Incident::Wait(seconds) => (1..seconds).for_each(|_| checked_second(world)),
        Incident::Deploy(name) => world.wanted = name.into(),
        Incident::Scale(replicas) => world.spec.replicas = replicas,
        Incident::Pause(paused) => world.spec.paused = paused,
        Incident::Ask(action) => world.ask(&world.wanted.clone(), action, 0),
        Incident::Runs { version, count } => set_runs(world, version, count),
        Incident::Database(link) => world.link = link,
        Incident::Gate(true) => world.candidate_results.gate = Some(GateState::Completed),
        Incident::Gate(false) => {
            world.candidate_results.gate = Some(GateState::Failed {
                run: Default::default(),
                code: "X".into(),
            })
        }
        Incident::RunsFail => {
            world.candidate_results.outcomes = EndedRuns {
                failed: world.candidate_results.outcomes.failed + 50,
                completed: 0,
            }
        }
        Incident::StageFails {
            failures,
            alongside,
        } => {
            world.stage_results = results(ended(0, failures), ended(500, 0));
            world.stage_results.stages[0].judged_alongside = ended(0, failures);
            world.stage_results.stages[0].previous_alongside = ended(alongside, 0);
        }
        Incident::LockOutWorkers(are_locked_out) => world.workers_locked_out = are_locked_out,
        Incident::KillPods(index) => world
            .revisions
            .iter_mut()
            .skip(index)
            .take(1)
            .for_each(|revision| revision.pods.clear()),
        Incident::DeleteDeployment(index) => world
            .revisions
            .iter_mut()
            .skip(index)
            .take(1)
            .for_each(|revision| revision.deployment = None),
        Incident::StalePass { version } => {
            let (tables, revisions) = (world.tables.clone(), world.revisions.clone());
            world.pass_a_second();
            set_runs(world, version, 1);
            let pass = world.pass_from(&tables, &revisions);
            world.apply(pass, usize::MAX);
        }
        Incident::Crash { parts } => {
            let pass = world.pass();
            world.apply(pass, parts);
            world.scaling_history = ScalingHistory::default();
        }
    }
    checked_second(world);
}

fn checked_second(world: &mut World) {
    let before: Vec<_> = world
        .revisions
        .iter()
        .map(|revision| (revision.name.clone(), revision.replicas()))
        .collect();
    let pass = world.pass();
    world.apply(pass, usize::MAX);
    if world.status.is(ConditionType::Ready) {
        check_new_run_would_be_executed(world);
    }
    world.pass_a_second();
    if world.link != Link::Up {
        for (name, replicas) in before {
            assert!(
                world.revision(&name).replicas() >= replicas,
                "{name} shrank without a count"
            );
        }
    }
    for (id, _) in world
        .tables
        .definitions
        .iter()
        .filter(|(_, definition)| definition.load.open_runs > 0)
    {
        let serves = |name: &str| {
            world
                .tables
                .revision(POOL, name)
                .is_some_and(|row| row.registration.serves.contains(id))
        };
        assert!(
            world
                .revisions
                .iter()
                .any(|revision| serves(&revision.name)),
            "version {id} lost its template: {}",
            world.fleet()
        );
    }
}

fn check_new_run_would_be_executed(world: &World) {
    let current = world.status.current_revision.as_ref().unwrap();
    assert_eq!(*current, world.wanted);
    let row = world.tables.revision(POOL, current).unwrap();
    for offer in &row.registration.offers {
        assert!(world.tables.workflow_of(*offer).routes_to(*offer));
    }
    let is_idle = world.reason(ConditionType::Ready) == ConditionReason::Idle;
    let would_wake = is_idle && world.spec.autoscaling.is_some();
    for offer in &row.registration.offers {
        let routing = &world.tables.workflow_of(*offer).routing;
        for version in routing.route.into_iter().chain(routing.ramp_route) {
            let is_taken =
                has_worker_for(world, version) || would_wake && can_claim(world, current, version);
            assert!(is_taken, "version {version}: {}", world.fleet());
        }
    }
}

/// Whether a ready pod may claim a version's jobs, and reaches the database as far as can be known.
fn has_worker_for(world: &World, version: i32) -> bool {
    let is_at_work = |pod: &Pod| {
        let host = world.workers.as_ref().and_then(|all| all.get(&pod.uid));
        let is_new = (world.now - pod.readiness_changed_at).num_seconds() < 10;
        let is_live = host.map_or(!world.workers_locked_out, |host| host.live);
        pod.ready && (is_live || is_new) && host.is_none_or(|it| it.draining_since.is_none())
    };
    world.revisions.iter().any(|revision| {
        can_claim(world, &revision.name, version) && revision.pods.iter().any(is_at_work)
    })
}

fn can_claim(world: &World, revision: &str, version: i32) -> bool {
    world.tables.revision(POOL, revision).is_some_and(|row| {
        row.registration.serves.contains(&version)
            && row.claims.as_ref().is_none_or(|it| it.contains(&version))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn open_runs_always_keep_a_revision_and_the_plan_settles(spec in specs(), events in events()) {
        // Half of the histories have workers of release 0.1.
        let workers_drain = events.len() % 2 == 0;
        check_history(spec, events, workers_drain);
    }
}

fn check_history(spec: Value, events: Vec<Incident>, workers_drain: bool) {
    let mut world = World::new(spec);
    world.workers = workers_drain.then(Default::default);
    for event in events {
        happen(&mut world, event);
    }

    world.link = Link::Up;
    world.spec.paused = false;
    world.workers_locked_out = false;
    world.stage_results = Default::default();
    world.run(80);
    let writes = world.writes;
    world.run(10);
    assert_eq!(
        world.writes,
        writes,
        "it has not settled: {}",
        world.fleet()
    );
    assert!(
        world.status.is(ConditionType::Ready) != world.status.is(ConditionType::Stalled),
        "{:?}",
        world.status
    );

    for (id, _) in world
        .tables
        .definitions
        .iter()
        .filter(|(_, definition)| definition.load.due > 0)
    {
        let takers = world
            .revisions
            .iter()
            .filter(|revision| revision.ready() > 0 && can_claim(&world, &revision.name, *id));
        assert_eq!(takers.count(), 1, "version {}: {}", id, world.fleet());
    }
    for old in world
        .status
        .revisions
        .iter()
        .filter(|revision| revision.phase != Phase::Current)
    {
        assert!(
            old.replicas == 0 || !old.held_by.is_empty(),
            "needless pods: {}",
            world.fleet()
        );
    }
}
