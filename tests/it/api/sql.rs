//! `hostpool.create_run`, called from psql.

use hostpool::{Failure, RunStatus};
use serde_json::json;

use crate::local::*;

#[tokio::test]
async fn a_run_exists_only_if_the_callers_transaction_commits() {
    let (local, _worker) = Local::with_worker().await;
    local
        .psql(&["CREATE TABLE orders (id int, note text)"])
        .ok()
        .await;
    let order = |end| {
        let insert = format!("INSERT INTO orders VALUES (7, $text${HOSTILE}$text$)");
        local.psql(&[
            "BEGIN",
            &insert,
            "SELECT hostpool.create_run('echo', to_jsonb(orders), 'order-7') FROM orders",
            end,
        ])
    };

    order("ROLLBACK").ok().await;
    assert!(
        local
            .client
            .list(&Default::default())
            .await
            .unwrap()
            .is_empty()
    );
    let id = order("COMMIT").ok().await;
    assert_eq!(
        local.hostpool("run wait").arg(id.trim()).json().await["output"],
        json!({"id": 7, "note": HOSTILE})
    );

    // A key is the same key from every interface.
    let input = json!({"note": HOSTILE, "id": 7}).to_string();
    assert_eq!(
        local
            .hostpool("run create echo --idempotency-key order-7 --input")
            .arg(input)
            .json()
            .await["runId"],
        id.trim()
    );
}

#[tokio::test]
async fn the_host_fails_a_run_whose_input_does_not_fit() {
    let (local, _worker) = Local::with_worker().await;
    let id = local
        .psql(&[r#"SELECT hostpool.create_run('approval', '{"amount": "five"}')"#])
        .ok()
        .await
        .parse()
        .unwrap();
    let run = local.client.wait(id).await.unwrap();
    let error = run.error.as_ref().unwrap();
    assert!(
        run.status == RunStatus::Failed
            && error.code == Failure::INVALID_INPUT
            && error.message.contains("amount"),
        "{run:?}"
    );
    assert!(
        local.client.logs(id, 0, 10).await.unwrap().is_empty(),
        "no stage ran"
    );
}

#[tokio::test]
async fn each_refusal_has_its_own_sqlstate() {
    let (local, _worker) = Local::with_worker().await;
    local
        .psql(&["SELECT hostpool.create_run('echo', '1', 'k')"])
        .ok()
        .await;
    let cases = [
        ("'nothing', '1'", "HP001"),
        ("'echo', '2', 'k'", "HP004"),
        ("'echo', NULL", "HP005"),
        ("'echo', repeat('1', 33 * 1024 * 1024)", "HP005"),
        ("'echo', '{a}'", "22P02"),
    ];
    for (arguments, state) in cases {
        local
            .psql(&[&format!("SELECT hostpool.create_run({arguments})")])
            .refuses(1, &[state])
            .await;
    }
}
