//! A thousand connections at once.

use futures::future::join_all;
use hostpool::{Json, NewRun, RunId, Timestamp};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Duration, timeout};

use super::*;
use crate::common::patience::PATIENCE;

fn allow_thousands_of_sockets() {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, 10_000.clamp(soft, hard), hard).unwrap();
}

/// Sends `drop` twice a second until the server hangs up, and returns what the server said.
async fn dribble(mut stream: TcpStream, drop: &str) -> String {
    let mut said = vec![];
    while timeout(Duration::from_millis(500), stream.read_to_end(&mut said))
        .await
        .is_err()
    {
        let _ = stream.write_all(drop.as_bytes()).await;
    }
    String::from_utf8_lossy(&said).into()
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_and_dribbling_sockets_time_out_and_leave_room_for_the_health_check() {
    allow_thousands_of_sockets();
    let local = Local::new().await;
    let script = r#"ulimit -n 1024 && exec "$0" serve --listen 127.0.0.1:0"#;
    let api = Api(Daemon::start(&mut local.command("sh", &["-c", script, BINARY])).await);
    let slow_body = "POST /v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n";
    let kinds = [
        ("", ""),
        ("GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n", ""),
        ("GET /healthz HTTP/1.1\r\nX-Slow: ", "x"),
        (slow_body, " "),
    ];
    let mut sockets = vec![];
    for (start, drop) in kinds.into_iter().cycle().take(1000) {
        sockets.push(tokio::spawn(dribble(api.connect(start).await, drop)));
    }
    assert_eq!(api.get("/healthz").await.status, 200);

    let said = timeout(PATIENCE, join_all(sockets))
        .await
        .expect("a socket was kept");
    let mut to_slow_bodies = said.iter().skip(3).step_by(4).flatten();
    assert!(to_slow_bodies.any(|said| said.starts_with("HTTP/1.1 408")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_reads_its_run_again_only_when_that_has_ended() {
    allow_thousands_of_sockets();
    let (local, worker) = Local::with_worker().await;
    worker.stop().await;
    let later = Timestamp::now() + Duration::from_secs(3600);
    let runs = NewRun::batch("echo", vec![Json::null(); 1000]).start_at(later);
    let created = local.client.create_batch(runs, |_| ()).await.unwrap();
    let ids: Vec<RunId> = created.iter().map(|run| run.run_id).collect();
    let named = [("PGAPPNAME", "crowded")];
    let api = Api(Daemon::start(local.hostpool("serve --listen 127.0.0.1:0").envs(named)).await);
    let mut waiters = vec![];
    for id in &ids {
        let request = format!(
            "GET /v1/runs/{id}/wait?timeout=300 HTTP/1.1\r\n\
             Host: localhost\r\nConnection: close\r\n\r\n"
        );
        waiters.push(api.connect(&request).await);
    }
    let answers = async |stream: &mut TcpStream| {
        let mut answer = String::new();
        timeout(PATIENCE, stream.read_to_string(&mut answer))
            .await
            .unwrap()
            .unwrap();
        assert!(answer.contains(r#""status":"CANCELLED""#), "{answer}");
    };

    // Each of these ends is a notice about the workflow of all the others.
    for (id, waiter) in ids.iter().zip(&mut waiters).rev().take(20) {
        local.client.cancel(*id, None).await.unwrap();
        answers(waiter).await;
    }
    local.client.cancel_all(&ids, None).await.unwrap();
    for waiter in &mut waiters[..980] {
        answers(waiter).await;
    }

    // A read of an open run looks for its progress in the journal. A backend reports as it ends.
    api.0.stop().await;
    let reads = "SELECT idx_scan FROM pg_stat_user_tables WHERE relname = 'journal'
                 AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'crowded')";
    let reads: u32 = eventually("the server's backends have ended", async || {
        local.psql(&[reads]).ok().await.trim().parse().ok()
    })
    .await;
    assert!((500..=3000).contains(&reads), "{reads} reads");
}
