//! The examples of the manual's pages on the CLI, the API and SQL.

use crate::local::*;

/// The blocks of `language` in a page of the manual.
fn examples<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    Some(blocks.collect::<Vec<_>>()).filter(|blocks| !blocks.is_empty()).expect("the page has examples")
}

#[tokio::test]
async fn the_examples_work() {
    let (cli, api) = (include_str!("../../../docs/cli.md"), include_str!("../../../docs/api.md"));
    let local = Local::new().await;
    let dev = Daemon::start(&mut local.hostpool("dev --listen 127.0.0.1:0")).await;
    for example in examples(cli, "sh").into_iter().chain(examples(api, "sh")) {
        let script = format!("hostpool() {{ \"$0\" \"$@\"; }}\n{}", example.replace("http://127.0.0.1:7420", &dev.url));
        local.command("bash", &["-euo", "pipefail", "-c", &script, BINARY]).ok().await;
    }

    let [create, grants] = examples(api, "sql")[..] else { panic!("the SQL examples have changed") };
    let role = format!("shop_{:x}", rand::random::<u32>());
    let as_role = [&format!("CREATE ROLE {role}"), &grants.replace("shop", &role), &format!("SET ROLE {role}"), create];
    let id = local.psql(&as_role).ok().await;
    assert_eq!(local.hostpool("run wait").arg(id.trim()).json().await["output"]["words"], 4);
}
