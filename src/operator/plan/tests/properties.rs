//! What holds after any sequence of edits, failures and stale reads.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::world::{Link, POOL, World};
use crate::operator::crd::{Action, ConditionType, Phase};
use crate::operator::plan::Memory;
use crate::store::fleet::{GateState, Outcomes};

const REVISIONS: &[&str] = &["a:1", "b:1", "c:2", "d:2", "e:2,3", "f:3", "g:", "bad:4"];

#[derive(Clone, Debug)]
enum Event {
    Wait(u32),
    Deploy(&'static str),
    Scale(u32),
    Ask(Action),
    Runs {
        version: i32,
        count: u64,
    },
    Database(Link),
    Gate(bool),
    RunsFail,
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

fn events() -> impl Strategy<Value = Vec<Event>> {
    let actions = prop_oneof![
        Just(Action::Abort),
        Just(Action::Promote { step: None }),
        any::<u8>().prop_map(|token| Action::Restart {
            token: token.to_string()
        })
    ];
    let event = prop_oneof![
        5 => (1..12u32).prop_map(Event::Wait),
        4 => select(REVISIONS).prop_map(Event::Deploy),
        1 => (1..6u32).prop_map(Event::Scale),
        2 => actions.prop_map(Event::Ask),
        4 => (1..4, select(&[0, 0, 1, 35][..])).prop_map(|(version, count)| Event::Runs { version, count }),
        2 => select(&[Link::Up, Link::Up, Link::Up, Link::Down, Link::Elsewhere][..]).prop_map(Event::Database),
        1 => any::<bool>().prop_map(Event::Gate),
        1 => Just(Event::RunsFail),
        1 => (0..4usize).prop_map(Event::KillPods),
        1 => (0..4usize).prop_map(Event::DeleteDeployment),
        2 => (1..4).prop_map(|version| Event::StalePass { version }),
        2 => (1..4usize).prop_map(|parts| Event::Crash { parts }),
    ];
    proptest::collection::vec(event, 1..50)
}

fn specs() -> impl Strategy<Value = Value> {
    let budgets = select(&[(1, 0), (0, 1), (2, 2)][..]);
    (any::<[bool; 4]>(), budgets).prop_map(|([scales, gates, steps, forgets], (surge, unavailable))| {
        json!({
            "replicas": 3,
            "autoscaling": scales.then(|| json!({"minReplicas": 0, "maxReplicas": 4, "scaleDownDelay": "4s"})),
            "rollout": {
                "maxSurge": surge,
                "maxUnavailable": unavailable,
                "progressDeadline": "10s",
                "gate": gates.then(|| json!({"workflow": "w"})),
                "steps": if steps { json!([{"percent": 30, "pause": "3s"}]) } else { json!([]) },
            },
            "oldRevisions": {"scaleDownDelay": "2s", "keepFor": if forgets { "0" } else { "20s" }, "historyLimit": 1},
        })
    })
}

/// Sets a version's open runs, unless the database would refuse new ones.
fn set_runs(world: &mut World, version: i32, count: u64) {
    if world.tables.definitions.contains_key(&version) && !world.retired.contains(&version) {
        world.backlog(version, count);
    }
}

fn happen(world: &mut World, event: Event) {
    match event {
        Event::Wait(seconds) => (1..seconds).for_each(|_| checked_second(world)),
        Event::Deploy(name) => world.wanted = name.into(),
        Event::Scale(replicas) => world.spec.replicas = replicas,
        Event::Ask(action) => world.ask(&world.wanted.clone(), action, 0),
        Event::Runs { version, count } => set_runs(world, version, count),
        Event::Database(link) => world.link = link,
        Event::Gate(true) => world.trial.gate = Some(GateState::Completed),
        Event::Gate(false) => {
            world.trial.gate = Some(GateState::Failed {
                run: Default::default(),
                code: "X".into(),
            })
        }
        Event::RunsFail => {
            world.trial.outcomes = Outcomes {
                failed: world.trial.outcomes.failed + 50,
                completed: 0,
            }
        }
        Event::KillPods(index) => world
            .revisions
            .iter_mut()
            .skip(index)
            .take(1)
            .for_each(|revision| revision.pods.clear()),
        Event::DeleteDeployment(index) => world
            .revisions
            .iter_mut()
            .skip(index)
            .take(1)
            .for_each(|revision| revision.deployment = None),
        Event::StalePass { version } => {
            let (tables, revisions) = (world.tables.clone(), world.revisions.clone());
            world.pass_a_second();
            set_runs(world, version, 1);
            let plan = world.plan_from(&tables, &revisions);
            world.apply(plan, usize::MAX);
        }
        Event::Crash { parts } => {
            let plan = world.plan();
            world.apply(plan, parts);
            world.memory = Memory::default();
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
    world.run(1);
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
                .is_some_and(|row| row.serves.contains(id))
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

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn open_runs_always_keep_a_revision_and_the_plan_settles(spec in specs(), events in events()) {
        let mut world = World::new(spec);
        for event in events {
            happen(&mut world, event);
        }

        world.link = Link::Up;
        world.run(80);
        let writes = world.writes;
        world.run(10);
        prop_assert_eq!(world.writes, writes, "it has not settled: {}", world.fleet());
        prop_assert!(world.status.is(ConditionType::Ready) != world.status.is(ConditionType::Stalled), "{:?}", world.status);

        let can_claim = |name: &str, id: &i32| {
            let row = world.tables.revision(POOL, name);
            row.is_some_and(|row| row.serves.contains(id) && row.claims.as_ref().is_none_or(|claims| claims.contains(id)))
        };
        for (id, _) in world.tables.definitions.iter().filter(|(_, definition)| definition.load.due > 0) {
            let takers = world.revisions.iter().filter(|revision| revision.ready() > 0 && can_claim(&revision.name, id));
            prop_assert_eq!(takers.count(), 1, "version {}: {}", id, world.fleet());
        }
        for old in world.status.revisions.iter().filter(|revision| revision.phase != Phase::Current) {
            prop_assert!(old.replicas == 0 || !old.held_by.is_empty(), "needless pods: {}", world.fleet());
        }
    }
}
