//! The console, in a real browser.

mod browser;
mod shapes;

use axum::Router;
use axum::response::Html;
use hostpool::NewRun;
use hostpool::{Json, RunStatus};
use serde_json::json;

use self::browser::Browser;
use crate::local::*;

#[tokio::test]
async fn the_overview_leads_from_a_failure_to_its_cause_and_its_redrive() {
    let (local, _worker) = Local::with_worker().await;
    let (server, browser) = (local.server(&[]).await, Browser::start().await);
    browser.open(&server.url).await;
    browser.shows("#failures", "No run has failed").await;
    browser.evaluate("window.neverReloaded = true").await;

    local
        .client
        .create_batch(NewRun::batch("echo", vec![Json::null(); 60]), |_| ())
        .await
        .unwrap();
    let id = local.failed_run("the ledger is locked").await;
    until("the tiles count the runs", async || {
        browser.texts(".tile b").await == ["0", "60", "1", "1"]
    })
    .await;
    browser.shows(".chart.bad rect", "UTC: 1").await;
    browser.shows("#failures", "the ledger is locked").await;
    assert_eq!(browser.evaluate("window.neverReloaded").await, true);
    browser.screenshot("overview").await;

    browser.click("nav a[href='/runs']").await;
    browser.shows("#pages", "Older").await;
    assert_eq!(browser.texts("#runs tbody tr").await.len(), 50);
    browser.screenshot("runs").await;
    browser.click("a[rel=next]").await;
    browser.shows("#pages", "Newest").await;
    assert_eq!(browser.texts("#runs tbody tr").await.len(), 11);
    browser.click("option[value=FAILED]").await;
    until("only the failed run is listed", async || {
        browser.texts("#runs tbody a").await == [id.to_string()]
    })
    .await;

    browser.click("#runs tbody a").await;
    browser.shows("#error", "the ledger is locked").await;
    browser.shows("#logs", "the ledger is locked").await;
    local.write("mended", "");
    browser.click("[popovertarget=redrive]").await;
    browser.click("#redrive button").await;
    browser.shows("h1", "Completed").await;
    browser.shows("#timeline .part", "attempt 1").await;
    browser
        .shows("#output", r#""text": "the ledger is locked""#)
        .await;
    browser.assert_no_errors().await;

    server.stop().await;
    browser.shows(".pulse", "Not updating").await;
}

#[tokio::test]
async fn a_waiting_run_is_signalled_and_another_cancelled() {
    let (local, worker) = Local::with_worker().await;
    let (server, browser) = (local.server(&[]).await, Browser::start().await);
    let (approved, cancelled) = (local.waiting_run().await, local.waiting_run().await);
    browser
        .open(&format!("{}/runs/{approved}?stage=prepare", server.url))
        .await;
    browser.shows("#timeline", "waits for signal approve").await;
    browser.shows("#output", r#""amount": 5"#).await;
    browser.click("[popovertarget=signal]").await;
    browser
        .write("#signal textarea", r#"{"by": "finance"}"#)
        .await;
    // What is being typed outlasts an update.
    let axis = browser.texts("#timeline .axis").await;
    until("the page has been updated", async || {
        browser.texts("#timeline .axis").await != axis
    })
    .await;
    browser.screenshot("signal").await;
    browser.click("#signal button").await;
    browser.shows("#output", r#""by": "finance""#).await;
    browser.shows("h1", "Completed").await;

    worker.stop().await;
    browser.open(&server.url).await;
    browser
        .shows(
            "#concerns",
            "No live host serves approval@1, which has 1 open run",
        )
        .await;
    browser.click("#concerns a").await;
    browser.shows("#workflows", "Unserved").await;
    browser.screenshot("workflows").await;
    browser.write("[name=id]", &format!("{cancelled}\n")).await;
    browser.click("[popovertarget=cancel]").await;
    browser.write("#cancel input", "a duplicate\n").await;
    browser.shows("#error", "CANCELLED a duplicate").await;
    assert_eq!(
        local.client.get(cancelled).await.unwrap().status,
        RunStatus::Cancelled
    );
    browser.assert_no_errors().await;
}

#[tokio::test]
async fn a_failing_sink_is_shown_and_its_dead_letters_are_released() {
    let (local, _worker, webhook, runs) = Local::with_dead_letters(2).await;
    let (server, browser) = (local.server(&[]).await, Browser::start().await);
    browser.open(&server.url).await;
    browser.shows("#concerns", "echo has 2 dead letters").await;
    browser.click("#concerns a[href='/events']").await;
    browser.shows("#letters", "503").await;
    browser.screenshot("events").await;

    webhook.mend();
    browser
        .click(&format!("[popovertarget=discard-{}]", runs[0]))
        .await;
    browser.click(&format!("#discard-{} button", runs[0])).await;
    browser.shows("#letters header", "Replay all 1").await;
    browser.click("#letters td button").await;
    browser
        .shows("#letters", "No event has been given up on")
        .await;
    assert!(!webhook.got_first_event_of(runs[0]).await);
    assert!(webhook.got_first_event_of(runs[1]).await);

    let broken = Webhook::refusing().await;
    let _other = local
        .worker(&["--worker-id", "unlucky", "--event-sink", &broken.url])
        .await;
    local.create("echo", json!({})).await;
    browser.click("nav a[href='/hosts']").await;
    browser.shows("#hosts", "Degraded").await;
    browser.shows("#hosts", "503").await;
    browser.screenshot("hosts").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
async fn hostile_text_is_text_on_every_page() {
    let local = Local::new().await;
    local.write(
        "named.yaml",
        json!({"id": "<b>\"'&", "version": "<i>", "stages": [{"id": "<u>", "name": "<img src=x>", "exec": ["cat"]}]}).to_string(),
    );
    let _worker = local
        .worker(&["-w", "named.yaml", "--worker-id", HOSTILE])
        .await;
    let (server, browser) = (local.server(&[]).await, Browser::start().await);
    let failed = local.failed_run(HOSTILE).await;
    let named = local
        .client
        .create(NewRun::new("<b>\"'&", HOSTILE).idempotency_key(HOSTILE))
        .await
        .unwrap()
        .run_id;
    local.client.wait(named).await.unwrap();
    let reflected: String = url::form_urlencoded::byte_serialize(HOSTILE.as_bytes()).collect();

    let pages = [
        ("/".into(), &["#failures"][..]),
        ("/runs".into(), &["#runs"]),
        (
            format!("/runs/{failed}"),
            &["#error", "#timeline", "#input", "#logs"],
        ),
        (format!("/runs/{named}"), &["#facts", "#output"]),
        ("/workflows".into(), &["#workflows"]),
        ("/hosts".into(), &["#hosts"]),
        (format!("/runs?workflow={reflected}"), &[".alert"]),
    ];
    for (path, parts) in pages {
        browser.open(&format!("{}{path}", server.url)).await;
        for part in parts {
            assert_shown_as_text(&browser.texts(part).await.concat());
        }
        assert_eq!(
            browser.texts("main :is(script, img, i, u)").await,
            [""; 0],
            "{path}"
        );
    }
    browser.open(&format!("{}/runs/{named}", server.url)).await;
    browser.click("h1 a").await;
    browser.shows("option:checked", "<b>\"'&").await;
    assert_eq!(browser.texts("#runs tbody a").await, [named.to_string()]);
}

#[tokio::test]
async fn a_page_on_another_origin_can_neither_read_nor_drive_it_even_when_signed_in() {
    let (local, _worker) = Local::with_worker().await;
    let (token, id) = ("correct-horse-battery-staple", local.waiting_run().await);
    let (open, guarded, browser) = (
        local.server(&[]).await,
        local.server(&["--api-token", token]).await,
        Browser::start().await,
    );

    browser.open(&format!("{}/runs/{id}", guarded.url)).await;
    browser
        .write("[name=token]", "a-wrong-token-that-is-long\n")
        .await;
    browser.shows(".alert", "not this server's token").await;
    browser.screenshot("sign-in").await;
    browser.write("[name=token]", &format!("{token}\n")).await;
    browser.shows("#heading", &id.to_string()).await;

    // Another port is the same site, so the browser sends the session's cookie.
    for server in [&open.url, &guarded.url] {
        let form = format!(
            r#"<form method="post" action="{server}/runs/{id}/cancel"><button name="reason">Go</button></form>"#
        );
        browser
            .open(&serve(Router::new().fallback(async || Html(form))).await)
            .await;
        let read = format!(
            "fetch('{server}/v1/runs', {{credentials: 'include'}}).then(() => 'read', () => 'refused')"
        );
        assert_eq!(browser.evaluate(&read).await, "refused");
        let drive = format!(
            "fetch('{server}/v1/runs/{id}/cancel', {{method: 'POST', mode: 'no-cors', credentials: 'include'}}).catch(() => 0)"
        );
        browser.evaluate(&drive).await;
        browser.click("button").await;
        browser.shows("body", "another origin").await;
    }
    browser
        .open(&open.url.replace("127.0.0.1", "rebound.test"))
        .await;
    browser.shows("body", "only as localhost").await;
    assert_eq!(
        local.client.get(id).await.unwrap().status,
        RunStatus::Running
    );

    browser.open(&guarded.url).await;
    browser.click("[action='/sign-out'] button").await;
    browser.shows("label", "API token").await;
}

#[tokio::test]
async fn a_run_is_a_timeline_with_all_that_it_recorded() {
    let browser = Browser::start().await;
    let (local, _worker, id) = Local::with_invoice().await;
    let server = local.server(&[]).await;
    browser.open(&format!("{}/runs/{id}", server.url)).await;
    browser.click("[href^='?stage=render']").await;
    browser.shows("#output", r#""pages": 2"#).await;
    browser.evaluate("scrollTo(0, 0)").await;
    browser.screenshot("run").await;

    let rows = [
        "fetch",
        "attempt 1",
        "score",
        "render",
        "settle",
        "sleep",
        "approve",
        "signal approve",
        "send",
    ];
    assert_eq!(browser.texts("#timeline td:first-child").await, rows);
    let edges = "[...document.querySelectorAll('#timeline rect')].map((bar) => bar.getBoundingClientRect()).map((box) => [box.left, box.right])";
    let bars: Vec<[f64; 2]> = serde_json::from_value(browser.evaluate(edges).await).unwrap();
    let [fetch, first_attempt, score, render, settle, ..] = bars[..] else {
        panic!("{bars:?}")
    };
    let precedes = |a: [f64; 2], b: [f64; 2]| a[1] <= b[0] + 1.0;
    assert!(
        precedes(first_attempt, fetch) && precedes(fetch, score) && precedes(score, settle),
        "{bars:?}"
    );
    assert!(
        !precedes(score, render) && !precedes(render, score),
        "{bars:?}"
    );
    for (part, text) in [
        ("#timeline", "answered 503"),
        ("#facts", "1,840"),
        ("#logs", "page 1 of 2"),
        ("#records", "invoice.html"),
        ("#records", "low"),
    ] {
        browser.shows(part, text).await;
    }
    browser.assert_no_errors().await;
}

#[tokio::test]
async fn the_charts_add_up_revisions_and_see_a_backlog_that_does_not_move() {
    let local = Local::new().await;
    local.write(
        "stuck.yaml",
        "{id: stuck, stages: [{id: nap, exec: [sleep, '600']}]}",
    );
    let worker = local
        .worker(&[
            "-w",
            "stuck.yaml",
            "--concurrency",
            "1",
            "--shutdown-timeout",
            "0",
        ])
        .await;
    local
        .client
        .create_batch(NewRun::batch("stuck", vec![Json::null(); 8]), |_| ())
        .await
        .unwrap();
    worker.stop().await;
    local.hostpool("run cancel --all").ok().await;
    // Three hours ago, each of two revisions ended runs of `echo` and saw the same backlog.
    let earlier = "INSERT INTO hostpool.tally SELECT date_trunc('minute', now()) - interval '3 hours', id, revision, 600, 2, 40
                   FROM hostpool.definition, generate_series(1, 2) AS revision WHERE workflow = 'echo'";
    local.psql(&[earlier]).ok().await;

    let (server, browser) = (local.server(&[]).await, Browser::start().await);
    let bars = async |query: &str| {
        browser.open(&format!("{}/?{query}", server.url)).await;
        browser
            .texts(".chart rect")
            .await
            .iter()
            .map(|tip| tip.split_once(": ").unwrap().1.to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(bars("hours=6&workflow=echo").await, ["1,200", "40", "4"]);
    assert_eq!(bars("hours=1&workflow=echo").await, [""; 0]);
    // The worker may have stopped before or after taking one.
    assert!(["7", "8"].contains(&&*bars("workflow=stuck").await[0]));
}

#[tokio::test]
async fn the_search_box_takes_a_key_a_pasted_id_or_a_label() {
    let (local, _worker) = Local::with_worker().await;
    let server = local.server(&[]).await;
    let create = async |workflow, key| {
        let run = NewRun::new(workflow, 0)
            .idempotency_key(key)
            .label("tenant", "a&b");
        local.client.create(run).await.unwrap().run_id
    };
    let id = create("echo", "1041").await;
    create("echo", "twice").await;
    create("fragile", "twice").await;
    let get = async |path: &str| {
        http()
            .get(format!("{}{path}", server.url))
            .send()
            .await
            .unwrap()
    };

    let page = format!("/runs/{id}");
    let cases = [
        ("1041".into(), page.as_str()),
        (format!("run={id},"), &page),
        (format!("+%22{id}%22,"), &page),
        ("twice".into(), "/runs?key=twice"),
        ("tenant=a%26b".into(), "/runs?label=tenant%3Da%26b"),
    ];
    for (typed, destination) in cases {
        let answer = get(&format!("/runs?id={typed}")).await;
        assert_eq!(answer.headers()["location"], destination, "{typed}");
    }
    let shown = get(&page).await.text().await.unwrap();
    assert!(
        shown.contains(r#"href="/runs?label=tenant%3Da%26b""#),
        "{shown}"
    );
    for (query, runs) in [
        ("label=tenant%3Da%26b&error=&status=", 3),
        ("key=twice", 2),
        ("key=none", 0),
    ] {
        let list = get(&format!("/runs?{query}")).await.text().await.unwrap();
        assert_eq!(list.matches(r#"href="/runs/"#).count(), runs, "{query}");
    }
}
