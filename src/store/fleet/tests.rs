//! The operator's statements, on PostgreSQL.

use uuid::Uuid;

use crate::model::DefinitionId;
use crate::model::executions::{EndedExecutions, SlowExecution, StageName};
use crate::model::fleet::StageQuery;
use crate::store::Store;
use crate::store::hosts::StageReport;
use crate::testing::TestDatabase;

/// Makes a routed version of the workflow `w`, with a limit of one run.
async fn define(store: &Store, engine: i16) -> DefinitionId {
    let define = sql!(
        "WITH new AS (
           INSERT INTO definition (workflow, version, structure_hash, structure, first_branches,
                                   output_position, max_concurrent_runs, engine)
           VALUES ('w', '1', '', '', 0, 0, 1, $engine) RETURNING id)
         INSERT INTO workflow (name, route) SELECT 'w', id FROM new RETURNING route"
    );
    let (id,) = store.one(define.bind("engine", engine)).await.unwrap();
    id
}

#[tokio::test]
async fn the_runs_of_a_version_are_counted_and_keep_it_whichever_engine_it_needs() {
    for engine in [1, 2] {
        let database = TestDatabase::new().await;
        let store = &database.client().store;
        let id = define(store, engine).await;
        let create = sql!("SELECT create_run('w', '1'::text) FROM generate_series(1, 2)");
        store.execute(create).await.unwrap();
        let load = async || {
            store
                .fleet_snapshot(Some(9))
                .await
                .unwrap()
                .load(id)
                .clone()
        };
        let held = load().await;
        assert_eq!((held.open_runs, held.due, held.admissible), (2, 0, true));

        let admit = sql!(
            "UPDATE job SET state = 'ready', admitted = true
             WHERE run_id = (SELECT run_id FROM job LIMIT 1)"
        );
        store.execute(admit).await.unwrap();
        let full = load().await;
        assert_eq!((full.open_runs, full.due, full.admissible), (2, 1, false));
        assert!(!store.forget_revision("a/p", "r", &[id]).await.unwrap());
    }
}

#[tokio::test]
async fn what_hosts_report_of_their_stages_is_read_by_revision() {
    let database = TestDatabase::new().await;
    let store = &database.client().store;
    let name = StageName {
        workflow: "w".into(),
        stage: "s".into(),
    };
    let ended = |succeeded, failed| EndedExecutions {
        succeeded,
        failed,
        failed_at_first: failed,
        longest_seconds: 2.0,
        failed_run: Some(Uuid::max()),
    };
    for (revision, executions, slow) in [("old", ended(5, 1), 1), ("new", ended(0, 3), 2)] {
        let register = sql!(
            "WITH new AS (
               INSERT INTO revision (pool, name, serves, offers)
               VALUES ('a/p', $name, '{}', '{}') RETURNING id)
             INSERT INTO host (id, worker_id, revision_id, process_started_at, serves, offers,
                               slots, stats)
             SELECT gen_random_uuid(), '', id, clock(), '{}', '{}', 1, '{}' FROM new RETURNING id"
        );
        let (host,) = store.one(register.bind("name", revision)).await.unwrap();
        let execution = SlowExecution {
            name: name.clone(),
            run: Uuid::nil(),
            seconds: 31.0,
        };
        let report = StageReport {
            ended: [(name.clone(), executions)].into(),
            slow: vec![execution; slow],
        };
        store.report_stages(host, &report).await.unwrap();
        store.report_stages(host, &report).await.unwrap();
    }
    let mut query = StageQuery {
        revision: "new".into(),
        previous: Some("old".into()),
        since: Default::default(),
        alongside_since: None,
    };
    let results = store.stage_results("a/p", &query).await.unwrap();
    let [stage] = &results.stages[..] else {
        panic!("{results:?}")
    };
    assert_eq!(stage.name, name);
    assert_eq!((stage.judged, stage.previous), (ended(0, 6), ended(10, 2)));
    assert_eq!(stage.previous_alongside.count(), 0);
    assert_eq!((results.slow.len(), results.previous_slow.len()), (2, 1));
    assert!(results.has_traffic);

    query.alongside_since = Some(query.since);
    let results = store.stage_results("a/p", &query).await.unwrap();
    let stage = &results.stages[0];
    assert_eq!((stage.judged, stage.previous.count()), (ended(0, 6), 0));
    assert_eq!(stage.judged_alongside, ended(0, 6));
    assert_eq!(stage.previous_alongside, ended(10, 2));
}
