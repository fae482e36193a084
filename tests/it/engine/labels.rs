//! Labels: from a run's creator and its input, within their limits, and in its events.

use hostpool::client::Purge;
use hostpool::{Json, Labels, NewRun, RunId, Workflow};
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use super::support::*;

fn by_tenant(pointer: &str) -> Workflow {
    let builder = Workflow::builder::<Json>("w").label("tenant", pointer);
    let pass = hostpool::Stage::new("a", async |_: Json, _: hostpool::Context| Ok(1));
    builder.pipe(pass).build()
}

async fn labels_of(world: &World, id: RunId) -> Value {
    json!(world.get(id).await.labels)
}

async fn create_by_sql(world: &World, call: &str) -> sqlx::Result<RunId> {
    let select = sqlx::query_scalar(AssertSqlSafe(format!("SELECT {call}")));
    select.fetch_one(&mut world.connect().await).await
}

#[tokio::test]
async fn a_label_is_taken_from_any_input_that_has_it() {
    let world = World::new().await;
    world.register(&by_tenant("/a~1b/0")).await;
    let large = format!(r#"{{"pad": "{}", "a/b": ["far"]}}"#, "x".repeat(1 << 20));
    let cases = [
        (r#"{"a/b": ["acme"]}"#, Some("acme")),
        (
            r#"{"a/b": [12345678901234567890.10]}"#,
            Some("12345678901234567890.10"),
        ),
        (r#"{"a/b": [false]}"#, Some("false")),
        (
            r#"{"a/b": ["\ud83d\ude00 \"\\u0000"]}"#,
            Some("😀 \"\\u0000"),
        ),
        (
            r#"{"z": ["\u0000\ud800", 1e999999], "a/b": ["\ud83d\ude00\u0000!"]}"#,
            Some("😀!"),
        ),
        (&large, Some("far")),
        (r#"{"a/b": [null]}"#, None),
        (r#"{"a/b": [""]}"#, None),
        (r#"{"a": {"b": ["acme"]}}"#, None),
        ("7", None),
    ];
    let inputs = cases.map(|(input, _)| Json::parse(input).unwrap());
    let batch = world
        .client()
        .create_batch(NewRun::batch("w", inputs), |_| ());
    for (created, (input, label)) in batch.await.unwrap().iter().zip(cases) {
        let run = world.get(created.run_id).await;
        assert_eq!(run.labels.get("tenant").map(String::as_str), label);
        assert_eq!(run.input.as_str(), input);
    }
}

#[tokio::test]
async fn every_creator_gets_the_workflows_labels_and_can_put_its_own_over_them() {
    let world = World::new().await;
    world.register(&by_tenant("/id")).await;
    let run = || NewRun::new("w", json!({"id": "acme"}));

    let added = world.create_run(run().label("team", "a=b, c")).await;
    let replaced = world.create_run(run().label("tenant", "other")).await;

    assert_eq!(
        labels_of(&world, added).await,
        json!({"tenant": "acme", "team": "a=b, c"})
    );
    assert_eq!(
        labels_of(&world, replaced).await,
        json!({"tenant": "other"})
    );
    let calls = [
        (r#"create_run('w', '{"id": 1}')"#, json!({"tenant": "1"})),
        (
            r#"create_run('w', '{"id": 1}'::jsonb, 'k', labels => '{"n": 2, "none": null}')"#,
            json!({"tenant": "1", "n": "2"}),
        ),
        (
            r#"run_id FROM create_runs('w', NULL, ARRAY['{"id": 1}'], ARRAY[NULL], NULL, 5, NULL, NULL, NULL, NULL)"#,
            json!({"tenant": "1"}),
        ),
    ];
    for (call, labels) in calls {
        let id = create_by_sql(&world, call).await.unwrap();
        assert_eq!(labels_of(&world, id).await, labels, "{call}");
    }

    // Another pointer is no new version, and holds from then on.
    assert_eq!(by_tenant("/other").version(), by_tenant("/id").version());
    world.register(&by_tenant("/other")).await;
    let later = world.create(json!({"id": 1, "other": 2})).await;
    assert_eq!(labels_of(&world, later).await, json!({"tenant": "2"}));
}

#[tokio::test]
async fn a_bad_label_is_refused_with_its_cause() {
    let world = World::new().await;
    world.register(&by_tenant("/id")).await;
    let one = |name: &str, value: &str| Labels::from([(name.into(), value.into())]);
    let many = |count: usize| (0..count).map(|n| (n.to_string(), "v".into())).collect();
    let cases = [
        (one("a b", "v"), r#"the label name "a b" must be 1 to 63"#),
        (one("é", "v"), "must be 1 to 63 ASCII letters"),
        (one(&"n".repeat(64), "v"), "must be 1 to 63"),
        (
            one("n", ""),
            "the value of the label n must be 1 to 255 bytes",
        ),
        (one("n", &"é".repeat(128)), "must be 1 to 255 bytes"),
        (many(33), "at most 32 labels"),
        // With the one from the input.
        (many(32), "at most 32 labels"),
    ];
    for (labels, cause) in cases {
        let call = format!(
            r#"create_run('w', '{{"id": 1}}', labels => '{}')"#,
            json!(labels)
        );
        let from_sql = create_by_sql(&world, &call).await.unwrap_err().into();
        let run = NewRun::new("w", json!({"id": 1})).labels(labels);
        for error in [world.client().create(run).await.unwrap_err(), from_sql] {
            assert_eq!(error.code(), "INVALID_INPUT");
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
    for (id, cause) in [
        (
            json!({}),
            "the input has an object at /id, where the label tenant needs",
        ),
        (
            json!("x".repeat(256)),
            "the label tenant must be 1 to 255 bytes",
        ),
    ] {
        let run = NewRun::new("w", json!({"id": id}));
        let error = world.client().create(run).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(world.count("run").await, 0);

    let longest = one(&"n".repeat(63), &"v".repeat(255));
    world
        .create_run(NewRun::new("w", 0).labels(many(31)).labels(longest))
        .await;
}

#[tokio::test]
async fn every_event_of_a_run_has_its_labels_even_after_a_retry_and_a_purge_leaves_none() {
    let world = World::new().await;
    let sink = Recorder::default();
    let workflow = by_tenant("/id");
    let _host = start(
        world
            .builder(&[&workflow], brisk())
            .event_sink(sink.clone()),
    )
    .await;
    let plain = world.create(json!({})).await;
    world.create(json!({"id": "a\"b"})).await;
    sink.gets(2, "workflow.completed").await;
    sink.object(|_| Some(hostpool::SinkError::Refused("no".into())));
    world.create(json!({"id": "a\"b"})).await;
    until("events are held", async || {
        world.count("held_event").await > 0
    })
    .await;
    sink.recover();
    sink.gets(3, "workflow.completed").await;

    for event in sink.events() {
        let labels = (event.run_id() != plain).then(|| json!({"tenant": "a\"b"}));
        assert_eq!(
            json!(event)["data"].get("labels"),
            labels.as_ref(),
            "{event:?}"
        );
        assert_eq!(json!(event.labels()), labels.unwrap_or(json!({})));
    }

    assert_eq!(world.count("run_label").await, 2);
    until("the runs are purged", async || {
        let all = Purge::older_than(std::time::Duration::ZERO);
        world.client().purge(&all, |_| ()).await.unwrap();
        world.count("run").await == 0
    })
    .await;
    assert_eq!(world.count("run_label").await, 0);
}

#[tokio::test]
async fn a_childs_views_and_events_name_its_parent() {
    let (world, sink) = (World::new().await, Recorder::default());
    let builder = world.builder(&[&chain([pass("a")])], brisk());
    let _host = start(builder.event_sink(sink.clone())).await;
    let parent = world.create(0).await;
    let call = format!(
        "run_id FROM create_runs('w', NULL, ARRAY['1'], ARRAY[NULL], NULL, 5, 'infinity', \
                                 NULL, NULL, NULL, NULL, '{parent}')"
    );
    let child = create_by_sql(&world, &call).await.unwrap();
    sink.gets(2, "workflow.created").await;

    assert_eq!(world.get(child).await.parent_run_id, Some(parent));
    let events = sink.events();
    let created = events.iter().find(|event| event.run_id() == child).unwrap();
    assert_eq!(created.parent_run_id(), Some(parent));
    assert_eq!(json!(created)["data"], json!({"parentRunId": parent}));
    let untimed =
        format!("job WHERE parent_id = '{parent}' AND state = 'scheduled' AND wake_at IS NULL");
    assert_eq!(world.count(&untimed).await, 1);
}
