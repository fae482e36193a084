//! What a command gets, and what becomes of all that it prints.

use serde_json::json;

use super::{Embedded, bash, end_of};
use crate::local::until;

#[tokio::test]
async fn output_that_goes_through_tee_is_kept_every_time() {
    let host = Embedded::with(bash("exec > >(tee -a log); echo 42")).await;
    let runs = futures::future::join_all((0..50).map(|n| host.run(n))).await;
    assert_eq!(runs.iter().map(end_of).collect::<Vec<_>>(), ["42"; 50]);
}

#[tokio::test]
async fn a_slow_filter_is_waited_for() {
    let host = Embedded::with(bash("exec > >(sleep 3; cat); echo 42")).await;
    assert_eq!(end_of(&host.run(0).await), "42");
}

#[tokio::test]
async fn a_background_process_that_holds_stdout_is_stopped() {
    let host = Embedded::with(bash("sleep 600 | cat & echo 42")).await;
    let run = host.run(0).await;
    assert_eq!(end_of(&run), "42");
    assert!(host.log(run.run_id).await[0].contains("in the background is stopped"));
}

#[tokio::test]
async fn a_filter_whose_input_a_background_process_holds_gets_to_print() {
    let scripts = [
        "exec > >(sort); sleep 600 & echo 42",
        "exec > >(sort | sort); sleep 600 | cat & echo 42",
        "exec > >(xargs sh -c 'sleep 1; echo $0'); setsid sleep 600 & echo 42",
    ];
    let check = async |script| {
        let host = Embedded::with(bash(script)).await;
        assert_eq!(end_of(&host.run(0).await), "42", "{script}");
    };
    futures::future::join_all(scripts.map(check)).await;
}

#[tokio::test]
async fn the_time_after_a_command_has_exited_does_not_count_against_its_timeout() {
    // This takes both the wait for the pipes and some of the grace.
    let mut stage = bash("(trap 'sleep 2.5' TERM; sleep 600 & wait) & echo 42");
    stage["timeout"] = json!("2s");
    let host = Embedded::with(stage).await;
    assert_eq!(end_of(&host.run(0).await), "42");
}

#[tokio::test]
async fn the_reason_for_a_failure_is_in_the_error_and_the_log() {
    let host = Embedded::with(bash("bash script")).await;
    for script in [
        "echo card declined; exit 1",
        "echo Error: card declined >&2; seq -f '  at frame %g' 10 >&2; echo Node.js >&2; exit 1",
        r"printf '%s\r' {1..9000} >&2; echo card declined >&2; exit 1",
        "printf %0300000d 0 >&2; echo ' card declined' >&2; exit 1",
        "echo card declined; echo 1",
        "echo $HOSTPOOL_REPORT artifact a missing >&2; echo card declined >&2; exit 1",
    ] {
        std::fs::write(host.folder.path().join("script"), script).unwrap();
        let run = host.run(0).await;
        assert!(end_of(&run).contains("card declined"), "{script}: {run:?}");
        let log = host.log(run.run_id).await;
        assert!(log.concat().contains("card declined"), "{script}");
        assert!(log.len() < 100, "{script}");
    }
}

#[tokio::test]
async fn a_reason_on_stdout_is_logged_beside_noise_on_stderr() {
    let host = Embedded::with(bash("echo noise >&2; echo card declined; exit 1")).await;
    let run = host.run(0).await;
    assert_eq!(host.log(run.run_id).await, ["noise", "card declined"]);
}

#[tokio::test]
async fn a_progress_bar_is_logged_while_it_runs() {
    let host = Embedded::with(bash(r"printf '\r%s%%' {1..50} >&2; sleep 600")).await;
    let id = host.create().await;
    until("its latest state is logged", async || {
        host.log(id).await.last().is_some_and(|line| line == "50%")
    })
    .await;
}

#[tokio::test]
async fn a_command_that_logs_faster_than_it_can_be_stored_loses_no_line() {
    let host = Embedded::with(bash("seq 20000 >&2")).await;
    let run = host.run(0).await;
    let expected: Vec<_> = (1..=20_000).map(|n| n.to_string()).collect();
    assert!(host.log(run.run_id).await == expected);
}

#[tokio::test]
async fn a_command_gets_its_own_variables_and_folder() {
    let host = Embedded::with(json!({
        "exec": "./show.sh 'two words'",
        "cwd": "jobs",
        "env": {"N": 1.5, "DATABASE_URL": "own-${CARGO_PKG_NAME}"},
    }))
    .await;
    let missing = end_of(&host.run(0).await);
    assert!(missing.contains("there is no folder"), "{missing}");

    let script = r#"#!/bin/sh
        echo "$HOSTPOOL_REPORT artifact script show.sh" >&2
        echo "\"$1 $N $DATABASE_URL ${PWD##*/}\"""#;
    // A file that this process has open for writing, and so any child of it, cannot be run.
    let save = r#"mkdir jobs; echo "$0" >jobs/show.sh; chmod +x jobs/show.sh"#;
    let mut save = crate::local::command("sh", &["-c", save, script]);
    crate::local::Finish::ok(save.current_dir(&host.folder)).await;
    let run = host.run(0).await;
    assert_eq!(end_of(&run), r#""two words 1.5 own-hostpool jobs""#);
    let artifact = host.kit.client().artifact(run.run_id, "script").await;
    assert!(artifact.unwrap().starts_with(b"#!/bin/sh"));
}
