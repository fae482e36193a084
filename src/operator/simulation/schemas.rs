//! Pools whose database has an old schema, or none.

use serde_json::json;

use super::world::{Link, World};
use crate::operator::crd::ConditionReason;
use crate::operator::crd::ConditionType::{DatabaseReachable, Ready, Reconciling, Stalled};
use crate::operator::plan::PendingMigration;

const ASLEEP: &str = "c:3 Current 0, b:2 Parked 0, a:1 Drained 0";
const AWAKE: &str = "c:3 Current 1, b:2 Draining 1, a:1 Drained 0";

/// A pool without pods, whose schema has just turned out to be old.
fn sleeping_pool(link: Link) -> World {
    let autoscaling = json!({"minReplicas": 0, "maxReplicas": 3, "scaleDownDelay": "1s"});
    let mut world = World::new(json!({"autoscaling": autoscaling}));
    world.deploy("b:2", 10);
    world.load(2).open_runs = 1;
    world.deploy("c:3", 60);
    assert_eq!(world.fleet(), ASLEEP);
    world.link = link;
    world.migration = Some(PendingMigration {
        since: world.now,
        failure: None,
    });
    world
}

fn deny_migration(world: &mut World) {
    let denied = ConditionReason::MigrationDenied.because("no right");
    world.migration.as_mut().unwrap().failure = Some(denied);
}

#[test]
fn a_short_migration_changes_no_pod_and_a_long_one_wakes_what_may_have_work() {
    let mut world = sleeping_pool(Link::Outdated);
    assert!(world.plan().migrate);
    world.run(29);
    assert_eq!(world.fleet(), ASLEEP);
    assert_eq!(world.reason(Reconciling), ConditionReason::Migrating);
    assert!(!world.status.is(Stalled));
    world.run(2);
    assert_eq!(world.fleet(), AWAKE);

    world.link = Link::Up;
    world.migration = None;
    world.run(60);
    assert_eq!(world.fleet(), ASLEEP);
    assert!(world.status.is(Ready) && !world.plan().migrate);
}

#[test]
fn without_the_right_to_migrate_runs_keep_their_pods_and_a_new_revision_gets_one() {
    let mut world = sleeping_pool(Link::Outdated);
    deny_migration(&mut world);
    world.run(1);
    assert_eq!(world.fleet(), AWAKE);
    assert_eq!(world.reason(Stalled), ConditionReason::MigrationDenied);

    world.revision("c:3").secrets = Ok("rotated".into());
    world.deploy("d:3", 2000);
    assert_eq!(world.fleet(), format!("d:3 Candidate 1, {AWAKE}"));
    let launch = &world.revision("c:3").state.launch;
    assert_eq!(launch.restart_token.as_deref(), Some("rotated"));
}

#[test]
fn an_old_schema_that_can_be_read_holds_nothing_up() {
    let mut world = sleeping_pool(Link::Up);
    deny_migration(&mut world);
    world.backlog(3, 25);
    world.run(60);
    assert_eq!(world.fleet(), "c:3 Current 3, b:2 Parked 0, a:1 Drained 0");
    assert!(world.status.is(Ready) && world.plan().migrate);
    assert_eq!(
        world.reason(DatabaseReachable),
        ConditionReason::MigrationDenied
    );
}

#[test]
fn a_database_without_the_pools_runs_is_neither_migrated_nor_given_a_worker() {
    for (link, reason) in [
        (Link::Elsewhere, ConditionReason::DatabaseChanged),
        (Link::Empty, ConditionReason::SchemaMissing),
    ] {
        let mut world = sleeping_pool(link);
        world.deploy("d:3", 60);
        assert_eq!(world.fleet(), ASLEEP);
        assert_eq!(world.reason(Stalled), reason);
        assert!(!world.plan().migrate);
    }
}
