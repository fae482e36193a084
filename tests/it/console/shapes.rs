//! Children, messages and clean-ups.

use serde_json::json;

use super::Browser;
use crate::local::*;

#[tokio::test]
async fn the_tree_leads_to_a_message_and_the_overview_to_a_failed_cleanup() {
    let (local, _host) = Local::with_family().await;
    let (server, browser) = (local.server(&[]).await, Browser::start().await);
    let input = json!({"items": ["fine", ["fine", "listen"], "fine", "fine"], "refund": "broken"});
    let id = local.packing_order(input).await;
    browser.open(&format!("{}/runs/{id}", server.url)).await;
    browser
        .shows("#timeline", "waits for the children of items")
        .await;
    browser
        .shows("#children", "4 children: 3 completed, 1 open")
        .await;
    browser
        .shows("#children", "2 children: 1 completed, 1 open")
        .await;
    let child = local.children_of(id).await[1];
    let listener = local.children_of(child).await[1];

    browser
        .click(&format!("#children [href='/runs/{listener}']"))
        .await;
    browser.shows("#send [name=name][value=notes]", "").await;
    browser.click("[popovertarget=send]").await;
    browser.write("#send textarea", r#""<i>hello</i>""#).await;
    browser.click("#send button").await;
    browser.shows("#messages", "<i>hello</i>").await;
    browser.shows("#messages", "taken by work/first").await;
    browser.screenshot("messages").await;
    browser.click("[popovertarget=cancel]").await;
    browser.click("#cancel button").await;
    browser.shows("h1", "Cancelled").await;

    browser.click("nav a[href='/']").await;
    browser
        .shows("#concerns", "A clean-up has failed for good")
        .await;
    local.client.wait(id).await.unwrap();
    browser.click("#concerns a").await;
    browser.shows("#runs", "clean-up refund failed").await;
    assert_eq!(browser.texts("#runs tbody a").await, [id.to_string()]);
    browser.screenshot("failed-cleanups").await;
    browser.click("#runs tbody a").await;
    browser.shows("#error", "clean-up refund failed").await;
    browser.shows("#timeline", "refund (undoes charge)").await;
    browser.screenshot("tree").await;
    local.write("mended", "");
    browser.click("[popovertarget=redrive]").await;
    browser
        .shows("#redrive option:checked", "Only the clean-ups")
        .await;
    browser.click("#redrive button").await;
    browser.shows("#timeline", "Undone").await;
    browser.shows("h1", "Failed").await;

    let slow = json!({"items": ["listen"], "refund": "slow"});
    let id = local.packing_order(slow).await;
    browser.open(&format!("{}/runs/{id}", server.url)).await;
    browser.click("[popovertarget=cancel]").await;
    browser.click("#cancel button").await;
    browser
        .shows("#error", "cleaning up, and then ends as cancelled")
        .await;
    // The step of the cancelled stage does not go on while the run cleans up.
    browser.shows("#timeline .part .badge", "Cancelled").await;
    browser.click("[popovertarget=cancel]").await;
    browser.click("#cancel [name=force]").await;
    browser.screenshot("force").await;
    browser.click("#cancel button").await;
    browser.shows("h1", "Cancelled").await;
    browser.assert_no_errors().await;
}
