//! What a run waits for, and how a wait ended, in the API, the CLI and the console.

use serde_json::json;

use super::*;

#[tokio::test]
async fn every_interface_says_what_a_run_waits_for() {
    let (local, _worker) = Local::with_worker().await;
    let api = Api::start(&local).await;
    let id = local.waiting_run().await;
    let message = "the signal approve, in stage approve";

    let run = api.get(&format!("/v1/runs/{id}")).await.json(200);
    assert_eq!(
        run["waitingFor"],
        json!({"reason": "SIGNAL", "message": message})
    );
    let page = api.get(&format!("/runs/{id}")).await.text;
    assert!(page.contains(&format!("Waits for {message}.")), "{page}");
    let shown = local.hostpool(&format!("run get {id}")).ok().await;
    assert!(shown.contains(&format!("Waits for {message}\n")), "{shown}");
    let mut waiting = Daemon::spawn(&mut local.hostpool(&format!("run wait {id}")));
    waiting
        .prints(&format!("The run waits for {message}."))
        .await;
}

#[tokio::test]
async fn a_step_that_timed_out_is_shown_as_failed() {
    let local = Local::new().await;
    local.write(
        "w.yaml",
        "{id: w, stages: [{id: ok, signal: {timeout: 50ms}}]}",
    );
    let _worker = local.worker(&["-w", "w.yaml"]).await;
    let api = Api::start(&local).await;
    let id = local.create("w", json!({})).await;
    local.client.wait(id).await.unwrap();

    let history = api.get(&format!("/v1/runs/{id}/history")).await.json(200);
    assert_eq!(history["steps"][0]["error"]["code"], "TIMEOUT");
    let page = api.get(&format!("/runs/{id}")).await.text;
    let (_, rest) = page.split_once(r#"<tr class="part">"#).unwrap();
    let (row, _) = rest.split_once("</tr>").unwrap();
    assert!(
        row.contains("lane failed") && row.contains("no signal came"),
        "{row}"
    );
}
