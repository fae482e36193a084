//! What becomes of the workflows and the records of a pool that is deleted.

use serde_json::json;

use super::world::{POOL, World};
use crate::model::fleet::{HostRow, RevisionRow};
use crate::operator::crd::ConditionReason;
use crate::operator::crd::ConditionType::{Ready, Stalled};
use crate::operator::plan::PoolPresence;

#[test]
fn a_workflow_is_taken_over_only_from_a_deleted_pool_without_workers() {
    const OTHER: &str = "shop/other";
    let stalled = ConditionReason::OwnedByAnotherPool;
    let available = ConditionReason::Available;
    for (presence, has_worker, owner, route, reason) in [
        (PoolPresence::Deleted, false, POOL, 2, available),
        (PoolPresence::Deleted, true, OTHER, 1, available),
        (PoolPresence::Exists, false, OTHER, 1, available),
        (PoolPresence::Unknown, true, OTHER, 1, available),
        (PoolPresence::Unknown, false, OTHER, 1, stalled),
    ] {
        let mut world = World::new(json!({}));
        world.workflow().owner = Some(OTHER.into());
        world.deploy("b:2", 20);
        let host = HostRow {
            live: has_worker,
            ..Default::default()
        };
        let row = RevisionRow {
            hosts: vec![host],
            ..Default::default()
        };
        world.tables.revisions.insert(OTHER.into(), vec![row]);
        world.other_pools = presence;
        world.run(2);

        let case = format!("{presence:?}, {has_worker}");
        assert_eq!(world.workflow().owner.as_deref(), Some(owner), "{case}");
        assert_eq!(world.routes(), (route, None), "{case}");
        assert_eq!(world.reason(Ready), reason, "{case}");
        assert_eq!(world.status.is(Stalled), reason == stalled, "{case}");
    }
}

#[test]
fn a_pool_that_is_made_again_keeps_old_runs_served_and_makes_only_its_spec_current() {
    for wanted in ["a:1", "c:3", "d:4"] {
        let mut world = World::new(json!({}));
        world.deploy("b:2", 10);
        world.backlog(2, 1);
        world.deploy("c:3", 60);
        world
            .revisions
            .retain(|revision| !revision.state.goes_with_pool());
        let names: Vec<_> = world.revisions.iter().map(|it| &it.name).collect();
        assert_eq!(names, ["b:2", "c:3"]);
        for revision in &mut world.revisions {
            revision.deployment = None;
            revision.pods.clear();
        }

        world.uid = "another";
        for _ in 0..60 {
            world.deploy(wanted, 1);
            let current = world.status.current_revision.as_deref();
            assert!(
                current.is_none_or(|name| name == wanted),
                "{}",
                world.fleet()
            );
        }
        assert!(world.status.is(Ready), "{}", world.fleet());
        assert!(
            world.fleet().ends_with("b:2 Draining 1"),
            "{}",
            world.fleet()
        );
        assert_eq!(world.routes().0.to_string(), wanted[2..]);
    }
}
