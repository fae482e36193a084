//! `hostpool dev`.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::Uri;
use hostpool::testing::Postgres;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::process::Command;

use crate::local::*;

/// An empty folder that PostgreSQL can enter, should it run as another user.
fn folder() -> TempDir {
    tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o755))
        .tempdir()
        .unwrap()
}

fn hostpool(folder: &TempDir, words: &str) -> Command {
    let mut command = command(BINARY, &words.split(' ').collect::<Vec<_>>());
    command.current_dir(folder);
    command
}

const DEV: &str = "dev --listen 127.0.0.1:0";

#[tokio::test]
async fn it_runs_the_sample_is_found_by_other_commands_and_keeps_its_data() {
    let folder = folder();
    let mut dev = Daemon::start(&mut hostpool(&folder, DEV)).await;
    dev.prints("COMPLETED").await;
    dev.prints(r#""lines": 3"#).await;
    let run = hostpool(&folder, "run create analyse --wait --input")
        .arg(r#"{"text": "one two three"}"#)
        .json()
        .await;
    assert_eq!(run["output"]["words"], 3);
    for path in ["/", "/v1/runs", "/metrics", "/readyz"] {
        assert_eq!(
            http()
                .get(format!("{}{path}", dev.url))
                .send()
                .await
                .unwrap()
                .status(),
            200,
            "{path}"
        );
    }
    hostpool(&folder, DEV)
        .refuses(1, &["already running"])
        .await;
    dev.stop().await;
    hostpool(&folder, "run list")
        .refuses(2, &["hostpool dev"])
        .await;

    // Dropping it is SIGKILL, which the next start gets over, without waiting for the lease of the
    // stage that it was in.
    let once = "{id: once, stages: [{id: a, exec: [sh, -c, \
                'mkdir began || exit 0; while kill -0 $PPID; do sleep 0.1; done']}]}";
    std::fs::write(folder.path().join("once.yaml"), once).unwrap();
    let with_file = format!("{DEV} -w once.yaml");
    let killed = Daemon::start(&mut hostpool(&folder, &with_file)).await;
    let cut_short = hostpool(&folder, "run create once").json().await;
    until("the stage has begun", async || {
        folder.path().join("began").exists()
    })
    .await;
    drop(killed);
    until("the killed one is gone", async || {
        hostpool(&folder, "run list").given(b"").await.code == 2
    })
    .await;
    let dev = Daemon::start(&mut hostpool(&folder, &with_file)).await;
    hostpool(&folder, "run wait")
        .arg(cut_short["runId"].as_str().unwrap())
        .ok()
        .await;
    assert_eq!(
        hostpool(&folder, "run get")
            .arg(run["runId"].as_str().unwrap())
            .json()
            .await,
        run
    );
    dev.stop().await;
}

#[tokio::test]
async fn it_uses_a_given_database_and_given_workflows() {
    let local = Local::new().await;
    let dev = Daemon::start(local.hostpool(DEV).args(["-w", "workflows.yaml"])).await;
    local.hostpool("run create echo --wait").ok().await;
    let listed: Value = http()
        .get(format!("{}/v1/runs", dev.url))
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap();
    assert_eq!(listed["runs"].as_array().unwrap().len(), 1);
    assert!(!local.path(".hostpool").exists());
    dev.stop().await;
}

/// A release whose programs call those of this machine. Its `postgres` first runs `prelude`.
async fn release(prelude: &str) -> Vec<u8> {
    let (folder, installed) = (folder(), Postgres::find_binaries().unwrap());
    let bin = folder.path().join("postgresql/bin");
    std::fs::create_dir_all(&bin).unwrap();
    for program in ["initdb", "postgres", "pg_ctl"] {
        let prelude = if program == "postgres" { prelude } else { "" };
        std::fs::write(
            bin.join(program),
            format!(
                "#!/bin/sh\n{prelude}\nexec '{}' \"$@\"\n",
                installed.join(program).display()
            ),
        )
        .unwrap();
        std::fs::set_permissions(bin.join(program), PermissionsExt::from_mode(0o755)).unwrap();
    }
    command("tar", &["czf", "release.tar.gz", "postgresql"])
        .current_dir(&folder)
        .ok()
        .await;
    std::fs::read(folder.path().join("release.tar.gz")).unwrap()
}

#[tokio::test]
async fn without_postgresql_it_downloads_one_once_and_checks_it() {
    let (folder, release, downloads) = (folder(), release("").await, Arc::new(AtomicUsize::new(0)));
    let (checksum, counted) = (
        format!(
            "{}  postgresql.tar.gz\n",
            hex::encode(Sha256::digest(&release))
        ),
        downloads.clone(),
    );
    let mirror =
        serve(Router::new().fallback(
            async move |uri: Uri| match uri.path().ends_with(".sha256") {
                true => checksum.into_bytes(),
                // The first download is cut short.
                false if counted.fetch_add(1, Ordering::SeqCst) == 0 => release[..100].to_vec(),
                false => release,
            },
        ))
        .await;
    let dev = || {
        let mut dev = hostpool(&folder, &format!("{DEV} --postgres-mirror {mirror}"));
        dev.env("HOSTPOOL_POSTGRES_BIN", folder.path());
        dev
    };

    dev()
        .refuses(1, &["does not match its SHA-256", "DATABASE_URL"])
        .await;
    for _ in 0..2 {
        let mut running = Daemon::spawn(&mut dev());
        running.prints("COMPLETED").await;
        running.stop().await;
    }
    assert_eq!(downloads.load(Ordering::SeqCst), 2);
}

/// `dev` on a machine without PostgreSQL, with a mirror that has `release`.
async fn dev_with_download(folder: &TempDir, release: Vec<u8>) -> Command {
    let checksum = hex::encode(Sha256::digest(&release)).into_bytes();
    let files = async move |uri: Uri| {
        if uri.path().ends_with(".sha256") {
            checksum
        } else {
            release
        }
    };
    let mirror = serve(Router::new().fallback(files)).await;
    let mut dev = hostpool(folder, &format!("{DEV} --postgres-mirror {mirror}"));
    dev.env("HOSTPOOL_POSTGRES_BIN", folder.path());
    dev
}

#[tokio::test]
async fn a_download_that_lacks_a_library_is_reported_with_the_way_out() {
    // What the loader does on Ubuntu 25.10, which has a later libxml2.
    let loader = "echo 'error while loading shared libraries: libxml2.so.2' >&2; exit 127";
    let folder = folder();
    let mut dev = dev_with_download(&folder, release(loader).await).await;
    dev.refuses(1, &["libxml2.so.2", "apt install postgresql"])
        .await;
}

#[tokio::test]
async fn it_starts_in_a_closed_folder_with_a_locale_whatever_psqls_variables_say() {
    // What the server does on macOS.
    let needs_locale =
        r#"[ "$LC_ALL" ] || { echo 'postmaster became multithreaded' >&2; exit 1; }"#;
    let folder = folder();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o700)).unwrap();
    let mut dev = dev_with_download(&folder, release(needs_locale).await).await;
    dev.env("PGSSLMODE", "require")
        .env("PGCHANNELBINDING", "require");
    let mut dev = Daemon::spawn(&mut dev);
    dev.prints("COMPLETED").await;
    dev.stop().await;
}
