//! Programs that end, and programs that go on.

use std::process::Stdio;
use std::sync::Arc;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

use super::patience::{PATIENCE, eventually};

/// A program that sees none of the user's settings.
pub fn command(program: &str, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    let kept = std::env::vars_os().filter(|(name, _)| {
        ["PATH", "HOME", "TMPDIR", "HOSTPOOL_POSTGRES_BIN"]
            .iter()
            .any(|kept| name == kept)
    });
    command.args(args).env_clear().envs(kept).kill_on_drop(true);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

#[derive(Debug)]
pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Ways to run a command to its end.
pub trait Finish {
    async fn given(&mut self, input: &[u8]) -> Ended;

    /// It must exit with `code`.
    async fn exits(&mut self, code: i32) -> Ended {
        let ended = self.given(b"").await;
        assert_eq!(ended.code, code, "{}\n{}", ended.stdout, ended.stderr);
        ended
    }

    /// Its stdout. It must succeed.
    async fn ok(&mut self) -> String {
        self.exits(0).await.stdout
    }

    /// It must exit with `code`, print no result, and name each of `causes`.
    async fn refuses(&mut self, code: i32, causes: &[&str]) {
        let ended = self.exits(code).await;
        assert!(
            ended.stdout.is_empty() && causes.iter().all(|cause| ended.stderr.contains(cause)),
            "{causes:?}: {ended:?}"
        );
    }

    /// What it prints with `-o json`. It must succeed.
    async fn json(&mut self) -> Value;
}

impl Finish for Command {
    async fn given(&mut self, input: &[u8]) -> Ended {
        let mut child = self
            .stdin(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let mut stdin = child.stdin.take().unwrap();
        // A command that refuses its input does not read all of it.
        let write = async move { stdin.write_all(input).await.ok() };
        let output = tokio::join!(
            tokio::time::timeout(4 * PATIENCE, child.wait_with_output()),
            write
        )
        .0
        .expect("it did not end")
        .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ended {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    async fn json(&mut self) -> Value {
        self.args(["-o", "json"]).exits(0).await.json()
    }
}

/// A program in the background. If the test fails, what it printed is shown.
pub struct Daemon {
    /// The first loopback URL that it announced.
    pub url: String,
    child: Child,
    printed: Arc<Mutex<String>>,
    readers: JoinSet<()>,
}

impl Daemon {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (printed, mut readers) = (Arc::default(), JoinSet::new());
        readers.spawn(collect(child.stdout.take().unwrap(), Arc::clone(&printed)));
        readers.spawn(collect(child.stderr.take().unwrap(), Arc::clone(&printed)));
        Self {
            url: String::new(),
            child,
            printed,
            readers,
        }
    }

    /// Starts a server, and waits until it says where it listens.
    pub async fn start(command: &mut Command) -> Self {
        let mut daemon = Self::spawn(command);
        daemon.url = format!(
            "http://127.0.0.1:{}",
            daemon.number_after("http://127.0.0.1:").await
        );
        daemon
    }

    pub async fn number_after(&mut self, text: &str) -> u16 {
        self.prints(text)
            .await
            .chars()
            .take_while(char::is_ascii_digit)
            .collect::<String>()
            .parse()
            .unwrap()
    }

    pub fn id(&self) -> i32 {
        self.child.id().unwrap() as i32
    }

    /// Its stdout and stderr so far.
    pub fn printed(&self) -> String {
        self.printed.lock().clone()
    }

    /// Waits until it has printed `text`, and returns what follows that.
    pub async fn prints(&mut self, text: &str) -> String {
        eventually(&format!("it prints {text:?}"), async || {
            while self.readers.try_join_next().is_some() {}
            let rest = self
                .printed()
                .split_once(text)
                .map(|(_, rest)| rest.to_owned());
            assert!(
                rest.is_some() || !self.readers.is_empty(),
                "it ended without printing {text:?}"
            );
            rest
        })
        .await
    }

    /// Waits for its end, and returns its exit code and all that it printed.
    pub async fn ends(mut self) -> (i32, String) {
        let status = tokio::time::timeout(PATIENCE, self.child.wait())
            .await
            .expect("it did not end")
            .unwrap();
        while self.readers.join_next().await.is_some() {}
        (status.code().unwrap_or(-1), self.printed())
    }

    pub async fn stop(self) -> String {
        self.stop_with(Signal::SIGTERM).await
    }

    /// Ends it as a crash would.
    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    /// Sends `signal`, expects a clean exit, and returns all that it printed.
    pub async fn stop_with(self, signal: Signal) -> String {
        kill(Pid::from_raw(self.id()), signal).unwrap();
        let (code, printed) = self.ends().await;
        assert_eq!(code, 0, "{printed}");
        printed
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!(
                "---- a program in the background printed:\n{}",
                self.printed()
            );
        }
    }
}

async fn collect(stream: impl AsyncRead + Unpin, printed: Arc<Mutex<String>>) {
    let mut lines = BufReader::new(stream).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        *printed.lock() += &format!("{}\n", String::from_utf8_lossy(&line));
    }
}
