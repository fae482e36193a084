//! What connections keep after a large statement.

use hostpool::NewRun;

use crate::local::*;

fn heap_kib(process: &Daemon) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let (_, rest) = status.split_once("RssAnon:").unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_worker_keeps_no_room_for_a_large_input_or_output() {
    const KIB: usize = 16 << 10;
    let local = Local::new().await;
    let mut worker = local.hostpool("worker -w workflows.yaml --listen 127.0.0.1:0");
    // So that glibc gives back at once what is freed.
    let worker = Daemon::start(&mut worker).await;
    until("the worker has run something", async || {
        local
            .hostpool("run create echo --wait")
            .given(b"")
            .await
            .code
            == 0
    })
    .await;
    let before = heap_kib(&worker);

    let large = NewRun::new("echo", "x".repeat(KIB << 10));
    let run_id = local.client.create(large).await.unwrap().run_id;
    assert!(local.client.wait(run_id).await.unwrap().output.is_some());

    // Small runs keep the connections from being closed as idle.
    until("the worker is small again", async || {
        local.hostpool("run create echo --wait").ok().await;
        heap_kib(&worker) < before + KIB / 2
    })
    .await;
}
