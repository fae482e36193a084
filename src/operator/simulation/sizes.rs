//! Autoscaling, parking and healing.

use chrono::TimeDelta;
use serde_json::json;
use uuid::Uuid;

use super::world::{Link, World};
use crate::model::fleet::{HostRow, Load};
use crate::operator::crd::ConditionType::{Ready, Stalled};
use crate::operator::crd::{ConditionReason, Health};
use crate::operator::plan::{ContainerExit, ScalingHistory};
use crate::operator::status::transitions;

fn sleepy() -> World {
    World::new(json!({"autoscaling": {"minReplicas": 0, "maxReplicas": 5, "scaleDownDelay": "1m"}}))
}

#[test]
fn pods_follow_the_load_up_at_once_and_down_after_the_delay() {
    let mut world = sleepy();
    world.run(70);
    assert_eq!(
        (world.fleet().as_str(), world.reason(Ready)),
        ("a:1 Current 0", ConditionReason::Idle)
    );
    for (jobs, seconds, pods) in [
        (11, 1, 2),
        (900, 1, 5),
        (0, 30, 5),
        (25, 1, 5),
        (0, 29, 5),
        (0, 2, 3),
        (0, 57, 3),
        (0, 5, 0),
    ] {
        world.backlog(1, jobs);
        world.run(seconds);
        assert_eq!(
            world.fleet(),
            format!("a:1 Current {pods}"),
            "{jobs} jobs for {seconds} s"
        );
    }
}

#[test]
fn a_new_operator_waits_a_whole_delay_before_it_scales_down() {
    let mut world = sleepy();
    world.backlog(1, 40);
    world.run(5);
    world.backlog(1, 0);
    world.scaling_history = ScalingHistory::default();
    world.run(59);
    assert_eq!(world.fleet(), "a:1 Current 4");
}

#[test]
fn an_idle_pool_wakes_for_any_kind_of_work() {
    type Work = fn(&mut World);
    let works: [(Work, u32); 8] = [
        (|world| world.load(1).due = 1, 1),
        (|world| world.load(1).running = 1, 1),
        (|world| world.load(1).admissible = true, 1),
        (|world| world.load(1).next_timer_in = Some(29.0), 1),
        (|world| world.workflow().events.deliverable = true, 1),
        (|world| world.retention_due = true, 1),
        (|world| world.load(1).next_timer_in = Some(31.0), 0),
        (|world| world.workflow().events.dead_letters = 1, 0),
    ];
    for (index, (work, pods)) in works.into_iter().enumerate() {
        let mut world = sleepy();
        world.run(70);
        work(&mut world);
        world.run(1);
        assert_eq!(world.fleet(), format!("a:1 Current {pods}"), "case {index}");
    }
}

#[test]
fn an_idle_pool_still_rolls_out() {
    let mut world = sleepy();
    world.run(70);
    world.deploy("b:2", 70);
    assert_eq!(
        (world.fleet().as_str(), world.routes()),
        ("b:2 Current 0, a:1 Drained 0", (2, None))
    );
}

#[test]
fn an_old_revision_is_parked_while_its_runs_sleep() {
    let mut world = World::new(json!({"replicas": 3}));
    *world.load(1) = Load {
        open_runs: 1000,
        next_timer_in: Some(3600.0),
        ..Default::default()
    };
    world.deploy("b:2", 60);
    assert_eq!(world.fleet(), "b:2 Current 3, a:1 Parked 0");
    world.load(1).next_timer_in = Some(20.0);
    world.run(1);
    assert_eq!(world.fleet(), "b:2 Current 3, a:1 Draining 1");
}

#[test]
fn an_old_revision_stays_for_the_events_that_only_it_can_deliver() {
    let mut world = World::new(json!({}));
    world.workflow().events.deliverable = true;
    world.deploy("b:", 100);
    assert_eq!(world.fleet(), "b: Current 1, a:1 Draining 1");
}

#[test]
fn busy_pods_cost_more_to_delete() {
    let mut world = World::new(json!({"replicas": 3}));
    let busy = world.revision("a:1").pods[1].name.clone();
    world.row("a:1").hosts.push(HostRow {
        pod_uid: Some(busy.clone()),
        running: 7,
        ..Default::default()
    });
    assert!(world.plan().revisions[0].deletion_costs.is_empty());
    world.spec.replicas = 1;
    let costs = world.plan().revisions.remove(0).deletion_costs;
    assert_eq!(costs[&busy], 7);
    assert_eq!(costs.values().filter(|cost| **cost < 0).count(), 2);
}

#[test]
fn without_its_own_database_nothing_shrinks_or_restarts() {
    for link in [Link::Down, Link::Elsewhere] {
        let mut world = World::new(json!({"replicas": 3, "oldRevisions": {"keepFor": "0"}}));
        world.backlog(1, 1);
        world.deploy("b:2", 60);
        world.link = link;
        world.backlog(1, 0);
        world.spec.replicas = 1;
        world.revision("b:2").secrets = Ok("rotated".into());
        world.revision("a:1").deployment = None;
        world.run(500);
        assert_eq!(world.fleet(), "b:2 Current 3, a:1 Draining 1");
        assert_eq!(world.revision("b:2").state.secrets_of_pods(), Some("s"));
        assert_eq!(
            world.reason(Stalled) == ConditionReason::DatabaseChanged,
            link == Link::Elsewhere
        );

        world.link = Link::Up;
        world.run(60);
        assert_eq!(world.fleet(), "b:2 Current 1");
        assert_eq!(
            world.revision("b:2").state.secrets_of_pods(),
            Some("rotated")
        );
    }
}

#[test]
fn leases_are_released_only_for_a_process_that_surely_ended() {
    // When each process of the pod started, in milliseconds from the second of the exit.
    let cases: [(&[i64], bool, &[u128]); 5] = [
        (&[-5000], false, &[0]),
        (&[-5000, 900], false, &[0]),
        (&[200], false, &[]),
        (&[200, 1500], false, &[0]),
        (&[200], true, &[0]),
    ];
    for (starts, is_final, released) in cases {
        let mut world = World::new(json!({}));
        let at = world.now;
        for (id, start) in starts.iter().enumerate() {
            let (id, started_at) = (
                Uuid::from_u128(id as u128),
                at + TimeDelta::milliseconds(*start),
            );
            world.row("a:1").hosts.push(HostRow {
                id,
                pod_uid: Some("p".into()),
                started_at,
                running: 1,
                ..Default::default()
            });
        }
        world.exits = vec![ContainerExit {
            pod_uid: "other".into(),
            at: Some(at),
            is_final: true,
            ..Default::default()
        }];
        assert!(world.plan().release_hosts.is_empty());
        world.exits.push(ContainerExit {
            pod_uid: "p".into(),
            at: Some(at),
            is_final,
            ..Default::default()
        });
        assert_eq!(
            world
                .plan()
                .release_hosts
                .iter()
                .map(|host| host.id.as_u128())
                .collect::<Vec<_>>(),
            released,
            "{starts:?}"
        );
    }
}

fn two_pods_with_one_dead_host() -> World {
    let mut world = World::new(json!({"replicas": 2}));
    let pod_uid = Some(world.revision("a:1").pods[0].uid.clone());
    world.row("a:1").hosts.push(HostRow {
        pod_uid,
        live: false,
        ..Default::default()
    });
    world
}

#[test]
fn dead_letters_degrade_the_sink_but_leave_the_pool_ready() {
    let mut world = two_pods_with_one_dead_host();
    world.run(1);
    let sink = world.status.event_sink.clone().unwrap();
    assert_eq!(
        (sink.status, sink.healthy_pods, sink.unknown_pods),
        (Health::Healthy, 1, 1)
    );
    assert_eq!(
        world.status.hosts[0].event_sink.as_ref().unwrap().status,
        Health::Unknown,
        "unhealthy pods come first"
    );

    world.workflow().events.dead_letters = 2;
    world.run(1);
    assert_eq!(
        (
            world.status.event_sink.as_ref().unwrap().status,
            world.status.is(Ready)
        ),
        (Health::Degraded, true)
    );
}

#[test]
fn a_pool_is_ready_only_while_some_worker_reaches_the_database() {
    let mut world = two_pods_with_one_dead_host();
    world.run(20);
    assert!(world.status.is(Ready));

    world.workers_locked_out = true;
    world.run(1);
    assert!(!world.status.is(Ready));
    assert_eq!(world.reason(Ready), ConditionReason::WorkersDisconnected);
    world.workers_locked_out = false;
    world.run(1);
    assert!(world.status.is(Ready));
}

#[test]
fn an_old_revision_follows_the_pools_new_secret_unless_its_pods_work() {
    let mut world = World::new(json!({}));
    let secret_of_old = |world: &mut World| {
        let database = world.revision("a:1").state.launch.database.clone();
        database.map(|database| database.secret_key_ref.name)
    };
    world.backlog(1, 1);
    world.spec.database.secret_key_ref.name = "rotated".into();
    world.deploy("b:2", 60);
    assert_eq!(world.fleet(), "b:2 Current 1, a:1 Draining 1");
    assert_eq!(secret_of_old(&mut world), None);

    world.workers_locked_out = true;
    world.run(1);
    assert_eq!(secret_of_old(&mut world).as_deref(), Some("rotated"));

    world.deploy("a:1", 1);
    assert_eq!(secret_of_old(&mut world), None, "the spec names its own");
}

#[test]
fn events_are_folded_only_if_they_say_the_same() {
    let mut world = World::new(json!({"replicas": 3}));
    let before = world.status.clone();
    world.spec.replicas = 1;
    world.run(1);
    let mut other_reason = world.status.clone();
    other_reason.revisions[0].reason = "it serves until the candidate has taken over".into();
    let scaled = |after| transitions(&before, after).remove(0);
    assert_eq!(scaled(&world.status).reason, "Scaled");
    assert_eq!(scaled(&world.status).action, scaled(&world.status).action);
    assert_ne!(scaled(&world.status).action, scaled(&other_reason).action);
}
