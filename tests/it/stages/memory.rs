//! Floods and files that would take a worker past its memory.

use serde_json::json;

use super::{bash, end_of, registered, workflow_file};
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
            let stage = format!("{{id: a, exec: cat, config: {config}}}");
            std::fs::write(
                &file,
                format!("x-a: &a {anchored}\nid: w\nstages: [{stage}]"),
            )
            .unwrap();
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
