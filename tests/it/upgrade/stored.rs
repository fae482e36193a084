//! A database that 0.1 filled with runs in every state opens whole, and this release finishes them.

use std::time::Duration;

use futures::future::join_all;
use hostpool::{RunId, RunStatus};
use serde_json::{Value, json};

use super::receiver::Receiver;
use super::site::Release::{self, New, Old};
use super::site::{Site, start_worker};
use crate::common::patience::until;
use crate::common::programs::{Daemon, Finish};

/// A run that 0.1 leaves behind.
struct Case {
    /// The words after `run create`, with `SOON` for an hour from now.
    create: &'static str,
    /// A table in which the run has a row, and a condition on it, once the run is in its state.
    state: (&'static str, &'static str),
    /// What the run needs to complete, if anything: the words after `run`, with `ID` for its id.
    then: Option<&'static str>,
    /// Its output in the end, or a part of it.
    output: &'static str,
}

const APPROVE: Option<&str> = Some("signal ID approve --payload 1");
const REDRIVE: Option<&str> = Some("redrive ID");
const AWAITS_SIGNAL: (&str, &str) = ("job", "state = 'waiting' AND awaits <> '{}'");

const DEAD_LETTER: Case = Case {
    create: "echo --input 1",
    state: ("event_hold", "retry_at IS NULL"),
    then: None,
    output: "1",
};

/// Two of these lose their workers until both are suspects, of which a worker runs one at a time.
const SUSPECT: Case = Case {
    create: "busy --input 2",
    state: ("job", "state IN ('suspect', 'running') AND losses = 2"),
    then: None,
    output: "2",
};

/// These reach their states under a live worker, one after the other.
const UNDER_A_WORKER: &[Case] = &[
    Case {
        create: "echo --input 3",
        state: ("result", "status = 'COMPLETED'"),
        then: None,
        output: "3",
    },
    Case {
        create: "fragile --input 4",
        state: ("result", "status = 'FAILED'"),
        then: REDRIVE,
        output: "4",
    },
    Case {
        create: "busy --input 5",
        state: ("job", "state = 'running'"),
        then: None,
        output: "5",
    },
    Case {
        create: "sleepy --input 6",
        state: ("job", "state = 'waiting'"),
        then: None,
        output: "6",
    },
    Case {
        create: "flaky --input 7",
        state: ("job", "state = 'waiting' AND attempt = 2"),
        then: None,
        output: "7",
    },
    Case {
        create: "polled --input 8",
        state: ("job", "state = 'waiting'"),
        then: None,
        output: "8",
    },
    Case {
        create: "approval",
        state: AWAITS_SIGNAL,
        then: APPROVE,
        output: "1",
    },
    Case {
        create: "limited",
        state: AWAITS_SIGNAL,
        then: APPROVE,
        output: "1",
    },
    Case {
        create: "limited",
        state: ("job", "state = 'held'"),
        then: APPROVE,
        output: "1",
    },
    Case {
        create: "forked --input 9",
        state: (
            "job JOIN stage USING (run_id)",
            "state = 'waiting' AND branch > 0",
        ),
        then: APPROVE,
        output: r#"{"quick": 9, "approve": 1}"#,
    },
    Case {
        create: "bulky",
        state: ("job JOIN blob USING (run_id)", "state = 'waiting'"),
        then: None,
        output: "100000",
    },
    Case {
        create: r#"expense --input {"employee":"E","items":[{"what":"tea","cents":300}]}"#,
        state: ("result", "status = 'COMPLETED'"),
        then: None,
        output: r#"{"cents": 300, "approvedBy": "policy"}"#,
    },
    Case {
        create: r#"expense --input {"employee":"E","items":[{"what":"train","cents":48000}]}"#,
        state: AWAITS_SIGNAL,
        then: Some(r#"signal ID approval --payload {"approved":true,"by":"M"}"#),
        output: r#"{"cents": 48000, "approvedBy": "M"}"#,
    },
];

const CANCELLED: Case = Case {
    create: "flaky --input 10",
    state: ("result", "status = 'CANCELLED'"),
    then: REDRIVE,
    output: "10",
};

/// These are created once the workers are gone.
const WITHOUT_A_WORKER: &[Case] = &[
    Case {
        create: "echo --input 11",
        state: ("job", "state = 'ready'"),
        then: None,
        output: "11",
    },
    Case {
        create: "echo --input 12 --start-at SOON",
        state: ("job", "state = 'scheduled'"),
        then: None,
        output: "12",
    },
];

struct Filled {
    site: Site,
    receiver: Receiver,
    runs: Vec<(RunId, &'static Case)>,
}

impl Filled {
    async fn by_the_old_release() -> Self {
        let mut filled = Self {
            site: Site::new().await,
            receiver: Receiver::closed().await,
            runs: Vec::new(),
        };
        filled
            .site
            .0
            .write("stored.yaml", include_str!("stored.yaml"));

        let hasty = filled.yaml_worker(Old, "--event-retry-budget 1ms").await;
        filled.add(&DEAD_LETTER).await;
        filled.site.wait_for("result").await;
        hasty.stop().await;

        let yaml_worker = filled.add_suspects().await;
        let rust_worker = filled.rust_worker(Old).await;
        for case in UNDER_A_WORKER {
            filled.add(case).await;
        }
        let id = filled.create(&CANCELLED).await;
        filled
            .site
            .hostpool(Old, &format!("run cancel {id}"))
            .ok()
            .await;
        yaml_worker.kill().await;
        rust_worker.kill().await;

        for case in WITHOUT_A_WORKER {
            filled.add(case).await;
        }
        for (id, case) in &filled.runs {
            assert!(
                filled.site.count(&rows_in_state(*id, case)).await > 0,
                "{}",
                case.create
            );
        }
        for stored in ["outbox", "held_event", "job WHERE state = 'suspect'"] {
            assert!(filled.site.count(stored).await > 0, "nothing in {stored}");
        }
        filled
    }

    /// Returns the worker that runs one of them.
    async fn add_suspects(&mut self) -> Daemon {
        self.create(&SUSPECT).await;
        self.create(&SUSPECT).await;
        for losses in 0..2 {
            let worker = self.yaml_worker(Old, "").await;
            let running = format!("job WHERE state = 'running' AND losses = {losses}");
            until("both run", async || self.site.count(&running).await == 2).await;
            worker.kill().await;
            self.pass(Duration::from_secs(6 * 60)).await;
        }
        let worker = self.yaml_worker(Old, "").await;
        self.site
            .wait_for("job WHERE state = 'running' AND losses = 2")
            .await;
        worker
    }

    async fn create(&mut self, case: &'static Case) -> RunId {
        let soon = chrono::Utc::now() + Duration::from_secs(3600);
        let words = case.create.replace("SOON", &soon.to_rfc3339());
        let id = self.site.create(Old, &words).await;
        self.runs.push((id, case));
        id
    }

    async fn add(&mut self, case: &'static Case) {
        let id = self.create(case).await;
        self.site.wait_for(&rows_in_state(id, case)).await;
    }

    async fn yaml_worker(&self, release: Release, flags: &str) -> Daemon {
        let words = format!(
            "worker -w stored.yaml --event-sink {} {flags}",
            self.receiver.url
        );
        start_worker(
            &mut self.site.hostpool(release, &words),
            &format!("{release:?}"),
        )
        .await
    }

    /// It has no sink, since the manual builds it without features.
    async fn rust_worker(&self, release: Release) -> Daemon {
        start_worker(&mut self.site.expenses(release), &format!("{release:?}")).await
    }

    async fn pass(&self, time: Duration) {
        self.site.0.database.advance(time).await.unwrap();
    }

    /// All that a release's command line shows of the runs.
    async fn seen_by(&self, release: Release) -> Value {
        let show = async |words: String| self.site.hostpool(release, &words).json().await;
        let runs = self.runs.iter().map(async |(id, _)| {
            json!({
                "run": show(format!("run get {id}")).await,
                "logs": show(format!("run logs {id}")).await,
                "artifacts": show(format!("run artifacts {id}")).await,
            })
        });
        json!({"runs": join_all(runs).await, "list": show("run list".into()).await})
    }
}

fn rows_in_state(id: RunId, case: &Case) -> String {
    let (table, condition) = case.state;
    format!("{table} WHERE run_id = '{id}' AND {condition}")
}

/// Checks that `whole` is `part`, but for fields that only `whole` has.
fn assert_contains(whole: &Value, part: &Value, path: &str) {
    match (whole, part) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, value) in fields {
                assert_contains(&whole[name], value, &format!("{path}.{name}"));
            }
        }
        (Value::Array(items), Value::Array(parts)) if items.len() == parts.len() => {
            for (index, (item, part)) in items.iter().zip(parts).enumerate() {
                assert_contains(item, part, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(whole, part, "at {path}"),
    }
}

#[tokio::test]
async fn runs_in_every_state_open_whole_and_are_finished_on_their_versions() {
    let filled = Filled::by_the_old_release().await;
    let (site, client) = (&filled.site, &filled.site.0.client);
    let before = filled.seen_by(Old).await;
    let versions = site.count("definition").await;

    site.hostpool(New, "migrate").ok().await;
    assert_contains(&filled.seen_by(New).await, &before, "new");
    assert_contains(&filled.seen_by(Old).await, &before, "old");
    let dead_letters = client.dead_letters(&Default::default(), 10).await.unwrap();
    assert_eq!(dead_letters.len(), 1);

    site.0.write("go", "");
    filled.receiver.open();
    site.hostpool(New, "events replay").ok().await;
    filled.pass(Duration::from_secs(2 * 3600)).await;
    let _workers = (
        filled.yaml_worker(New, "").await,
        filled.rust_worker(New).await,
    );
    assert_eq!(
        site.count("definition").await,
        versions,
        "a version's hash has changed"
    );
    for (id, case) in &filled.runs {
        if let Some(then) = case.then {
            site.hostpool(New, &format!("run {}", then.replace("ID", &id.to_string())))
                .ok()
                .await;
        }
    }

    for ((id, case), before) in filled.runs.iter().zip(before["runs"].as_array().unwrap()) {
        until(case.create, async || {
            client.get(*id).await.unwrap().status.is_finished()
        })
        .await;
        let run = client.get(*id).await.unwrap();
        assert_eq!(run.status, RunStatus::Completed, "{run:#?}");
        let after = serde_json::to_value(&run).unwrap();
        assert_contains(&after["output"], &case.output.parse().unwrap(), case.create);
        assert_eq!(after["version"], before["run"]["version"]);
        for (position, stage) in before["run"]["stages"]
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
        {
            if stage["status"] == "COMPLETED" {
                assert_contains(
                    &after["stages"][position],
                    stage,
                    "a stage that had completed",
                );
            }
        }
        match run.workflow.as_str() {
            "expense" => {
                let asked = client.logs(*id, 0, 10).await.unwrap().len();
                assert_eq!(
                    asked,
                    before["logs"].as_array().unwrap().len(),
                    "a step ran again"
                );
            }
            _ => {
                filled
                    .receiver
                    .gets_all_up_to(*id, "workflow.completed")
                    .await
            }
        }
        if run.workflow == "bulky" {
            let receipt = site
                .hostpool(New, &format!("run artifacts {id} receipt.txt"))
                .ok()
                .await;
            assert_eq!(receipt, "paid\n");
        }
    }
}
