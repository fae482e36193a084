//! Schemas that are small as text, and large or deep once their references are followed.

use serde_json::{Map, Value, json};

use crate::api::memory_cap::MemoryCap;
use crate::local::*;

fn workflow(types: Map<String, Value>) -> String {
    let parallel = json!([{"id": "b", "exec": ["cat"]}, {"id": "c", "sleep": "1s"}]);
    let workflow = json!({
        "id": "w",
        "input": {"$defs": types, "$ref": "#/$defs/T0"},
        "stages": [{"id": "a", "exec": ["cat"]}, {"parallel": parallel}],
    });
    workflow.to_string()
}

fn refer_to(n: usize) -> Value {
    json!({"$ref": format!("#/$defs/T{n}")})
}

#[tokio::test]
async fn types_that_all_refer_to_each_other_keep_their_version_in_little_memory() {
    let local = Local::new().await;
    let field = |n| {
        (
            format!("t{n}"),
            json!({"anyOf": [refer_to(n), {"type": "null"}]}),
        )
    };
    let each = json!({"type": "object", "properties": Map::from_iter((0..8).map(field))});
    let types = (0..8).map(|n| (format!("T{n}"), each.clone()));
    local.write("w.yaml", workflow(types.collect()));
    let cap = MemoryCap::new(128);
    let check = local.hostpool("workflow check w.yaml -o json");
    let checked = cap.wrap(&check).exits(0).await.json();
    // As release 0.1 computes it.
    assert_eq!(checked[0]["version"], "60c9263f0ab5");
    cap.assert_kept();
}

#[tokio::test]
async fn twenty_thousand_chained_references_are_refused() {
    let local = Local::new().await;
    let mut types = Map::from_iter((0..20_000).map(|n| (format!("T{n}"), refer_to(n + 1))));
    types.insert("T20000".into(), json!({"type": "object"}));
    local.write("w.yaml", workflow(types));
    let refused = local.hostpool("workflow check w.yaml").given(b"").await;
    assert!(
        refused.code > 0 && refused.stderr.contains("limit of 10000 schemas"),
        "{refused:?}"
    );
}
