//! The examples of the manual's pages on the CLI, the API and SQL.

use crate::common::manual::blocks;
use crate::local::*;

#[tokio::test]
async fn the_examples_work() {
    let local = Local::new().await;
    let dev = Daemon::start(&mut local.hostpool("dev --listen 127.0.0.1:0")).await;
    for example in ["docs/cli.md", "docs/api.md"]
        .into_iter()
        .flat_map(|page| blocks(page, "sh"))
    {
        let script = format!(
            "hostpool() {{ \"$0\" \"$@\"; }}\n{}",
            example.replace("http://127.0.0.1:7420", &dev.url)
        );
        local
            .command("bash", &["-euo", "pipefail", "-c", &script, BINARY])
            .ok()
            .await;
    }

    let [create, grants] = &blocks("docs/api.md", "sql")[..] else {
        panic!("the SQL examples have changed")
    };
    let role = format!("shop_{:x}", rand::random::<u32>());
    let as_role: [&str; 4] = [
        &format!("CREATE ROLE {role}"),
        &grants.replace("shop", &role),
        &format!("SET ROLE {role}"),
        create,
    ];
    let id = local.psql(&as_role).ok().await;
    assert_eq!(
        local.hostpool("run wait").arg(id.trim()).json().await["output"]["words"],
        4
    );
}
