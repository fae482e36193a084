//! Inputs and batches as people save them.

use serde_json::{Value, json};

use crate::local::*;

fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    vec![
        text.trim_end().into(),
        format!("\n{}", text.replace('\n', "\n \t\n")).into(),
        windows.into(),
        utf16,
    ]
}

#[tokio::test]
async fn an_input_reads_the_same_however_it_is_saved() {
    let (local, _worker) = Local::with_worker().await;
    for bytes in as_saved("{\n\"name\": \"Zoë 東京\"\n}\n") {
        local.write("input.json", &bytes);
        assert_eq!(
            local
                .hostpool("run create echo --input @input.json")
                .json()
                .await["input"],
            json!({"name": "Zoë 東京"})
        );
        assert_eq!(
            local
                .hostpool("run create echo --input - -o json")
                .given(&bytes)
                .await
                .json()["input"]["name"],
            "Zoë 東京"
        );
    }
}

#[tokio::test]
async fn a_batch_reads_the_same_however_it_is_saved() {
    let (local, _worker) = Local::with_worker().await;
    for bytes in as_saved("\"Zoë\"\n{\"n\": 2}\n") {
        local.write("batch.jsonl", &bytes);
        let mut inputs = vec![];
        for id in local
            .hostpool("run create echo --batch batch.jsonl")
            .ok()
            .await
            .lines()
        {
            inputs.push(
                local
                    .client
                    .get(id.parse().unwrap())
                    .await
                    .unwrap()
                    .input
                    .decode::<Value>()
                    .unwrap(),
            );
        }
        assert_eq!(inputs, [json!("Zoë"), json!({"n": 2})]);
    }
}

#[tokio::test]
async fn a_bad_line_is_named_and_no_run_is_created() {
    let (local, _worker) = Local::with_worker().await;
    let cases: [(&[u8], &[&str]); 4] = [
        (
            b"{\"amount\": 1}\n\n{\"amount\": }\n",
            &["b.jsonl, line 3", "not valid JSON", "column 12"],
        ),
        (
            b"\n{\"amount\": 1}\n\n{\"amount\": \"1\"}\n",
            &["b.jsonl, line 4", "amount"],
        ),
        (
            b"{\"amount\": 1}\n{\"amount\": 2, \"to\": \"Zo\xeb\"}\n",
            &["b.jsonl, line 2", "UTF-8"],
        ),
        (b"\r\n", &["b.jsonl holds no input"]),
    ];
    for (content, causes) in cases {
        local.write("b.jsonl", content);
        local
            .hostpool("run create approval --batch b.jsonl")
            .refuses(1, causes)
            .await;
    }
    assert_eq!(local.hostpool("run list").json().await, json!([]));
}

#[tokio::test]
async fn input_past_a_limit_is_refused_before_its_end() {
    let local = Local::new().await;
    local
        .hostpool("run create echo --input @/dev/zero")
        .refuses(1, &["32 MiB"])
        .await;
    local
        .hostpool("run create echo --batch /dev/zero")
        .refuses(1, &["line 1", "32 MiB"])
        .await;
    local
        .hostpool("run create echo --input")
        .arg("[".repeat(50_000))
        .refuses(1, &["nested deeper"])
        .await;
}

#[tokio::test]
async fn an_array_gives_a_run_for_each_item() {
    let (local, _worker) = Local::with_worker().await;
    let layouts = [
        ("[{\"n\": 1.50}, [2]]\n", ["{\"n\": 1.50}", "[2]"]),
        ("[\n  {\"n\": 1.50},\n  [2]\n]\n", ["{\"n\": 1.50}", "[2]"]),
        ("[1, 2]\n[3]\n", ["[1, 2]", "[3]"]),
    ];
    for (text, expected) in layouts {
        for bytes in as_saved(text) {
            local.write("batch.json", &bytes);
            let mut inputs = vec![];
            for id in local
                .hostpool("run create echo --batch batch.json")
                .ok()
                .await
                .lines()
            {
                let run = local.client.get(id.parse().unwrap()).await.unwrap();
                inputs.push(run.input.to_string());
            }
            assert_eq!(inputs, expected);
        }
    }
}

#[tokio::test]
async fn an_array_that_is_wrong_or_could_be_one_input_creates_no_run() {
    let local = Local::new().await;
    let sum =
        "{id: sum, input: {type: array, items: {type: number}}, stages: [{id: a, exec: [cat]}]}";
    local.write("sum.yaml", sum);
    let _worker = local.worker(&["-w", "sum.yaml"]).await;
    let cases: [(&str, &str, &[&str]); 4] = [
        (
            "sum",
            "[1, 2]",
            &["takes an array", "--input", "a run for each item"],
        ),
        (
            "approval",
            "[\n{\"amount\": 1},\n\n{}\n]",
            &["b.json, line 4, item 2", "amount"],
        ),
        (
            "approval",
            "[\n{\"amount\": 1},\n]",
            &["b.json", "line 3", "comma"],
        ),
        ("approval", "[]", &["b.json holds no input"]),
    ];
    for (workflow, text, causes) in cases {
        local.write("b.json", text);
        local
            .hostpool(&format!("run create {workflow} --batch b.json"))
            .refuses(1, causes)
            .await;
    }
    assert_eq!(local.hostpool("run list").json().await, json!([]));

    local.write("b.json", "[[1, 2], [3]]");
    let created = local.hostpool("run create sum --batch b.json").json().await;
    assert_eq!(created.as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_start_time_is_taken_as_psql_prints_it() {
    let (local, _worker) = Local::with_worker().await;
    for zone in ["UTC", "America/Los_Angeles", "Asia/Kolkata"] {
        let select = "SELECT timestamptz '2130-01-31 09:00:00.25Z'";
        let printed = local
            .psql(&[&format!("SET timezone = '{zone}'"), select])
            .ok()
            .await;
        let run = local
            .hostpool("run create echo --start-at")
            .arg(printed)
            .json()
            .await;
        assert_eq!(run["stages"][0]["wakeAt"], "2130-01-31T09:00:00.250Z");
    }
}
