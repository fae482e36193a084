//! Runs programs against the test cluster, and never against the user's own cluster or database.

use std::process::Stdio;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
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
    command.args(args).env("KUBECONFIG", setting("KUBECONFIG")).current_dir(env!("CARGO_MANIFEST_DIR"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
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
        self.outcome("").await.unwrap_or_else(|error| panic!("{error}"))
    }

    /// Returns its stdout, parsed. It must succeed.
    async fn json(&mut self) -> Value {
        serde_json::from_str(&self.ok().await).unwrap()
    }
}

impl Run for Command {
    async fn outcome(&mut self, input: &str) -> Result<String, String> {
        let mut child = self.stdin(Stdio::piped()).spawn().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let mut stdin = child.stdin.take().unwrap();
        // A command that fails early does not read its input, and its stderr says more than a broken pipe would.
        let write = async move { stdin.write_all(input.as_bytes()).await.ok() };
        let output = tokio::join!(child.wait_with_output(), write).0.unwrap();
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let program = self.as_std().get_program().display();
        Err(format!("{program}: {}: {}", output.status, String::from_utf8_lossy(&output.stderr)))
    }
}
