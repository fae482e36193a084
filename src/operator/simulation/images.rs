//! Tags that move, and digests that a node cannot use.

use std::collections::BTreeMap;

use serde_json::json;

use super::world::World;
use crate::model::fleet::Registration;
use crate::operator::crd::ConditionReason;
use crate::operator::crd::ConditionType::{Ready, VersionsServed};

const DIGEST: &str = "billing@sha256:1";

fn only(version: i32) -> Registration {
    Registration {
        serves: [version].into(),
        offers: [version].into(),
    }
}

/// Has the newest pod's worker register another version than its revision's.
fn move_tag(world: &mut World, revision: &str, version: i32) {
    world.define(version);
    let pod = world.revision(revision).pods.last().unwrap().uid.clone();
    let host = world.workers.as_mut().unwrap().get_mut(&pod).unwrap();
    host.own_registration = Some(only(version));
}

#[test]
fn a_pod_with_other_versions_moves_no_route_and_is_not_counted() {
    for (replicas, unserved) in [(2, 0), (1, 4)] {
        let mut world = World::new(json!({"replicas": replicas}));
        world.workers = Some(Default::default());
        world.run(1);
        world.backlog(1, 4);
        move_tag(&mut world, "a:1", 2);
        world.run(5);
        assert_eq!(world.routes(), (1, None));
        assert_eq!(world.status.ready_replicas, replicas - 1);
        assert_eq!(world.status.unserved_runs, unserved);
        assert!(!world.status.is(Ready) && !world.status.is(VersionsServed));
    }
}

#[test]
fn a_row_that_an_old_worker_overwrites_is_put_back_before_a_route_follows_it() {
    let mut world = World::new(json!({}));
    world.define(2);
    world.row("a:1").registration = only(2);
    world.run(1);
    assert_eq!(world.routes(), (1, None));
    assert_eq!(world.row("a:1").registration, only(1));
}

#[test]
fn a_revision_that_has_not_been_tried_serves_what_its_latest_pod_has() {
    let mut world = World::new(json!({}));
    world.workers = Some(Default::default());
    world.deploy("b:2", 3);
    move_tag(&mut world, "b:2", 3);
    world.run(20);
    assert_eq!(world.routes(), (3, None));
    assert_eq!(world.reason(Ready), ConditionReason::Available);
}

#[test]
fn a_new_pod_with_another_image_gets_the_digest_and_the_tag_again_if_that_is_unusable() {
    let mut world = World::new(json!({}));
    world.run(20);
    world.spec.replicas = 2;
    world.run(1);
    for pod in &mut world.revision("a:1").pods {
        pod.resolved_image = Some("billing@sha256:2".into());
    }
    let new = world.revision("a:1").pods[1].name.clone();
    let gets = |image: &str| BTreeMap::from([(new.clone(), image.to_owned())]);
    assert_eq!(world.plan().revisions[0].images, gets(DIGEST));

    world.revision("a:1").pods[1].unusable_image = Some(DIGEST.into());
    assert_eq!(world.plan().revisions[0].images, gets("billing:1"));
}

#[test]
fn a_pin_that_cannot_be_used_gives_way_to_the_tag_for_good() {
    let mut world = World::new(json!({"autoscaling": {"minReplicas": 0, "maxReplicas": 1}}));
    world.run(320);
    world.backlog(1, 1);
    world.run(1);
    let woken = world.revision("a:1");
    assert_eq!(woken.state.launch.pinned_image.as_deref(), Some(DIGEST));
    woken.pods[0].unusable_image = Some(DIGEST.into());
    world.run(1);
    assert_eq!(world.revision("a:1").state.launch.pinned_image, None);

    world.revision("a:1").pods[0].unusable_image = None;
    world.backlog(1, 0);
    world.run(320);
    assert_eq!(world.fleet(), "a:1 Current 0");
    assert_eq!(world.revision("a:1").state.launch.pinned_image, None);
}
