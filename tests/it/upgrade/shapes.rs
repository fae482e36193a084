//! Release 0.1 beside workflows with children and clean-ups.

use hostpool::RunStatus;

use super::site::Release::{New, Old};
use super::site::{Site, start_worker};
use crate::common::programs::Finish;

const CHILD: &str = "{id: child, stages: [{id: approve, signal: {timeout: 7d}}]}";
const PARENT: &str = r#"
id: parent
stages:
  - {id: reserve, exec: [cat], undo: {exec: [touch, undone]}}
  - {id: each, map: {workflow: child, maxConcurrent: 1}}
"#;

#[tokio::test]
async fn an_old_worker_runs_children_and_old_commands_cannot_break_their_family() {
    let site = Site::new().await;
    site.0.write("child.yaml", CHILD);
    site.0.write("parent.yaml", PARENT);
    let _new = start_worker(&mut site.hostpool(New, "worker -w parent.yaml"), "New").await;
    let _old = start_worker(&mut site.hostpool(Old, "worker -w child.yaml"), "Old").await;
    let parent = site.create(Old, "parent --input [1,2,3]").await;
    let next_child = async || {
        let waiting = "job WHERE state = 'waiting' AND parent_id IS NOT NULL";
        site.wait_for(waiting).await;
        let id = sqlx::query_scalar(sqlx::AssertSqlSafe(format!(
            "SELECT run_id::text FROM {waiting}"
        )));
        let id: String = id.fetch_one(&mut site.sql("").await).await.unwrap();
        id
    };
    let refuses = async |words: String| {
        let ended = site.hostpool(Old, &words).exits(1).await;
        assert!(
            (ended.stdout + &ended.stderr).contains("needs a newer hostpool"),
            "{words}"
        );
    };

    let first = next_child().await;
    site.hostpool(Old, &format!("run signal {first} approve"))
        .ok()
        .await;
    site.wait_for(&format!(
        "stage WHERE run_id = '{first}' AND worker_id = 'Old'"
    ))
    .await;
    refuses(format!("run cancel {parent}")).await;
    refuses("run purge --workflow child --older-than 0".into()).await;
    let second = next_child().await;
    site.hostpool(Old, &format!("run cancel {second}"))
        .ok()
        .await;

    let run = site.0.client.wait(parent).await.unwrap();
    assert_eq!(run.status, RunStatus::Failed);
    assert_eq!(site.count("cleanup WHERE status = 'COMPLETED'").await, 1);
    assert_eq!(site.count("job").await, 0);
}
