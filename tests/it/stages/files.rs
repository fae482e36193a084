//! Workflow files as people and their programs write them.

use hostpool::testing::TestKit;
use hostpool::{NewRun, Registry};
use serde_json::json;

use super::end_of;

fn load(text: &str) -> hostpool::Result<Registry> {
    Registry::new().load_text("w.yaml", text, ".")
}

fn version(text: &str) -> String {
    load(text).unwrap().workflows()[0].version().to_owned()
}

#[test]
fn a_file_keeps_the_version_that_the_first_release_gave_it() {
    assert_eq!(version(include_str!("scalars.yaml")), "a86fcd41ca02");
}

#[tokio::test]
async fn merge_keys_work_anywhere_and_extension_keys_hold_their_anchors() {
    let text = r#"
x-text: &text {type: string, minLength: 2}
x-region: &region {region: eu, size: 1}
x-retry: &retry {maxAttempts: "1"}
x-env: &env {A: a, B: a}
x-workflow: &workflow {id: w, maxConcurrentRuns: "50"}
x-stage: &stage
  exec: [sh, -c, 'echo "[$HOSTPOOL_CONFIG, \"$A$B\"]"']
<<: *workflow
input:
  properties:
    b: {<<: *text, minLength: 3}
stages:
  - <<: [*stage, {id: a, exec: "false"}]
    config: {size: 2, <<: *region}
    retry: {<<: *retry, delay: 1s}
    env: {<<: *env, B: b}
"#;
    let kit = TestKit::start(load(text).unwrap()).await.unwrap();
    for wrong in [json!({"b": 5}), json!({"b": "ab"})] {
        assert!(kit.run(NewRun::new("w", wrong)).await.is_err());
    }
    let run = kit.run(NewRun::new("w", json!({"b": "abc"}))).await;
    assert_eq!(end_of(&run.unwrap()), r#"[{"region":"eu","size":2}, "ab"]"#);
}

#[test]
fn other_ways_to_write_a_workflow_give_the_same_version() {
    let plain = "{id: w, input: {const: 👍}, stages: [{id: a, http: {url: 'http://a/'}}]}";
    for text in [
        r#"{"id": "w", "input": {"const": "\ud83d\udc4d"}, "stages": [{"id": "a", "http": "http://a/"}]}"#,
        "{\n\t\"id\": \"w\",\n\t\"input\": {\"const\": \"👍\"},\n\t\"stages\": [{\"id\": \"a\", \"http\": \"http://a/\"}]\n}",
        "id: w\ninput: {const: 👍}\nstages:\n- id: a\n  http: ${URL}/x",
    ] {
        assert_eq!(version(text), version(plain), "{text}");
    }
}

#[test]
fn a_dash_is_a_word_of_a_list() {
    let file = |words| format!("{{id: é, input: {{enum: {words}}}, stages: [{{id: a, exec: a}}]}}");
    assert_eq!(
        version(&file(r#"[-, _, a-, "[-]", b -, {c: -}, -]"#)),
        version(&file(r#"["-", _, "a-", "[\x2d]", "b -", {c: "-"}, "-"]"#))
    );
}

#[test]
fn every_stage_of_the_largest_workflow_may_merge_the_same_defaults() {
    let mut text = "id: w\nx-d: &d {exec: a b, retry: {maxAttempts: 2}}\nstages:\n".to_owned();
    for n in 0..10_000 {
        text += &format!("  - {{<<: *d, id: s{n}}}\n");
    }
    assert_eq!(load(&text).unwrap().workflows().len(), 1);
}

#[test]
fn a_value_may_be_nested_as_deep_as_a_payload() {
    let deep = format!("{}{}", "{a: ".repeat(100), "}".repeat(100));
    let text = format!("{{id: w, stages: [{{id: a, exec: a, config: {deep}}}]}}");
    assert_eq!(load(&text).unwrap().workflows().len(), 1);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let cases = [
        ("- id: a\n  exec: a | b", "no shell runs", 4),
        ("- id: a\n  exec: {a: b}", "a string or a list of words", 4),
        ("- id: a\n  exec: ''", "needs a command", 3),
        ("- id: a\n  http: [a]", "a URL, or a request", 4),
        ("- id: a\n  http: a/b", "must be an http://", 3),
        (
            "- {id: a, http: {url: 'http://a', method: FETCH}}",
            "`method` must be",
            3,
        ),
        (
            "- {id: a, http: 'http://a/${PGPASSWORD}'}",
            "own credential",
            3,
        ),
        (
            "- {id: a, exec: a, env: {A: '${DATABASE_URL}'}}",
            "own credential",
            3,
        ),
        (
            "- {id: a, exec: a, env: {HOSTPOOL_ATTEMPT: 1}}",
            "the host sets",
            3,
        ),
        (
            "- {id: a, http: 'http://a', cwd: b}",
            "`cwd` would do nothing",
            3,
        ),
        (
            "- {id: a, sleep: 1s}\n- {id: b, exec: a, needs: [c]}",
            "needs c",
            4,
        ),
        ("- {id: a, exec: a, needs: c}", "expected a list", 3),
        ("- {id: a, exec: a, x-note: 1}", "unknown field `x-note`", 3),
        ("- {id: a, exec: !Sub a}", "unsupported tag", 3),
        ("- {id: a, exec: a}\nstagse: 1", "unknown field `stagse`", 4),
        (
            "- {id: a, exec: a}\nmaxConcurrentRuns: many",
            "a whole number",
            4,
        ),
        (
            "- {id: a, exec: a}\ninput: {type: thing}",
            "not a valid JSON Schema",
            4,
        ),
        ("- {id: a, exec: a}\n- {<<: 1, id: b}", "merge", 4),
        (
            "- &a {id: a, exec: a}\n- {<<: *a, id: b, sleep: 1s}",
            "exactly one of",
            4,
        ),
        ("- {id: a, exec: a, config: \"\\ud83d\"}", "surrogate", 3),
        ("- {id: a, exec: a}\n---\n- a", "expected a mapping", 5),
        (
            "- {id: a, exec: a}\n---\nid: v",
            "missing field `stages`",
            5,
        ),
        (
            "- {id: a, exec: a, retry: {factor: big}}",
            "expected a number",
            3,
        ),
    ];
    let mut wrong = vec![];
    for (stages, cause, line) in cases {
        let error = load(&format!("id: w\nstages:\n{stages}\n")).unwrap_err();
        let error = error.to_string();
        if !error.contains(cause) || !error.contains(&format!("line {line}")) {
            wrong.push((stages, error));
        }
    }
    assert_eq!(wrong, []);
}
