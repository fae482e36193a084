//! Runs a command so that none of its processes outlives it, or the worker.
//!
//! A cgroup or a namespace would need privileges, and a supervising process would need a hook in
//! `main`, which belongs to whoever embeds the host. So each command gets a [`tag`] that its
//! processes inherit, by which [`descendants`] finds them, as does the [`watchdog`] once the
//! worker is gone.

#[cfg_attr(not(target_os = "linux"), path = "group.rs")]
mod descendants;
mod folder;
mod pipe;
mod spawn;
mod tag;
mod watchdog;

use std::io::{self, PipeReader};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::time::{Instant, sleep};

use self::descendants::Descendants;
pub(super) use self::folder::Folder;
pub(super) use self::pipe::Pipe;

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// How long to wait for processes that even SIGKILL does not end, such as one stuck on a disk.
const KILL_WAIT: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// A command and all that it has started. If this is dropped before a stop, they are killed.
pub(super) struct Supervised {
    child: Child,
    group: Pid,
    descendants: Arc<Mutex<Descendants>>,
    is_stopped: bool,
}

/// Which of a command's processes are meant.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    All,
    /// Those whose stdin is a pipe other than the command's own, and what they have started.
    Filters,
    AllButFilters,
}

pub(super) struct Pipes {
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

impl Supervised {
    pub async fn start(mut command: Command, stdin: PipeReader) -> io::Result<(Self, Pipes)> {
        let stdin_inode = nix::sys::stat::fstat(&stdin)?.st_ino;
        command
            .process_group(0)
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let (mut child, tag) = spawn::spawn(command).await?;
        let group = Pid::from_raw(child.id().expect("not waited for yet") as i32);
        if !tag.is_indelible {
            watchdog::watch(group);
        }
        let pipes = Pipes {
            stdout: child.stdout.take().expect("piped"),
            stderr: child.stderr.take().expect("piped"),
        };
        let descendants = Descendants::of(group, tag, stdin_inode);
        let supervised = Self {
            child,
            group,
            descendants: Arc::new(Mutex::new(descendants)),
            is_stopped: false,
        };
        Ok((supervised, pipes))
    }

    /// Waits for the command itself, not for what it has started.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Whether a process such as `tee` may still be working through what the command gave it.
    pub async fn has_filter(&mut self) -> bool {
        self.is_running(Scope::Filters).await
    }

    /// Ends what could keep a filter's input open, and says whether there was any.
    pub async fn stop_all_but_filters(&mut self) -> bool {
        self.end(Scope::AllButFilters).await
    }

    /// Ends whatever is still running.
    pub async fn stop(mut self) {
        self.end(Scope::All).await;
        self.is_stopped = true;
    }

    /// SIGTERM first, and SIGKILL for what outlasts the grace. Says whether any was running.
    async fn end(&mut self, scope: Scope) -> bool {
        if !self.is_running(scope).await {
            return false;
        }
        // Only once: what a trap starts in order to clean up must be left to finish.
        self.signal(scope, Signal::SIGTERM);
        // A suspended process could not act on it.
        self.signal(scope, Signal::SIGCONT);
        let asked_at = Instant::now();
        while self.is_running(scope).await {
            if asked_at.elapsed() > GRACE {
                self.signal(scope, Signal::SIGKILL);
            }
            if asked_at.elapsed() > GRACE + KILL_WAIT {
                tracing::warn!(group = %self.group, "a command's process outlasts SIGKILL");
                break;
            }
            sleep(CHECK_INTERVAL).await;
        }
        true
    }

    async fn is_running(&mut self, scope: Scope) -> bool {
        // Until it is collected, a command that has ended keeps its group alive.
        let _ = self.child.try_wait();
        let descendants = self.descendants.clone();
        // Reading about other processes can block.
        let answer = tokio::task::spawn_blocking(move || descendants.lock().any_alive(scope));
        // It fails only while the runtime shuts down, which then drops this.
        answer.await.unwrap_or(true)
    }

    fn signal(&self, scope: Scope, signal: Signal) {
        self.descendants.lock().signal(scope, signal);
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        if !self.is_stopped && self.descendants.lock().any_alive(Scope::All) {
            self.signal(Scope::All, Signal::SIGKILL);
        }
        watchdog::forget(self.group);
    }
}
