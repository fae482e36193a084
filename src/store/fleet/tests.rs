//! The operator's statements, on PostgreSQL.

use crate::model::DefinitionId;
use crate::store::Store;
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
