//! Carries out each fault on the cluster, and undoes it when its time is up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Mutex as Turn;
use tokio::time::sleep;

use super::evidence::Freeze;
use super::ledger::Ledger;
use super::record::now;
use super::schedule::{Blow, Fault};
use crate::cluster::harness::*;

/// What the pool's pods run. Each build is a revision.
#[derive(Clone, Copy)]
pub struct Build {
    number: u32,
    /// Of the workflow. Without one the worker crashes at start.
    version: Option<u32>,
}

impl Build {
    pub const FIRST: Self = Self {
        number: 1,
        version: Some(1),
    };

    pub fn template(self, ledger: &Ledger) -> Value {
        json!({"spec": {"containers": [{"name": "worker", "env": [
            {"name": "LEDGER_ADDRESS", "value": ledger.address.to_string()},
            {"name": "LEDGER_VERSION", "value": self.version.map(|version| version.to_string())},
            {"name": "BUILD", "value": self.number.to_string()},
        ]}]}})
    }
}

pub struct Injector<'a> {
    test: &'a Test,
    pool: &'a Pool,
    ledger: &'a Ledger,
    receiver: &'a Receiver,
    began: Instant,
    /// The good builds, in the order in which they were deployed.
    builds: Mutex<Vec<Build>>,
    freezes: Mutex<Vec<Freeze>>,
    tally: Mutex<BTreeMap<Fault, u32>>,
    // Two faults of the same thing take turns, or the first to end would undo the other.
    postgres: Turn<()>,
    sink: Turn<()>,
    api_server: Turn<()>,
}

impl<'a> Injector<'a> {
    pub fn new(test: &'a Test, pool: &'a Pool, ledger: &'a Ledger, receiver: &'a Receiver) -> Self {
        Self {
            test,
            pool,
            ledger,
            receiver,
            began: Instant::now(),
            builds: Mutex::new(vec![Build::FIRST]),
            freezes: Mutex::default(),
            tally: Mutex::default(),
            postgres: Turn::default(),
            sink: Turn::default(),
            api_server: Turn::default(),
        }
    }

    pub async fn inject(&self, blow: Blow) {
        sleep(blow.at).await;
        println!(
            "{:6.1} s  {:?}",
            self.began.elapsed().as_secs_f32(),
            blow.fault
        );
        let (number, last) = (blow.at.as_millis() as u32, self.recent_build(0));
        match blow.fault {
            Fault::DeployCode => self.deploy(Build { number, ..last }).await,
            Fault::DeployVersion => {
                self.deploy(Build {
                    number,
                    version: Some(number),
                })
                .await
            }
            Fault::DeployBroken => {
                self.deploy(Build {
                    number,
                    version: None,
                })
                .await
            }
            Fault::Revert => self.deploy(self.recent_build(1)).await,
            Fault::KillWorker => drop(self.signal_worker(blow, "KILL").await),
            Fault::FreezeWorker => self.freeze_worker(blow).await,
            Fault::EvictWorker => {
                until("a pod may be evicted", async || {
                    self.pool
                        .pods
                        .evict(&self.worker(blow).await.name_any())
                        .await
                })
                .await
            }
            Fault::DropPackets => self.cut_off(blow, "DROP").await,
            Fault::ResetConnections => self.cut_off(blow, "REJECT --reject-with tcp-reset").await,
            Fault::CrashPostgres => self.bounce_postgres("crash", blow.lasts / 2).await,
            Fault::RestartPostgres => self.bounce_postgres("stop", Duration::ZERO).await,
            Fault::FailSink => self.disturb_sink(blow, &[Mode::Down]).await,
            Fault::HangSink => self.disturb_sink(blow, &[Mode::Hanging]).await,
            Fault::FlapSink => {
                self.disturb_sink(
                    blow,
                    &[Mode::Down, Mode::Up, Mode::Forgetful, Mode::Up].repeat(8),
                )
                .await
            }
            Fault::KillOperator => drop(self.test.operator().kill_leader().await),
            Fault::PauseApiServer => self.pause_api_server(blow).await,
        }
        *self.tally.lock().entry(blow.fault).or_default() += 1;
    }

    /// The round must not end with the spec on a broken build.
    pub async fn deploy_last_good_build(&self) {
        self.deploy(self.recent_build(0)).await;
    }

    pub fn freezes(&self) -> Vec<Freeze> {
        self.freezes.lock().clone()
    }

    pub fn tally(&self) -> String {
        format!("faults: {:?}", self.tally.lock())
    }

    fn recent_build(&self, back: usize) -> Build {
        self.builds
            .lock()
            .iter()
            .rev()
            .nth(back)
            .copied()
            .unwrap_or(Build::FIRST)
    }

    async fn deploy(&self, build: Build) {
        if build.version.is_some() {
            self.builds.lock().push(build);
        }
        self.pool
            .edit(json!({"template": build.template(self.ledger)}))
            .await;
    }

    async fn worker(&self, blow: Blow) -> Pod {
        eventually("a worker is ready", async || {
            let ready: Vec<_> = self
                .pool
                .pods
                .list()
                .await
                .into_iter()
                .filter(Pod::is_ready)
                .collect();
            ready.get(blow.victim.checked_rem(ready.len())?).cloned()
        })
        .await
    }

    /// A pod's status may be behind its container, so this tries until a signal lands.
    async fn signal_worker(&self, blow: Blow, signal: &str) -> Pod {
        eventually("a worker takes the signal", async || {
            let pod = self.worker(blow).await;
            pod.signal(signal).await.ok().map(|()| pod)
        })
        .await
    }

    async fn freeze_worker(&self, blow: Blow) {
        let from = now();
        let pod = self.signal_worker(blow, "STOP").await;
        sleep(blow.lasts).await;
        // Another fault may have ended it meanwhile.
        pod.signal("CONT").await.ok();
        self.freezes.lock().push(Freeze {
            pod: pod.name_any(),
            during: from..now(),
        });
    }

    async fn cut_off(&self, blow: Blow, target: &str) {
        let address = self.worker(blow).await.status.unwrap().pod_ip.unwrap();
        // PostgreSQL is on the node in our cluster, and beyond it in kind's.
        let rules = |verb| {
            let rule =
                format!("iptables -w {verb} $chain -s {address} -p tcp --dport 5432 -j {target}");
            driver(&[
                "exec",
                "sh",
                "-ec",
                &format!("for chain in INPUT FORWARD; do {rule}; done"),
            ])
        };
        rules("-I").ok().await;
        sleep(blow.lasts).await;
        rules("-D").ok().await;
    }

    async fn bounce_postgres(&self, how: &str, down_for: Duration) {
        let _turn = self.postgres.lock().await;
        driver(&["postgres", how]).ok().await;
        sleep(down_for).await;
        driver(&["postgres", "start"]).ok().await;
    }

    async fn disturb_sink(&self, blow: Blow, modes: &[Mode]) {
        let _turn = self.sink.lock().await;
        for &mode in modes {
            self.receiver.set(mode);
            sleep(blow.lasts / modes.len() as u32).await;
        }
        self.receiver.set(Mode::Up);
    }

    async fn pause_api_server(&self, blow: Blow) {
        let _turn = self.api_server.lock().await;
        // The node has its own process namespace, so this finds no other cluster's server.
        let pid = driver(&["exec", "pgrep", "-x", "kube-apiserver"])
            .ok()
            .await;
        driver(&["exec", "kill", "-STOP", pid.trim()]).ok().await;
        sleep(blow.lasts).await;
        driver(&["exec", "kill", "-CONT", pid.trim()]).ok().await;
    }
}
