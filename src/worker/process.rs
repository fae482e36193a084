//! The duties of a worker's process: orphans, and keeping credentials off its command line.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

use crate::program::processes::{self, Stat};

/// As a container's first process, inherits what commands leave behind, and must reap it.
pub(super) fn reap_orphans_if_init() {
    if std::process::id() != 1 {
        return;
    }
    let Ok(mut child_ended) = signal(SignalKind::child()) else {
        return;
    };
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
    processes::all()
        .into_iter()
        .filter_map(Stat::of)
        .filter(|stat| stat.has_ended && stat.parent == 1)
        .map(|stat| stat.pid)
        .collect()
}

/// Overwrites the `secrets` that were given as flags, since any process can read another's command
/// line.
pub(super) fn hide_flags(secrets: &[&str]) {
    let is_flag = |secret: &&str| {
        std::env::args_os().any(|argument| argument.as_encoded_bytes().ends_with(secret.as_bytes()))
    };
    if cfg!(target_os = "linux")
        && secrets.iter().any(is_flag)
        && overwrite_arguments(secrets).is_none()
    {
        tracing::warn!(
            "could not hide credentials from the command line; pass them as variables, not flags"
        );
    }
}

fn overwrite_arguments(secrets: &[&str]) -> Option<()> {
    let (start, end) = Stat::of(std::process::id() as i32)?.arguments;
    let memory = std::fs::OpenOptions::new()
        .read(true)
        .write(true)
        .open("/proc/self/mem")
        .ok()?;
    let mut arguments = vec![0; end.checked_sub(start)? as usize];
    memory.read_exact_at(&mut arguments, start).ok()?;
    for argument in arguments.split_mut(|byte| *byte == 0) {
        let flag_length = argument
            .iter()
            .position(|byte| *byte == b'=')
            .filter(|_| argument.starts_with(b"--"));
        let value = &mut argument[flag_length.map_or(0, |at| at + 1)..];
        if secrets.iter().any(|secret| secret.as_bytes() == value) {
            value.fill(b'*');
        }
    }
    memory.write_all_at(&arguments, start).ok()
}
