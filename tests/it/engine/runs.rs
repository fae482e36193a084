//! Runs from their start to their end: groups, outputs, retries and failures.

use std::collections::BTreeMap;
use std::time::Duration;

use hostpool::client::RunFilter;
use hostpool::{
    Context, HostOptions, Json, NewRun, Registry, Retry, RunStatus, Stage, StageError, StageStatus,
    Workflow,
};
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn typed_groups_pass_their_outputs_on_and_emit_events_in_order() {
    let workflow = Workflow::builder::<String>("w")
        .pipe(
            Stage::new("trim", async |text: String, _: Context| {
                Ok(text.trim().to_owned())
            })
            .name("Trim it"),
        )
        .parallel((
            Stage::new("length", async |text: String, _: Context| Ok(text.len())),
            Stage::new("upper", async |text: String, _: Context| {
                Ok(text.to_uppercase())
            }),
        ))
        .pipe(Stage::new(
            "say",
            async |(length, upper): (usize, String), context: Context| {
                Ok(format!(
                    "{upper} {length} {} {:?}",
                    context.output::<String>("trim").await?,
                    context.run_input::<String>().await?
                ))
            },
        ))
        .build();
    let (world, sink) = (World::new().await, Recorder::default());
    let _host = start(
        world
            .builder(&[&workflow], no_polling())
            .event_sink(sink.clone())
            .worker_id("one"),
    )
    .await;

    let id = world.create(" abc ").await;

    assert_eq!(world.output(id).await, r#"ABC 3 abc " abc ""#);
    let run = world.get(id).await;
    assert_eq!(
        (
            run.stages[0].stage_name.as_str(),
            run.stages[0].worker_id.as_deref()
        ),
        ("Trim it", Some("one"))
    );
    assert!(
        run.stages
            .iter()
            .all(|stage| (stage.status, stage.attempts) == (StageStatus::Completed, 1))
    );
    sink.gets(1, "workflow.completed").await;
    sink.assert_in_order();
    assert_eq!(
        sink.names(id)[..4],
        [
            "workflow.created",
            "workflow.started",
            "stage.started",
            "stage.completed"
        ]
    );
    assert_eq!(sink.names(id).len(), 11);
    assert_eq!(world.count("job").await, 0);
}

#[tokio::test]
async fn the_sample_analyses_a_text() {
    let (world, registry) = (
        World::new().await,
        Registry::new().load("examples/workflows").unwrap(),
    );
    let _host = world.host(&registry.workflows()[0], no_polling()).await;
    let cases = [
        (
            "The \"quick\" brown fox,\r\njumps over: lazy-dogs.\n",
            7,
            2,
            "lazy-dogs",
        ),
        ("", 0, 0, ""),
        ("a\\nb naïveté", 3, 1, "naïveté"),
    ];
    for (text, words, lines, longest) in cases {
        let output = world
            .output(
                world
                    .create_run(NewRun::new("analyse", json!({"text": text})))
                    .await,
            )
            .await;
        assert_eq!(
            (&output["words"], &output["lines"], &output["longest"]),
            (&json!(words), &json!(lines), &json!(longest)),
            "{text:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn siblings_that_finish_together_on_several_hosts_advance_their_run_once() {
    let (last, sink) = (Calls::default(), Recorder::default());
    let counted = last.clone();
    let workflow = Workflow::builder::<Value>("w")
        .parallel((0..6).map(|n| pass(&format!("s{n}"))).collect::<Vec<_>>())
        .pipe(Stage::new(
            "sum",
            move |all: BTreeMap<String, Value>, _: Context| {
                std::future::ready(Ok((counted.add(), all.len()).1))
            },
        ))
        .parallel(vec![Stage::new("only", async |n: usize, _: Context| Ok(n))])
        .build();
    let world = World::new().await;
    let options = HostOptions {
        job_poll_interval: ms(2),
        concurrency: Some(5),
        ..HostOptions::default()
    };
    let mut hosts = vec![];
    for _ in 0..3 {
        hosts.push(
            start(
                world
                    .builder(&[&workflow], options.clone())
                    .event_sink(sink.clone()),
            )
            .await,
        );
    }

    for id in world.create_many(100).await {
        assert_eq!(world.output(id).await, json!({"only": 6}));
    }

    assert_eq!(last.get(), 100);
    sink.gets(100, "workflow.completed").await;
    sink.assert_in_order();
    assert_eq!(sink.count("workflow.started"), 100);
}

#[tokio::test]
async fn any_json_comes_back_as_it_went_in() {
    let echo = |id| Stage::new(id, async |input: Json, _: Context| Ok(input));
    let (world, sink) = (World::new().await, Recorder::default());
    let workflow = Workflow::builder::<Json>("w")
        .pipe(echo("a"))
        .pipe(echo("b"))
        .build();
    let _host = start(
        world
            .builder(&[&workflow], no_polling())
            .event_sink(sink.clone()),
    )
    .await;
    let large = format!("\"{}\"", "é".repeat(600_000));
    let texts = [
        "null",
        "\"@blob\"",
        "{\"z\": 1.10,\n \"a\": [\"\\u0000\\ud800\", 1e999, 123456789012345678901234567890]}",
        &large,
    ];
    for text in texts {
        let run = world
            .wait(world.create(Json::parse(text).unwrap()).await)
            .await;
        assert_eq!(
            (run.input.as_str(), run.output.as_ref().map(Json::as_str)),
            (text, Some(text))
        );
    }
    assert_eq!(world.count("blob").await, 2, "only the large outputs");
    sink.gets(4, "workflow.completed").await;
    sink.assert_in_order();
    assert!(
        sink.events()
            .last()
            .unwrap()
            .data()
            .as_str()
            .contains(r#""outputRef":"/v1/runs/"#)
    );
}

#[tokio::test]
async fn retries_back_off_and_usage_counts_failed_attempts() {
    let flaky = stage("a", async |input, context| {
        context.add_cost(0.1);
        context.add_tokens(7);
        if context.attempt() < 3 {
            Err(StageError::new("not yet \0"))
        } else {
            Ok(json!([input, context.is_rerun()]))
        }
    });
    let world = World::new().await;
    let _host = world
        .host(
            &chain([flaky.retry(Retry::attempts(3).delay(HOUR).max_delay(9 * HOUR))]),
            no_polling(),
        )
        .await;
    let id = world.create(1).await;
    for attempt in [1, 2] {
        let stage = world
            .stage_when(id, 0, |stage| {
                stage.attempts == attempt && stage.wake_at.is_some()
            })
            .await;
        let failed_at = world.client().attempts(id).await.unwrap().pop().unwrap().at;
        let pause = stage.wake_at.unwrap().since(failed_at);
        assert!((HOUR * attempt..=HOUR * attempt * 5 / 4).contains(&pause));
        world.advance(pause).await;
    }
    assert_eq!(world.output(id).await, json!([1, true]));
    let run = world.get(id).await;
    assert_eq!(
        (
            run.total_cost,
            run.total_tokens,
            run.stages[0].attempts,
            &run.stages[0].error
        ),
        (0.3, 21, 3, &None)
    );
}

#[tokio::test]
async fn each_kind_of_failure_ends_only_its_own_run() {
    let body = stage("a", async |input, _| match input.as_str() {
        Some("permanent") => Err(StageError::permanent("no").code("MINE")),
        Some("error") => Ok("x".parse::<u8>()?.into()),
        Some("panic") => panic!("oh no"),
        Some("hang") => std::future::pending().await,
        _ => Ok(input),
    });
    let body = body
        .retry(Retry::default().delay(Duration::ZERO))
        .timeout(Duration::from_millis(100));
    let world = World::new().await;
    let _host = world
        .host(
            &chain([body, pass("b")]),
            HostOptions {
                max_attempts: Some(2),
                ..no_polling()
            },
        )
        .await;
    let cases = [
        ("permanent", "MINE: no", 1),
        ("error", "STAGE_FAILED: invalid digit found in string", 2),
        ("panic", "PANIC: it panicked: oh no", 2),
        (
            "hang",
            "TIMEOUT: it took longer than its timeout of 100ms",
            2,
        ),
    ];
    for (input, error, attempts) in cases {
        let id = world.create(input).await;
        assert_eq!(world.error(id).await, error);
        let stages = world.get(id).await.stages;
        assert_eq!(
            (stages[0].status, stages[0].attempts, stages[1].status),
            (StageStatus::Failed, attempts, StageStatus::Skipped)
        );
    }
    assert_eq!(world.output(world.create("fine").await).await, "fine");
}

#[tokio::test]
async fn a_parallel_group_waits_for_a_sibling_that_is_to_be_retried() {
    let flaky = stage("flaky", async |input, context| {
        if context.attempt() == 1 {
            Err(StageError::new("once"))
        } else {
            Ok(input)
        }
    });
    let picky = stage("picky", async |input, _| {
        if input == "bad" {
            Err(StageError::permanent("bad"))
        } else {
            Ok(input)
        }
    });
    let world = World::new().await;
    let workflow = Workflow::builder::<Value>("w")
        .parallel((flaky.retry(Retry::default().delay(HOUR)), picky))
        .build();
    let _host = world.host(&workflow, no_polling()).await;
    let ids = [world.create("good").await, world.create("bad").await];
    for id in ids {
        world
            .stage_when(id, 0, |stage| stage.wake_at.is_some())
            .await;
        world
            .stage_when(id, 1, |stage| stage.duration.is_some())
            .await;
        assert_eq!(world.get(id).await.status, RunStatus::Running);
    }
    world.advance(HOUR).await;
    assert_eq!(
        world.output(ids[0]).await,
        json!({"flaky": "good", "picky": "good"})
    );
    assert_eq!(world.error(ids[1]).await, "STAGE_FAILED: bad");
}

#[tokio::test]
async fn an_outcome_that_cannot_be_stored_fails_alone() {
    let world = World::new().await;
    world.register(&chain([pass("a")])).await;
    world
        .sql("ALTER TABLE stage ADD CHECK (output <> '7')")
        .await;
    let ids = world.create_many(16).await;
    let _host = world.host(&chain([pass("a")]), no_polling()).await;
    for (n, id) in ids.into_iter().enumerate() {
        if n == 7 {
            assert!(world.error(id).await.contains("cannot be stored"))
        } else {
            assert_eq!(world.output(id).await, n)
        }
    }
}

#[tokio::test]
async fn lists_filter_and_page_from_the_newest() {
    let (world, gate) = (World::new().await, Gate::new());
    let odd_fails = stage("a", async |n, _| {
        if n.as_u64().unwrap() % 2 == 1 {
            Err(StageError::permanent("odd"))
        } else {
            Ok(n)
        }
    });
    let _host = world
        .host(
            &chain([odd_fails, gate.stage("b")]),
            HostOptions {
                concurrency: Some(1),
                ..no_polling()
            },
        )
        .await;
    gate.let_through(2);
    let ids = world.create_many(7).await;
    gate.entered.reach(3).await;
    world.wait(ids[2]).await;
    let list = async |status, before, limit| {
        let mut filter = RunFilter::new().workflow("w").limit(limit);
        filter.status = status;
        filter.before = before;
        let runs = world.client().list(&filter).await;
        runs.unwrap()
            .iter()
            .map(|run| ids.iter().position(|id| *id == run.run_id).unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(list(None, None, 3).await, [6, 5, 4]);
    assert_eq!(list(None, Some(ids[4]), 3).await, [3, 2, 1]);
    assert_eq!(list(Some(RunStatus::Completed), None, 9).await, [2, 0]);
    assert_eq!(list(Some(RunStatus::Failed), None, 9).await, [3, 1]);
    assert_eq!(list(Some(RunStatus::Running), None, 9).await, [4]);
    assert_eq!(list(Some(RunStatus::Pending), None, 9).await, [6, 5]);
}
