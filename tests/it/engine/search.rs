//! Finding runs, and deleting those that were found.

use hostpool::client::RunFilter;
use hostpool::{Conflict, Error, NewRun, RunId, RunStatus, RunSummary, StageError, Workflow};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::support::*;

/// 3,000 runs of two workflows. Some labels are common and some rare, runs end in another order
/// than they were created in, and many end at the same time.
const FILL: &str = r#"
    SELECT setseed(0.5);
    INSERT INTO run (id, created_at, definition_id, workflow, priority, input_checked, input,
                     idempotency_key, labels)
    SELECT run_id_at(at, n), at, d.id, d.workflow, 5, true, '0', 'k' || n / 2,
           jsonb_strip_nulls(jsonb_build_object(
             'tenant', floor(random() ^ 4 * 9)::text, 'old', CASE WHEN n < 900 THEN 'yes' END))
    FROM generate_series(0, 2999) n
    JOIN definition d ON d.workflow = (ARRAY['w', 'other'])[n % 2 + 1],
         LATERAL (SELECT '2020-01-01Z'::timestamptz + n / 3 * interval '1.0005 s' AS at) t;
    INSERT INTO run_label SELECT key, value, id FROM run, jsonb_each_text(labels);
    UPDATE run SET parent_id = (SELECT id FROM run ORDER BY id LIMIT 1) WHERE random() < 0.3;
    INSERT INTO result (run_id, definition_id, sequence, cost, tokens, finished_at, status, error)
    SELECT id, definition_id, 1, 0, 0, date_trunc('minute', created_at + random() * '9 min'::interval) + '1 min',
           CASE WHEN luck < 0.25 THEN 'FAILED' WHEN luck < 0.3 THEN 'CANCELLED' ELSE 'COMPLETED' END,
           CASE WHEN luck < 0.2 THEN '{"code":"A","message":"\u0000"}'
                WHEN luck < 0.24 THEN '{"code":"A\",","message":""}'
                WHEN luck < 0.3 THEN '{"code":"A\",B","message":""}' END
    FROM (SELECT *, random() AS luck FROM run) r WHERE luck < 0.7;
    INSERT INTO job (run_id, branch, queue, definition_id, state, position, priority, begun)
    SELECT id, 0, definition_id, definition_id, 'ready', 0, 5, random() < 0.1
    FROM run WHERE id NOT IN (SELECT run_id FROM result)"#;

async fn register_both(world: &World) {
    world.register(&chain([pass("a")])).await;
    let other = Workflow::builder::<Value>("other").pipe(pass("a"));
    world.register(&other.build()).await;
}

/// A filter of about three conditions, each taken from one of `runs`.
fn any_filter(random: &mut StdRng, runs: &[RunSummary]) -> RunFilter {
    let mut filter = RunFilter::new();
    for _ in 0..random.random_range(1..5) {
        let run = runs.choose(random).unwrap().clone();
        match random.random_range(0..21) / 2 {
            0 => filter.workflow = Some(run.workflow),
            1 => filter.status = Some(run.status),
            2 | 3 => filter.labels.extend(run.labels),
            4 => filter.error_code = run.error.map(|error| error.code),
            5 => filter.parent = run.parent_run_id,
            6 => filter.since = Some(run.created_at),
            7 => filter.until = Some(run.created_at),
            8 => filter.ended_since = run.finished_at,
            9 => filter.ended_until = run.finished_at,
            _ => filter.key = run.idempotency_key,
        }
    }
    filter
}

fn matches(filter: &RunFilter, run: &RunSummary) -> bool {
    let code = run.error.as_ref().map(|error| &error.code);
    let ended = run.finished_at;
    let conditions = [
        filter.workflow.as_ref().map(|name| *name == run.workflow),
        filter.status.map(|status| status == run.status),
        filter
            .key
            .as_ref()
            .map(|key| run.idempotency_key.as_ref() == Some(key)),
        Some(
            filter
                .labels
                .iter()
                .all(|(name, value)| run.labels.get(name) == Some(value)),
        ),
        filter
            .error_code
            .as_ref()
            .map(|wanted| code == Some(wanted)),
        filter.parent.map(|id| run.parent_run_id == Some(id)),
        filter.since.map(|time| run.created_at >= time),
        filter.until.map(|time| run.created_at < time),
        filter
            .ended_since
            .map(|time| ended.is_some_and(|at| at >= time)),
        filter
            .ended_until
            .map(|time| ended.is_some_and(|at| at < time)),
    ];
    !conditions.contains(&Some(false))
}

#[tokio::test]
async fn pages_give_exactly_the_runs_that_match_any_filter_in_order() {
    let world = World::new().await;
    register_both(&world).await;
    world.sql(FILL).await;
    let client = world.client();
    let all = client
        .list(&RunFilter::new().limit(usize::MAX))
        .await
        .unwrap();
    assert_eq!(all.len(), 3000);

    let mut random = StdRng::seed_from_u64(1);
    let mut several_pages = 0;
    for _ in 0..250 {
        let mut filter = any_filter(&mut random, &all);
        let expected: Vec<_> = all.iter().filter(|run| matches(&filter, run)).collect();
        filter.limit = *[1, 50, 128, 700].choose(&mut random).unwrap();
        let mut pages = expected.chunks(filter.limit);
        several_pages += usize::from(pages.len() > 1);
        for _ in 0..4 {
            let page = pages.next().unwrap_or_default();
            let ids: Vec<RunId> = page.iter().map(|run| run.run_id).collect();
            assert_eq!(client.list_ids(&filter).await.unwrap(), ids, "{filter:?}");
            let Some(last) = ids.last() else { break };
            filter.before = Some(*last);
        }
    }
    assert!(several_pages > 80, "{several_pages}");

    let of_tenant = RunFilter::new().label("tenant", "0").workflow("w");
    let is_doomed = |run: &&RunSummary| matches(&of_tenant, run) && run.status.is_finished();
    let doomed = all.iter().filter(is_doomed).count();
    let purged = client.purge_matching(&of_tenant, |_| ()).await.unwrap();
    assert_eq!(purged as usize, doomed);
    let left = client
        .list(&RunFilter::new().limit(usize::MAX))
        .await
        .unwrap();
    assert!(left.iter().eq(all.iter().filter(|run| !is_doomed(run))));
    // More than a page.
    world.sql("WITH ended AS (DELETE FROM job RETURNING run_id, definition_id)
               INSERT INTO result SELECT run_id, definition_id, 1, 0, 0, '2021-01-01Z', 'COMPLETED' FROM ended").await;
    let ended = RunFilter::new().ended_since(std::time::UNIX_EPOCH.into());
    assert!(left.len() > 2000);
    client.purge_matching(&ended, |_| ()).await.unwrap();
    assert_eq!(world.count("run").await + world.count("run_label").await, 0);
}

#[tokio::test]
async fn a_key_finds_its_run_or_says_why_not() {
    let world = World::new().await;
    register_both(&world).await;
    let client = world.client();
    let id = world
        .create_run(NewRun::new("w", 0).idempotency_key("k"))
        .await;
    assert_eq!(client.find_by_key("k", None).await.unwrap(), id);
    let missing = client.find_by_key("k", Some("other")).await.unwrap_err();
    assert_eq!(
        missing.to_string(),
        r#"there is no run of other with the key "k""#
    );

    world
        .create_run(NewRun::new("other", 0).idempotency_key("k"))
        .await;

    assert_eq!(client.find_by_key("k", Some("w")).await.unwrap(), id);
    let ambiguous = client.find_by_key("k", None).await.unwrap_err();
    assert!(
        ambiguous.to_string().contains("runs of other, w all have"),
        "{ambiguous}"
    );
}

#[tokio::test]
async fn a_run_is_deleted_once_it_has_ended_and_its_events_are_delivered() {
    let (world, sink, gate) = (World::new().await, Recorder::default(), Gate::new());
    sink.go_down();
    let fail = stage("b", async |_, _| Err(StageError::permanent("no")));
    let workflow = chain([gate.stage("a"), fail]);
    let _host = start(
        world
            .builder(&[&workflow], brisk())
            .event_sink(sink.clone()),
    )
    .await;
    let client = world.client();
    let keyed = || NewRun::new("w", 0).idempotency_key("k");
    let id = world.create_run(keyed()).await;
    let refusal = async || match client.delete(id).await {
        Err(Error::Conflict(Conflict::NotDeletable { reason, .. })) => reason,
        other => panic!("{other:?}"),
    };

    assert!(refusal().await.contains("cancel it first"));
    gate.let_through(1);
    world.wait(id).await;
    assert!(refusal().await.contains("events"));
    // The engine's own errors are found by their code.
    let failed = RunFilter::new()
        .error_code("STAGE_FAILED")
        .status(RunStatus::Failed);
    assert_eq!(client.list_ids(&failed).await.unwrap(), [id]);
    assert_eq!(client.purge_matching(&failed, |_| ()).await.unwrap(), 0);

    sink.recover();
    until("the run is deleted", async || {
        client.delete(id).await.is_ok()
    })
    .await;

    assert_eq!(sink.count("workflow.failed"), 1);
    assert_eq!(world.count("stage").await + world.count("result").await, 0);
    assert!(matches!(client.delete(id).await, Err(Error::NotFound(_))));
    assert!(client.create(keyed()).await.unwrap().is_new);
}
