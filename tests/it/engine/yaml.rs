//! Workflow files and their kinds of stage.

use axum::http::{HeaderMap, StatusCode};
use axum::{Router, routing::post};
use hostpool::testing::TestKit;
use hostpool::{NewRun, Registry, Run};
use serde_json::{Value, json};

use super::support::*;
use crate::common::manual::blocks;

fn load(text: impl AsRef<[u8]>) -> hostpool::Result<Registry> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("flow.yaml"), text).unwrap();
    Registry::new().load(folder.path())
}

/// Runs the workflow with these `stages` in a new folder, skipping its waits.
async fn run(stages: &str, run: NewRun) -> (TestKit, Run, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let registry = Registry::new()
        .load_text(
            "flow.yaml",
            &format!("id: w\nstages:\n{stages}"),
            folder.path(),
        )
        .unwrap();
    let kit = TestKit::start(registry).await.unwrap();
    let run = within("the run", kit.run(run)).await.unwrap();
    (kit, run, folder)
}

#[test]
fn a_broken_file_is_refused_with_its_name_line_and_cause() {
    let cases = [
        ("  - id: a\n    exce: [x]", "unknown field `exce`", 4),
        (
            "  - id: a\n    exec: [x]\n    timeout: 10",
            "give a unit",
            5,
        ),
        (
            "  - {id: a, sleep: 1s}\n  - {id: b}",
            "stage b needs exactly one of",
            4,
        ),
        (
            "  - {id: a, sleep: 1s}\n  - parallel:\n    - {id: b, exec: []}",
            "`exec` needs a command",
            5,
        ),
        (
            "  - {id: a, http: {url: 'ftp://x'}}",
            "must be an http://",
            3,
        ),
        (
            "  - {id: a, exec: [x], retry: {maxAtempts: 1}}",
            "unknown field `maxAtempts`",
            3,
        ),
        (
            "  - {id: a, sleep: 1s}\n  - {id: a, sleep: 1s}",
            "two stages have the id a",
            4,
        ),
        (
            "  - {id: a, poll: {exec: [x], every: 0}}",
            "`every` must be more than 0",
            3,
        ),
        ("\t- {id: a, sleep: 1s}", "not tabs", 3),
        (
            "  - {id: a, exec: [x], retry: 3}",
            "such as {maxAttempts: 3}",
            3,
        ),
        ("  - id: a\n\texec: [x]", "tab", 4),
    ];
    for (stages, cause, line) in cases {
        let error = load(format!("id: w\nstages:\n{stages}\n"))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("flow.yaml: ")
                && error.contains(cause)
                && error.contains(&format!("line {line}")),
            "{error}"
        );
    }
    assert!(
        load(vec![b'#'; 5 << 20])
            .unwrap_err()
            .to_string()
            .contains("limit of 4 MiB")
    );
    let many: String = (0..=10_000)
        .map(|n| format!("  - {{id: s{n}, sleep: 1s}}\n"))
        .collect();
    assert!(
        load(format!("id: w\nstages:\n{many}"))
            .unwrap_err()
            .to_string()
            .contains("10001 stages, and must have 1 to 10000")
    );
    let refusal = |config: String| {
        load(format!(
            "{{id: w, stages: [{{id: a, exec: [x], config: {config}}}]}}"
        ))
        .unwrap_err()
        .to_string()
    };
    assert!(refusal("x".repeat(70_000)).contains("limit of 64 KiB"));
    assert!(refusal(format!("{}{}", "[".repeat(9999), "]".repeat(9999))).contains("limit"));
    let doubling: String = (1..60)
        .map(|n| format!(", &a{n} [*a{0}, *a{0}]", n - 1))
        .collect();
    assert!(refusal(format!("[&a0 x{doubling}]")).contains("limit"));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "id: счёт\nstages:\n  - {id: a, exec: [sleep, '1'], retry: {maxAttempts: 2}}\n  - {id: b, exec: [sleep, '1']}\n  - {id: c, signal: {}}\n";
    let anchored = "# a comment\n\nid: счёт\nstages:\n  - &a {id: a, exec: [sleep, 1]}\n  - {<<: *a, id: b}\n  - id: c\n    signal:";
    let utf16: Vec<u8> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let version = |text: &[u8]| load(text).unwrap().workflows()[0].version().to_owned();
    for text in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).as_bytes(),
        format!("---\n{clean}---\n").as_bytes(),
        anchored.as_bytes(),
        &utf16,
    ] {
        assert_eq!(version(text), version(clean.as_bytes()));
    }
    let two = load(format!("version: 2\n{clean}---\nversion: 1.10\n{clean}")).unwrap();
    assert_eq!(
        two.workflows()
            .iter()
            .map(|workflow| workflow.version())
            .collect::<Vec<_>>(),
        ["2", "1.10"]
    );
}

#[tokio::test]
async fn a_commands_exit_status_and_output_decide_its_outcome() {
    let cases = [
        ("true", "null", 1),
        ("printf \"\\357\\273\\277 [1]\\r\\n\"", "[1]", 1),
        (
            "echo no >&2; exit 65",
            "STAGE_FAILED: sh exited with status 65: no",
            1,
        ),
        ("exit 75", "STAGE_FAILED: sh exited with status 75", 3),
        ("kill -9 $$", "STAGE_FAILED: sh was killed by signal 9", 3),
        (
            "echo hello",
            "INVALID_OUTPUT: its output: not valid JSON: expected value at line 1 column 1; it starts with \"hello\"; print one JSON value on stdout, and log to stderr",
            1,
        ),
        (
            "yes",
            "INVALID_OUTPUT: its output is larger than the limit of 32 MiB",
            1,
        ),
    ];
    for (script, end, attempts) in cases {
        let (_, run, _) = run(
            &format!("  - {{id: a, exec: [sh, -c, '{script}']}}"),
            NewRun::new("w", "x".repeat(200_000)),
        )
        .await;
        assert_eq!(
            (end_of(&run).as_str(), run.stages[0].attempts),
            (end, attempts)
        );
    }
}

#[tokio::test]
async fn a_command_reads_its_config_and_earlier_outputs_and_reports() {
    let stages = r#"
  - {id: first, exec: [cat]}
  - {id: nap, sleep: 3d}
  - id: last
    needs: [first]
    config: {kept: 1, set: 1}
    exec:
      - sh
      - -c
      - |
        echo content > out.txt
        printf 'no line break' >&2
        for report in 'cost 0.5' 'tokens 12' 'progress 1 done' 'annotate key {"a": 1}' 'artifact out out.txt'; do
          echo "$HOSTPOOL_REPORT $report" >&2
        done
        echo '::hostpool cost 9' >&2
        echo "[$(cat), $(cat "$HOSTPOOL_OUTPUTS/first.json"), $HOSTPOOL_CONFIG, \"$HOSTPOOL_STAGE_ID\", $HOSTPOOL_ATTEMPT]"
"#;
    let (kit, run, _folder) = run(
        stages,
        NewRun::new("w", "$(touch x)").config(json!({"last": {"set": 2}})),
    )
    .await;
    assert_eq!(
        end_of(&run),
        r#"["$(touch x)", "$(touch x)", {"kept":1,"set":2}, "last", 1]"#
    );
    assert_eq!((run.total_cost, run.total_tokens), (0.5, 12));
    assert_eq!(
        kit.client().artifact(run.run_id, "out").await.unwrap(),
        b"content\n"
    );
    assert_eq!(kit.client().logs(run.run_id, 0, 9).await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_trace_or_a_listing_of_the_environment_is_no_report() {
    for shell in ["sh", "bash"] {
        let stages = format!(
            r#"  - {{id: a, exec: [{shell}, -xc, 'env >&2; echo "$HOSTPOOL_REPORT tokens 12" >&2']}}"#
        );
        let (_, run, _folder) = run(&stages, NewRun::new("w", ())).await;
        assert_eq!((run.error.as_ref(), run.total_tokens), (None, 12));
    }
}

#[tokio::test]
async fn a_poll_is_repeated_until_it_is_ready_and_a_signals_payload_is_its_output() {
    let stages = "
  - {id: batch, poll: {exec: [sh, -c, 'echo >> polls; [ $(wc -l < polls) = 4 ] || exit 75; echo 4'], every: 1h, timeout: 24h}}
  - parallel: [{id: approve, signal: {timeout: 7d}}, {id: nap, sleep: 1s}]";
    let (kit, run, _folder) = run(stages, NewRun::new("w", ())).await;
    kit.client()
        .signal(run.run_id, "approve", "yes")
        .await
        .unwrap();
    let run = kit.settle(run.run_id).await.unwrap();
    assert_eq!(
        (end_of(&run).as_str(), run.stages[0].attempts),
        (r#"{"approve":"yes","nap":4}"#, 1)
    );
}

#[tokio::test]
async fn an_http_stage_posts_its_input_with_one_key_for_all_attempts() {
    let keys = std::sync::Arc::new(std::sync::Mutex::new(std::collections::HashSet::new()));
    let (seen, polls) = (keys.clone(), Calls::default());
    let score = async move |headers: HeaderMap, body: String| {
        seen.lock()
            .unwrap()
            .insert(headers["idempotency-key"].clone());
        if headers["hostpool-attempt"] == "1" {
            (StatusCode::SERVICE_UNAVAILABLE, body)
        } else {
            (StatusCode::OK, format!("[{body}, {:?}]", headers["x-team"]))
        }
    };
    let ready = async move |body: String| {
        (
            if polls.add() < 3 {
                StatusCode::ACCEPTED
            } else {
                StatusCode::OK
            },
            body,
        )
    };
    let refuse = async || (StatusCode::UNPROCESSABLE_ENTITY, "no such customer\n");
    let url = serve(
        Router::new()
            .route("/score", post(score))
            .route("/ready", post(ready))
            .route("/refuse", post(refuse)),
    )
    .await;

    let stages = format!(
        "  - {{id: a, http: {{url: '{url}/score', headers: {{x-team: ml}}}}}}\n  - {{id: b, poll: {{http: {{url: '{url}/ready'}}}}}}"
    );
    let (_, done, _) = run(&stages, NewRun::new("w", json!({"n": 1}))).await;
    assert_eq!(
        (
            done.output.unwrap().decode::<Value>().unwrap(),
            keys.lock().unwrap().len()
        ),
        (json!([{"n": 1}, "ml"]), 1)
    );
    let (_, refused, _) = run(
        &format!("  - {{id: a, http: {{url: '{url}/refuse'}}}}"),
        NewRun::new("w", ()),
    )
    .await;
    assert_eq!(
        (end_of(&refused).as_str(), refused.stages[0].attempts),
        ("STAGE_FAILED: HTTP 422: no such customer", 1)
    );
}

#[test]
fn the_manuals_examples_are_valid_files() {
    for example in ["README.md", "docs/yaml.md", "docs/expressions.md"]
        .into_iter()
        .flat_map(|page| blocks(page, "yaml"))
    {
        let id = load(&example).unwrap().workflows()[0].id().to_owned();
        assert!(example.contains(&format!("id: {id}\n")), "{example}");
    }
}

#[tokio::test]
async fn a_command_cannot_read_the_program_that_embeds_its_host() {
    let stages = "  - {id: a, exec: [sh, -c, 'cat /proc/$PPID/environ 2>/dev/null | wc -c']}";
    assert_eq!(end_of(&run(stages, NewRun::new("w", 0)).await.1), "0");
}

#[tokio::test]
async fn what_a_stage_gives_past_a_limit_fails_it_for_good() {
    let exec = |script: &str| json!(["sh", "-c", script]);
    let large = exec(r#"printf '"%020000000d"' 0"#);
    for (stages, limit) in [
        (
            json!([{"id": "a", "exec": exec(r#"yes "$HOSTPOOL_REPORT annotate key $(printf '"%09000d"' 0)" >&2"#)}]),
            "annotations is larger",
        ),
        (
            json!([{"id": "a", "exec": exec(r#"yes "$HOSTPOOL_REPORT artifact name file" >&2"#)}]),
            "at most 1000 artifacts",
        ),
        (
            json!([{"parallel": [{"id": "a", "exec": large}, {"id": "b", "exec": large}]}, {"id": "c", "exec": ["true"]}]),
            "parallel group",
        ),
    ] {
        let run = run(&format!("  {stages}"), NewRun::new("w", 0)).await.1;
        assert!(
            end_of(&run).contains(limit) && run.stages.iter().all(|stage| stage.attempts == 1),
            "{:?}",
            run.error
        );
    }
}

#[tokio::test]
async fn an_output_at_the_limit_may_end_in_a_line_break() {
    let (kit, run, _folder) = run(
        "  - {id: a, exec: [cat]}",
        NewRun::new("w", "x".repeat((32 << 20) - 2)),
    )
    .await;
    assert!(
        kit.client().stage_output(run.run_id, "a").await.unwrap() == Some(run.input.clone()),
        "{:?}",
        run.error
    );
}

#[tokio::test]
async fn a_script_that_cannot_start_although_it_is_there_gets_a_hint() {
    for (program, hint) in [
        ("./crlf.sh", "must not end in CRLF"),
        ("crlf.sh", "write ./crlf.sh"),
    ] {
        let save = json!([
            "sh",
            "-c",
            r"printf '#!/bin/sh\r\ntrue\r\n' >crlf.sh; chmod +x crlf.sh"
        ]);
        let stages = json!([{"id": "save", "exec": save}, {"id": "run", "exec": [program], "retry": {"maxAttempts": 1}}]);
        let end = end_of(&run(&format!("  {stages}"), NewRun::new("w", 0)).await.1);
        assert!(end.ends_with(hint), "{end}");
    }
}
