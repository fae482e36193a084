//! Floods and files that would take a worker past its memory.

use serde_json::json;

use super::{bash, end_of, registered, within, workflow_file};
use crate::api::memory_cap::MemoryCap;
use crate::local::{BINARY, Daemon, Finish, Local, command, until};

#[tokio::test]
async fn commands_that_flood_stderr_take_little_memory_and_let_other_runs_pass() {
    let local = Local::new().await;
    let script = r#"[ "$(cat)" = 0 ] && exit; yes >&2"#;
    local.write("workflows.yaml", workflow_file(bash(script)));
    let cap = MemoryCap::new(128);
    let worker = local.hostpool("worker -w workflows.yaml --shutdown-timeout 100ms");
    let worker = Daemon::spawn(&mut cap.wrap(&worker));
    registered(&local).await;
    let mut floods = vec![];
    for _ in 0..15 {
        floods.push(local.create("w", json!(1)).await);
    }
    for id in floods {
        until("the flood is being stored", async || {
            local.client.logs(id, 0, 1000).await.unwrap().len() == 1000
        })
        .await;
    }

    let quiet = local.create("w", json!(0)).await;
    assert_eq!(end_of(&local.client.wait(quiet).await.unwrap()), "null");
    println!("peak: {} MiB", cap.assert_kept());
    worker.stop().await;
}

#[tokio::test]
async fn only_a_large_output_needs_a_temporary_folder() {
    let local = Local::new().await;
    local.write("workflows.yaml", workflow_file(bash("cat")));
    let mut worker = local.hostpool("worker -w workflows.yaml");
    let _worker = Daemon::spawn(worker.env("TMPDIR", local.path("missing")));
    registered(&local).await;
    for (length, end) in [
        (100_000, "xxx"),
        (1_000_000, "set TMPDIR to a writable folder"),
    ] {
        let id = local.create("w", json!("x".repeat(length))).await;
        assert!(end_of(&local.client.wait(id).await.unwrap()).contains(end));
    }
}

#[tokio::test]
async fn a_small_file_with_a_wide_alias_is_refused() {
    let aliases = vec!["*a"; 20_000].join(",");
    let wide = |item: &str| format!("[{}]", vec![item; 60_000 / item.len()].join(","));
    for anchored in [wide("1"), wide("{a: 1}"), "x".repeat(60_000)] {
        for config in [
            format!("[{aliases}]"),
            format!("{{<<: {{b: [{aliases}]}}}}"),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let stage = format!("{{id: a, exec: [cat], config: [&a {anchored}, {config}]}}");
            std::fs::write(&file, format!("id: w\nstages: [{stage}]")).unwrap();
            let cap = MemoryCap::new(192);
            let check = command(
                BINARY,
                &["workflow", "check", file.path().to_str().unwrap()],
            );
            let causes = ["aliases expanded", "the limit of", "line"];
            cap.wrap(&check).refuses(1, &causes).await;
            assert!(!cap.was_killed());
        }
    }
}

#[tokio::test]
async fn expressions_that_fetch_and_make_large_values_take_turns() {
    let local = Local::new().await;
    let stages = "[{id: small, with: 0}, {id: copy, with: '[input.text]', exec: wc -c}]";
    local.write("workflows.yaml", format!("{{id: w, stages: {stages}}}"));
    let cap = MemoryCap::new(256);
    let _worker = Daemon::spawn(&mut cap.wrap(&local.hostpool("worker -w workflows.yaml")));
    registered(&local).await;
    let create = "SELECT hostpool.create_run('w', json_build_object('text', repeat('x', 24000000)))
                  FROM generate_series(1, 10)";

    for id in local.psql(&[create]).ok().await.lines() {
        let run = local.client.wait(id.parse().unwrap());
        assert_eq!(end_of(&within("the run", run).await.unwrap()), "24000005");
    }
    cap.assert_kept();
}

/// A run that SQL has created has its input checked by the worker.
#[tokio::test]
async fn a_worker_checks_a_deep_input_and_a_large_one_in_little_memory() {
    let local = Local::new().await;
    let node = |op| json!({"type": "object", "properties": {"op": {"const": op}, "of": {"items": {"$ref": "#"}}}});
    let schema = json!({"oneOf": [node("and"), node("or")]});
    let stages = json!([{"id": "a", "exec": ["true"]}]);
    let file = json!({"id": "w", "input": schema, "stages": stages});
    local.write("workflows.yaml", file.to_string());
    let cap = MemoryCap::new(256);
    let _worker = Daemon::spawn(&mut cap.wrap(&local.hostpool("worker -w workflows.yaml")));
    registered(&local).await;

    let deep = r#"repeat('{"op":"and","of":[', 20) || '7' || repeat(']}', 20)"#;
    let large = r#"'{"op":"or","rows":[' || repeat('{"id":1,"name":"abc"},', 1400000) || '0]}'"#;
    for (input, end) in [(deep, "INVALID_INPUT"), (large, "null")] {
        let create = format!("SELECT hostpool.create_run('w', ({input})::json)");
        let id = local.psql(&[&create]).ok().await.trim().parse().unwrap();
        let run = within("the run", local.client.wait(id)).await.unwrap();
        assert!(end_of(&run).starts_with(end), "{}", end_of(&run));
    }
    cap.assert_kept();
}
