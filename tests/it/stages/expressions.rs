//! `if` and `with`, and the defaults of waits.

use std::time::Duration;

use hostpool::testing::TestDatabase;
use hostpool::{Host, Json, NewRun, Registry, StageStatus};
use serde_json::json;

use super::{Embedded, awaits_something, end_of};

#[tokio::test]
async fn with_reads_the_input_the_previous_output_earlier_outputs_and_the_run() {
    let host = Embedded::of(
        r#"
id: w
labels: {tenant: /customer/id}
stages:
  - {id: next-number, with: input.n + 1, exec: cat}
  - parallel:
      - {id: double, with: previous * 2}
      - {id: text, with: string(previous), sleep: 1d}
  - id: all
    with: |
      {"last": previous, "first": outputs["next-number"], "big": input.big, "run": run.id,
       "tenant": run.labels.tenant, "stages": outputs.map(id, id)}
    exec: cat
"#,
    )
    .await;
    let big = "12345678901234567890123.10";
    let input = format!(r#"{{"n": 2, "big": {big}, "customer": {{"id": "acme"}}}}"#);
    let run = host.run(Json::parse(&input).unwrap()).await;
    let expected = format!(
        r#"{{"last":{{"double":6,"text":"3"}},"first":3,"big":{big},"run":"{}",{}"#,
        run.run_id, r#""tenant":"acme","stages":["next-number","double","text"]}"#
    );
    assert_eq!(end_of(&run), expected);
}

#[tokio::test]
async fn a_skipped_stage_does_nothing_and_passes_its_input_on() {
    let host = Embedded::of(
        "
id: w
stages:
  - {id: a, if: input > 1, with: 100 / (input - 1), exec: [sh, -c, 'echo ran >&2; cat']}
  - parallel:
      - {id: b, if: false, signal: }
      - {id: c, if: '!(outputs.a == 1)', with: previous + 1}
",
    )
    .await;
    let run = host.run(1).await;
    assert_eq!(end_of(&run), r#"{"b":1,"c":1}"#);
    assert!(
        run.stages
            .iter()
            .all(|stage| stage.status == StageStatus::Skipped)
    );
    assert_eq!(host.log(run.run_id).await, [""; 0]);

    let run = host.run(3).await;
    assert_eq!(end_of(&run), r#"{"b":50,"c":51}"#);
    assert_eq!(host.log(run.run_id).await, ["ran"]);
}

#[tokio::test]
async fn an_expression_that_does_not_fit_its_data_fails_its_stage_at_once() {
    let host =
        Embedded::with(json!({"if": "input.go", "with": "input.order", "exec": "cat"})).await;
    for (input, error) in [
        (json!({}), "its `if`, `input.go`: input has no key `go`"),
        (
            json!({"go": "yes"}),
            "its `if`, `input.go`: input.go is a string, not true or false",
        ),
        (
            json!({"go": true, "orders": 1}),
            "its `with`, `input.order`: input has no key `order`; did you mean orders?",
        ),
    ] {
        let run = host.run(input).await;
        assert_eq!(end_of(&run), format!("INVALID_INPUT: {error}"));
        assert_eq!(run.stages[0].attempts, 1);
    }
}

#[tokio::test]
async fn an_expression_may_take_large_data_but_not_endless_memory() {
    let doubling = ".map(x, x + x)".repeat(25);
    let with = format!("size(input) > 1 ? input.map(n, n + 1)[49999] : input{doubling}");
    let host = Embedded::with(json!({"with": with})).await;
    let numbers: Vec<_> = (0..50_000).collect();
    assert_eq!(end_of(&host.run(numbers).await), "50000");
    let error = end_of(&host.run(["sixteen letters."]).await);
    assert!(error.contains("larger than the limit of 96 MiB"), "{error}");
}

#[tokio::test]
async fn a_command_gets_the_runs_input_as_a_file_unless_a_stage_has_that_name() {
    let show = r#"needs: [input], exec: [sh, -c, 'cat "$HOSTPOOL_OUTPUTS/input.json"']"#;
    let stages = format!(
        "[{{id: a, with: 1}}, {{id: b, {show}}}, {{id: input, with: '[previous]'}}, {{id: c, {show}}}]"
    );
    let host = Embedded::of(&format!("{{id: w, stages: {stages}}}")).await;
    assert_eq!(end_of(&host.run("order").await), r#"["order"]"#);
}

#[tokio::test]
async fn a_default_stands_in_only_for_a_signal_that_does_not_come() {
    for default in [json!(false), json!(null), json!({"by": "nobody"})] {
        let host = Embedded::with(json!({"signal": {"timeout": "3d", "default": default}})).await;
        let (early, late) = (host.run(0).await.run_id, host.run(0).await.run_id);
        let client = host.kit.client();
        assert!(client.signal(early, "a", true).await.unwrap());
        host.kit
            .advance(Duration::from_secs(4 * 86_400))
            .await
            .unwrap();
        assert_eq!(end_of(&host.wait(early).await), "true");
        assert_eq!(end_of(&host.wait(late).await), default.to_string());
    }
}

#[tokio::test]
async fn a_deploy_that_changes_a_condition_keeps_the_version_and_skips_no_stage_that_has_begun() {
    let database = TestDatabase::new().await;
    let client = database.client();
    let start = async |keys: &str| {
        let text = format!("{{id: w, stages: [{{id: approve, {keys}}}]}}");
        let registry = Registry::new().load_text("w.yaml", &text, ".").unwrap();
        let host = Host::builder(database.url(), registry).build().unwrap();
        host.start().await.unwrap();
        host
    };
    let create = async || client.create(NewRun::new("w", 5)).await.unwrap().run_id;

    let old = start("signal: {}").await;
    let begun = create().await;
    awaits_something(client, begun).await;
    old.stop().await;

    let _new = start("if: input > 10, signal: {timeout: 1d, default: 0}").await;
    let skipped = client.wait(create().await).await.unwrap();
    assert_eq!(end_of(&skipped), "5");
    client.signal(begun, "approve", false).await.unwrap();
    let begun = client.wait(begun).await.unwrap();
    assert_eq!(end_of(&begun), "false");
    assert_eq!(begun.version, skipped.version);
}
