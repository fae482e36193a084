//! What reaches a terminal, a pipe and a shell.

use std::fs::File;

use crate::local::*;

/// Runs `hostpool` on a pseudo-terminal, and returns all that it drew there.
async fn on_a_terminal(local: &Local, words: &str) -> String {
    let size = nix::pty::Winsize {
        ws_row: 40,
        ws_col: 160,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let terminal = nix::pty::openpty(&size, None).unwrap();
    let mut child = local
        .hostpool(words)
        .env("TERM", "xterm")
        .stdout(terminal.slave.try_clone().unwrap())
        .stderr(terminal.slave)
        .spawn()
        .unwrap();
    let drawn = tokio::task::spawn_blocking(|| {
        let mut drawn = vec![];
        // On Linux, a terminal that nobody writes to any more ends with an error.
        let _ = std::io::copy(&mut File::from(terminal.master), &mut drawn);
        String::from_utf8_lossy(&drawn).into_owned()
    });
    assert!(child.wait().await.unwrap().success());
    drawn.await.unwrap()
}

#[tokio::test]
async fn stages_and_progress_are_drawn_on_a_terminal_only() {
    let local = Local::new().await;
    local.write(
        "slow.yaml",
        "{id: slow, stages: [{id: nap, exec: [sleep, '1']}]}",
    );
    local.write("batch.jsonl", "1\n2\n3\n");
    let _worker = local.worker(&["-w", "slow.yaml"]).await;
    let (one, batch, purge) = (
        "run create slow --wait",
        "run create slow --batch batch.jsonl --wait",
        "run purge --older-than 0",
    );

    let (one_drawn, batch_drawn) =
        tokio::join!(on_a_terminal(&local, one), on_a_terminal(&local, batch));
    assert!(
        one_drawn.contains("RUNNING") && one_drawn.contains("COMPLETED"),
        "{one_drawn}"
    );
    assert!(
        batch_drawn.contains("Running") && batch_drawn.contains("0/3"),
        "{batch_drawn}"
    );
    assert!(on_a_terminal(&local, purge).await.contains("Purging"));
    for words in [one, batch, purge] {
        let Ended { stdout, stderr, .. } =
            local.hostpool(words).env("TERM", "xterm").exits(0).await;
        assert!(
            ["\x1b", "\r", "RUNNING", "0/3", "Purging"]
                .iter()
                .all(|part| !stdout.contains(part) && !stderr.contains(part)),
            "{stdout}{stderr}"
        );
    }
}

#[tokio::test]
async fn hostile_text_is_shown_as_text_and_kept_as_it_was() {
    let (local, worker) = Local::with_worker().await;
    let id = local.failed_run(HOSTILE).await;
    for words in ["get", "logs", "get --stage first"] {
        assert_shown_as_text(&local.hostpool(&format!("run {words} {id}")).ok().await);
        assert_shown_as_text(
            &local
                .hostpool(&format!("run {words} {id} -o json"))
                .ok()
                .await,
        );
    }
    assert_eq!(
        local.hostpool(&format!("run get {id}")).json().await["input"]["text"],
        HOSTILE
    );
    assert_shown_as_text(
        &local
            .hostpool("run create")
            .arg(HOSTILE)
            .exits(1)
            .await
            .stderr,
    );

    let keyed = local
        .hostpool("run create echo --start-at 2999-01-01T00:00:00Z --idempotency-key")
        .arg(HOSTILE)
        .ok()
        .await;
    assert_shown_as_text(&keyed);
    local
        .hostpool("run cancel --workflow echo --reason")
        .arg(HOSTILE)
        .ok()
        .await;
    assert_shown_as_text(&local.hostpool("run list").ok().await);
    assert_shown_as_text(&worker.stop().await);
    assert!(!local.path("owned").exists());
}

#[tokio::test]
async fn a_reader_that_stops_early_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(
        command(BINARY, &["completions", "zsh"])
            .stdout(writer)
            .exits(0)
            .await
            .stderr,
        ""
    );
}

#[tokio::test]
async fn bash_completes_subcommands() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(hostpool run re); COMP_CWORD=2; _hostpool hostpool re run; echo "${COMPREPLY[*]}""#;
    assert_eq!(
        command("bash", &["-c", script, BINARY]).ok().await,
        "redrive\n"
    );
}

#[cfg(feature = "operator")]
#[tokio::test]
async fn under_the_plugins_name_it_is_the_pool_command() {
    let help = command(BINARY, &["status", "--help"])
        .arg0("/usr/local/bin/kubectl-hostpool")
        .ok()
        .await;
    assert!(
        help.contains("--watch") && help.contains("--namespace"),
        "{help}"
    );
}
