//! `serve` under the 512 MiB that the chart gives it.

use super::memory_cap::MemoryCap;
use super::*;

const LIMIT_MIB: u64 = 512;

async fn capped(local: &Local, cap: &MemoryCap) -> Api {
    let serve = local.hostpool("serve --listen 127.0.0.1:0");
    Api(Daemon::start(&mut cap.wrap(&serve)).await)
}

#[tokio::test]
async fn an_idle_server_takes_a_small_part_of_its_memory() {
    let local = Local::new().await;
    let cap = MemoryCap::new(LIMIT_MIB);
    let api = capped(&local, &cap).await;
    api.get("/v1/runs").await.json(200);
    assert!(cap.assert_kept() < LIMIT_MIB / 4);
}
