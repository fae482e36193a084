//! The duties of a worker's process: signals, orphans, and keeping credentials from the commands that it runs.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::workflow::CREDENTIAL_VARIABLES;
use crate::{Error, Result};

/// SIGTERM and SIGINT. From when this is made, neither kills the process.
pub(crate) struct ShutdownSignal([Signal; 2]);

impl ShutdownSignal {
    pub fn new() -> Result<Self> {
        let listen = |kind| signal(kind).map_err(Error::io("cannot listen for signals"));
        Ok(Self([listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?]))
    }

    /// Waits for the next one.
    pub async fn wait(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// The fields of `/proc/<pid>/stat` from the third, the state, on. The second is a name that may hold anything.
fn stat_fields(pid: &str) -> Option<Vec<String>> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(") ")?.1.split(' ').map(String::from).collect())
}

/// As a container's first process, inherits what commands leave behind, and must reap it.
pub(super) fn reap_orphans_if_init() {
    let Some(mut child_ended) = (std::process::id() == 1).then(|| signal(SignalKind::child()).ok()).flatten() else { return };
    tokio::spawn(async move {
        while child_ended.recv().await.is_some() {
            // Whoever spawned a child collects it at once, so a zombie that stays is an orphan.
            let before = zombie_children();
            tokio::time::sleep(Duration::from_secs(2)).await;
            for pid in zombie_children().intersection(&before) {
                let _ = waitpid(Pid::from_raw(*pid), Some(WaitPidFlag::WNOHANG));
            }
        }
    });
}

fn zombie_children() -> HashSet<i32> {
    let processes =
        std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let is_zombie_child = |pid: &String| stat_fields(pid).is_some_and(|fields| fields[0] == "Z" && fields[1] == "1");
    processes.filter(is_zombie_child).filter_map(|pid| pid.parse().ok()).collect()
}

/// Keeps commands from reading the host's credentials out of its `/proc` entry: `given` as flags, and those in variables.
///
/// Being undumpable, which the host sees to, closes its memory and environment to its own user. Root can still read those, and anybody the
/// command line, so the copies that the kernel shows are overwritten.
pub(super) fn hide_credentials(given: &[&str]) {
    if cfg!(target_os = "linux") && overwrite_start_up_strings(given).is_none() {
        tracing::warn!("could not hide credentials from /proc; pass them as variables, not flags, and do not run as root");
    }
}

fn overwrite_start_up_strings(given: &[&str]) -> Option<()> {
    // Fields 48 and 51: where the arguments start, and where the variables that follow them end.
    let fields = stat_fields("self")?;
    let (start, end): (u64, u64) = (fields.get(45)?.parse().ok()?, fields.get(48)?.parse().ok()?);
    let memory = std::fs::OpenOptions::new().read(true).write(true).open("/proc/self/mem").ok()?;
    let mut strings = vec![0; end.checked_sub(start)? as usize];
    memory.read_exact_at(&mut strings, start).ok()?;
    for string in strings.split_mut(|byte| *byte == 0) {
        let name_length = string.iter().position(|byte| *byte == b'=').map_or(0, |at| at + 1);
        let (name, value) = string.split_at(name_length);
        let is_given = |text: &[u8]| given.iter().any(|secret| secret.as_bytes() == text);
        // The database library reads `PGPASSWORD` later, and by itself.
        let is_variable = CREDENTIAL_VARIABLES
            .iter()
            .any(|variable| *variable != "PGPASSWORD" && name.strip_suffix(b"=") == Some(variable.as_bytes()));
        if is_variable || name.starts_with(b"--") && is_given(value) {
            string[name_length..].fill(b'*');
        } else if is_given(string) {
            string.fill(b'*');
        }
    }
    memory.write_all_at(&strings, start).ok()
}
