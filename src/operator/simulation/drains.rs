//! Pods that finish their stages before they go.

use serde_json::{Value, json};

use super::world::{Link, World};
use crate::operator::crd::ConditionType::Ready;
use crate::operator::crd::{ConditionReason, RolloutAction};

/// A pool each of whose pods runs a long stage. Returns their names too.
fn busy_pool(fields: Value) -> (World, Vec<String>) {
    let mut world = World::new(fields);
    world.workers = Some(Default::default());
    world.run(1);
    let pods = pods_of(&mut world, "a:1");
    for pod in &pods {
        set_jobs(&mut world, pod, 1);
    }
    (world, pods)
}

fn pods_of(world: &mut World, revision: &str) -> Vec<String> {
    let mut names: Vec<_> = world
        .revision(revision)
        .pods
        .iter()
        .map(|pod| pod.name.clone())
        .collect();
    names.sort();
    names
}

fn set_jobs(world: &mut World, pod: &str, jobs: u32) {
    world
        .workers
        .as_mut()
        .unwrap()
        .get_mut(pod)
        .unwrap()
        .running = jobs;
}

fn is_draining(world: &World, pod: &str) -> bool {
    world.workers.as_ref().unwrap()[pod]
        .draining_since
        .is_some()
}

#[test]
fn deploys_go_on_and_the_pool_is_ready_while_an_old_pod_finishes_its_stage() {
    let (mut world, pods) = busy_pool(json!({"replicas": 3}));
    for name in ["b:1", "c:1"] {
        world.deploy(name, 40);
        assert!(world.status.is(Ready));
        assert_eq!(pods_of(&mut world, "a:1"), pods);
    }
    assert_eq!(
        world.fleet(),
        "c:1 Current 3, b:1 Drained 0, a:1 Draining 0"
    );
    assert_eq!(world.status.revisions[2].finishing_replicas, 3);
    assert_eq!(
        world.revision("a:1").state.launch.pinned_image,
        None,
        "a pin would replace them"
    );

    set_jobs(&mut world, &pods[0], 0);
    set_jobs(&mut world, &pods[2], 0);
    world.link = Link::Down;
    world.run(10);
    assert_eq!(pods_of(&mut world, "a:1"), pods);
    world.link = Link::Up;
    world.run(2);
    assert_eq!(pods_of(&mut world, "a:1"), pods[1..2]);
    world.run(3400);
    assert_eq!(pods_of(&mut world, "a:1"), pods[1..2]);
    world.run(200);
    assert_eq!(world.fleet(), "c:1 Current 3, b:1 Drained 0, a:1 Drained 0");
}

#[test]
fn a_scale_in_waits_for_busy_pods_and_a_scale_out_takes_them_back() {
    let (mut world, pods) = busy_pool(json!({"replicas": 4}));
    let draining = |world: &World| pods.iter().filter(|pod| is_draining(world, pod)).count();
    for (replicas, expected) in [(1, 3), (3, 1), (0, 4), (4, 0)] {
        world.spec.replicas = replicas;
        world.run(60);
        assert_eq!(pods_of(&mut world, "a:1"), pods);
        assert_eq!(draining(&world), expected);
    }
}

#[test]
fn autoscaling_down_to_one_pod_lets_each_of_four_finish_its_stage() {
    let autoscaling = json!({"maxReplicas": 4, "scaleDownDelay": "10s"});
    let mut world = World::new(json!({"autoscaling": autoscaling}));
    world.workers = Some(Default::default());
    world.backlog(1, 40);
    world.run(5);
    let pods = pods_of(&mut world, "a:1");
    for pod in &pods {
        set_jobs(&mut world, pod, 1);
    }
    world.backlog(1, 0);
    world.load(1).running = 4;
    world.run(300);
    assert_eq!(world.fleet(), "a:1 Current 1");
    assert_eq!((pods.len(), &pods_of(&mut world, "a:1")), (4, &pods));

    for pod in &pods {
        set_jobs(&mut world, pod, 0);
    }
    world.run(3);
    assert_eq!(pods_of(&mut world, "a:1").len(), 1);
}

#[test]
fn a_rollback_does_not_wait() {
    let (mut world, _) = busy_pool(json!({"rollout": {"steps": [{"percent": 50}]}}));
    world.deploy("b:1", 10);
    let pod = pods_of(&mut world, "b:1").remove(0);
    set_jobs(&mut world, &pod, 1);
    world.ask("b:1", RolloutAction::Abort, 2);
    assert!(pods_of(&mut world, "b:1").is_empty());
}

#[test]
fn a_pod_whose_worker_does_not_show_yet_is_not_taken_for_idle() {
    let (mut world, _) = busy_pool(json!({}));
    world.spec.replicas = 2;
    world.run(2);
    let newest = pods_of(&mut world, "a:1").pop().unwrap();
    world
        .workers
        .as_mut()
        .unwrap()
        .get_mut(&newest)
        .unwrap()
        .pod_uid = None;
    world.spec.replicas = 1;
    assert_eq!(world.plan().revisions[0].replicas, Some(2));

    // Nor is it before Kubernetes has marked it ready.
    let pods = &mut world.revision("a:1").pods;
    pods.iter_mut()
        .find(|pod| pod.name == newest)
        .unwrap()
        .ready = false;
    assert_eq!(world.plan().revisions[0].replicas, Some(2));
}

#[test]
fn a_restart_replaces_pods_within_the_budget_and_lets_busy_ones_finish() {
    let ask: fn(&mut World) =
        |world| world.ask("a:1", RolloutAction::Restart { token: "1".into() }, 0);
    let rotate: fn(&mut World) = |world| world.revision("a:1").secrets = Ok("rotated".into());
    for (restart, surge, unavailable) in [(ask, 1, 0), (rotate, 1, 0), (ask, 0, 1), (ask, 2, 2)] {
        let rollout = json!({"maxSurge": surge, "maxUnavailable": unavailable});
        let (mut world, old) = busy_pool(json!({"replicas": 4, "rollout": rollout}));
        set_jobs(&mut world, &old[0], 0);
        let launch = world.revision("a:1").state.launch.clone();
        restart(&mut world);
        for _ in 0..40 {
            world.run(1);
            let pods = world.revision("a:1").pods.clone();
            let is_done = |name: &str| old.iter().any(|it| it == name) && is_draining(&world, name);
            let working: Vec<_> = pods.iter().filter(|pod| !is_done(&pod.name)).collect();
            assert!(working.len() <= 4 + surge);
            assert!(working.iter().filter(|pod| pod.ready).count() >= 4 - unavailable);
        }
        let pods = pods_of(&mut world, "a:1");
        let is_left: Vec<_> = old.iter().map(|pod| pods.contains(pod)).collect();
        assert_eq!((pods.len(), is_left), (7, vec![false, true, true, true]));
        assert_eq!(world.reason(Ready), ConditionReason::Available);
        assert_eq!(world.status.revisions[0].finishing_replicas, 3);
        assert_eq!(world.revision("a:1").state.launch, launch);

        for pod in &old {
            set_jobs(&mut world, pod, 0);
        }
        world.run(3);
        let pods = pods_of(&mut world, "a:1");
        assert!(pods.len() == 4 && old.iter().all(|pod| !pods.contains(pod)));
    }
}
