//! Runs programs against the test cluster, and never against the user's own cluster or database.

use std::process::Stdio;

use serde_json::Value;
use tokio::process::Command;

use super::cluster::setting;

/// A program that runs in the repository's root, and sees the test cluster as its only one.
pub fn command(program: &str, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text == "DATABASE_URL" || text.starts_with("HOSTPOOL_") || text.starts_with("HELM_") {
            command.env_remove(&name);
        }
    }
    command
        .args(args)
        .env("KUBECONFIG", setting("KUBECONFIG"))
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command
}

pub fn kubectl(args: &[&str]) -> Command {
    command("kubectl", args)
}

/// Ways to run a command to its end.
pub trait Run {
    /// Gives it `input`, and returns its stdout if it succeeds and its stderr if not.
    async fn outcome(&mut self, input: &str) -> Result<String, String>;

    /// Returns its stdout. It must succeed.
    async fn ok(&mut self) -> String {
        self.outcome("")
            .await
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// Returns its stdout, parsed. It must succeed.
    async fn json(&mut self) -> Value {
        serde_json::from_str(&self.ok().await).unwrap()
    }
}

impl Run for Command {
    async fn outcome(&mut self, input: &str) -> Result<String, String> {
        let ended = crate::common::programs::Finish::given(self, input.as_bytes()).await;
        let program = self.as_std().get_program().display();
        if ended.code == 0 {
            Ok(ended.stdout)
        } else {
            Err(format!(
                "{program}: exit status {}: {}",
                ended.code, ended.stderr
            ))
        }
    }
}
