//! `call`, `start` and `map`.

use axum::{Router, routing::post};
use hostpool::{NewRun, RunId, RunStatus};
use serde_json::{Value, json};

use super::{Embedded, awaits_something, end_of};
use crate::local::{eventually, serve, until};

/// Gives twice its input, and fails for good on 0.
const DOUBLE: &str = "
---
id: double
stages:
  - {id: refuse, if: input == 0, exec: [sh, -c, 'echo no zeros >&2; exit 65']}
  - {id: twice, with: input * 2}
";

async fn host_of(stage: &str) -> Embedded {
    Embedded::of(&format!("{{id: w, stages: [{{id: a, {stage}}}]}}{DOUBLE}")).await
}

#[tokio::test]
async fn a_call_gives_its_childs_output_or_its_failure() {
    let host = host_of("with: input.n, call: double").await;
    let run = host.finish(json!({"n": 21})).await;
    assert_eq!(end_of(&run), "42");
    let children = host.runs_of("double").await;
    assert_eq!(children[0].parent_run_id, Some(run.run_id));

    let error = end_of(&host.finish(json!({"n": 0})).await);
    assert!(error.contains("no zeros"), "{error}");
    assert_eq!(host.runs_of("double").await.len(), 2);
}

#[tokio::test]
async fn an_unknown_child_and_endless_recursion_are_errors_that_say_so() {
    let error = end_of(&host_of("call: {workflow: duoble}").await.finish(0).await);
    assert!(error.contains("duoble"), "{error}");
    let error = end_of(&host_of("call: w").await.finish(0).await);
    assert!(error.contains("more than 100 ancestors"), "{error}");
}

#[tokio::test]
async fn a_workflow_loops_by_calling_itself() {
    let host = host_of("if: input < 100, with: input * 3, call: w").await;
    assert_eq!(end_of(&host.finish(1).await), "243");
}

#[tokio::test]
async fn a_started_run_goes_on_after_its_parent() {
    let host = Embedded::of(
        "{id: w, stages: [{id: a, start: later}]}\n---\n{id: later, stages: [{id: go, signal: }]}",
    )
    .await;
    let output: Value = host.finish(0).await.output.unwrap().decode().unwrap();
    let child: RunId = output["runId"].as_str().unwrap().parse().unwrap();
    awaits_something(host.kit.client(), child).await;
    host.kit.client().signal(child, "go", 7).await.unwrap();
    assert_eq!(end_of(&host.wait(child).await), "7");
}

#[tokio::test]
async fn a_map_gives_the_outputs_in_the_order_of_its_items() {
    let host = host_of("map: double").await;
    assert_eq!(end_of(&host.finish([3, 1, 2]).await), "[6,2,4]");
    assert_eq!(end_of(&host.finish([0; 0]).await), "[]");
    let error = end_of(&host.finish([1, 0]).await);
    assert!(error.contains("no zeros"), "{error}");
    assert_eq!(
        end_of(&host.finish(json!({"items": [1]})).await),
        "INVALID_INPUT: `map` needs a list, and got a map; `with` chooses what it gets"
    );
    let before = host.runs_of("double").await.len();
    let error = end_of(&host.finish(vec![1; 200_001]).await);
    assert!(error.contains("at most 200000 items"), "{error}");
    assert_eq!(host.runs_of("double").await.len(), before);
}

#[tokio::test]
async fn a_map_may_go_on_past_a_failure() {
    let host = host_of("map: {workflow: double, continueOnFailure: true}").await;
    let items: Value = host.finish([0, 4]).await.output.unwrap().decode().unwrap();
    assert_eq!(items[0]["error"]["code"], "STAGE_FAILED");
    assert_eq!(items[1], json!({"output": 8}));
}

#[tokio::test]
async fn a_maps_own_command_has_the_stages_settings_for_each_item() {
    let script = r#"
        read -r n; mkdir alone || exit 65; sleep 0.02; rmdir alone
        [ "$HOSTPOOL_ATTEMPT" = 4 ] && echo "\"$n $UNIT\"""#;
    let host = Embedded::with(json!({
        "map": {"exec": ["sh", "-c", script], "maxConcurrent": 1},
        "env": {"UNIT": "kg"},
        "retry": {"maxAttempts": 4, "delay": "0"},
    }))
    .await;
    assert_eq!(
        end_of(&host.finish([1, 2, 3]).await),
        r#"["1 kg","2 kg","3 kg"]"#
    );
    assert_eq!(host.runs_of("w.a").await.len(), 3);
}

#[tokio::test]
async fn each_version_maps_with_its_own_command_or_request() {
    let wrap = async |body: String| format!("[{body}]");
    let url = serve(Router::new().route("/", post(wrap))).await;
    let file = |version, own| {
        format!("---\n{{id: w, version: {version}, stages: [{{id: a, map: {own}}}]}}\n")
    };
    let request = format!("{{http: '{url}'}}");
    let files = [
        file("a", "{exec: cat}"),
        file("b", "{exec: echo 0}"),
        file("c", &request),
    ];
    let host = Embedded::of(&files.concat()).await;
    for (version, output) in [("a", "[1,2]"), ("b", "[0,0]"), ("c", "[[1],[2]]")] {
        let run = NewRun::new("w", [1, 2]).version(version);
        let id = host.kit.client().create(run).await.unwrap().run_id;
        assert_eq!(end_of(&host.wait(id).await), output);
    }
}

#[tokio::test]
async fn cancelling_a_map_stops_its_commands() {
    let script = "trap 'echo >>stopped; exit 1' TERM; echo >>started; sleep 600 & wait";
    let host = Embedded::with(json!({"map": {"exec": ["sh", "-c", script]}})).await;
    let id = host.create_with([1, 2, 3]).await;
    let has_three =
        |name| std::fs::read(host.folder.path().join(name)).is_ok_and(|it| it.len() == 3);
    until("all have started", async || has_three("started")).await;
    host.kit.client().cancel(id, None).await.unwrap();
    until("all have stopped", async || has_three("stopped")).await;
    eventually("all are cancelled", async || {
        let children = host.runs_of("w.a").await;
        children
            .iter()
            .all(|child| child.status == RunStatus::Cancelled)
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn every_way_that_a_child_ends_wakes_its_parent() {
    let host = Embedded::of(
        "
id: w
stages: [{id: a, map: {workflow: child, continueOnFailure: true}}]
---
id: child
stages:
  - {id: fail, if: input == 'fail', exec: [sh, -c, exit 65]}
  - {id: hang, if: input == 'hang', exec: sleep 600, timeout: 50ms, retry: {maxAttempts: 1}}
  - {id: wait, if: input == 'wait', signal: }
",
    )
    .await;
    let client = host.kit.client();
    let id = host.create_with(["fail", "hang", "wait", "pass"]).await;
    let waiting = eventually("one child is left", async || {
        let mut open = host.runs_of("child").await;
        open.retain(|child| !child.status.is_finished());
        (open.len() == 1).then(|| open[0].run_id)
    })
    .await;
    client.cancel(waiting, None).await.unwrap();

    let items: Value = host.wait(id).await.output.unwrap().decode().unwrap();
    let codes = [0, 1, 2].map(|item| &items[item]["error"]["code"]);
    assert_eq!(codes, ["STAGE_FAILED", "TIMEOUT", "CANCELLED"]);
    assert_eq!(items[3], json!({"output": "pass"}));
}

#[tokio::test]
async fn a_redrive_takes_each_child_as_it_is_now_and_makes_no_new_one() {
    let script = r#"read -r n; printf $n >>calls; [ $n != 2 -o -e mended ] || exit 65; echo $n"#;
    let map = json!({"map": {"exec": ["sh", "-c", script], "maxConcurrent": 1}});
    for is_child_redriven_first in [false, true] {
        let host = Embedded::with(map.clone()).await;
        let client = host.kit.client();
        let parent = host.finish([1, 2, 3]).await;
        assert_eq!(parent.status, RunStatus::Failed);
        std::fs::write(host.folder.path().join("mended"), "").unwrap();
        if is_child_redriven_first {
            let mut children = host.runs_of("w.a").await.into_iter();
            let failed = children.find(|child| child.status == RunStatus::Failed);
            let child = host.redrive(failed.unwrap().run_id).await;
            assert_eq!(end_of(&child), "2");
            assert_eq!(child.parent_run_id, Some(parent.run_id));
            let parent = client.get(parent.run_id).await.unwrap();
            assert_eq!(parent.status, RunStatus::Failed);
        }

        assert_eq!(end_of(&host.redrive(parent.run_id).await), "[1,2,3]");
        assert_eq!(host.read("calls"), "1223");
        assert_eq!(host.runs_of("w.a").await.len(), 3);
    }
}
