//! The thread that starts commands. They inherit from it a tag's mark, and a lack of capabilities,
//! which the program's other threads must keep.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::process::{Child, Command};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::tag::{self, Tag};
use super::watchdog;

const REMEMBERED_COMMANDS: usize = 256;

/// The ids of the latest commands, newest first, each with a time just before it was dealt.
static LATEST: Mutex<VecDeque<(u32, Instant)>> = Mutex::new(VecDeque::new());

struct SpawnRequest {
    command: Command,
    runtime: Handle,
    reply: oneshot::Sender<io::Result<(Child, Tag)>>,
}

/// Starts `command` so that it cannot read its host's variables or memory.
pub(super) async fn spawn(command: Command) -> io::Result<(Child, Tag)> {
    let (reply, spawned) = oneshot::channel();
    let request = SpawnRequest {
        command,
        runtime: Handle::current(),
        reply,
    };
    // If the thread has gone, the reply says so.
    let _ = spawner()?.send(request);
    spawned.await.map_err(io::Error::other)?
}

/// When a command got this id, if one of the latest did.
#[cfg(target_os = "linux")]
pub(super) fn started_at(pid: i32) -> Option<Instant> {
    let latest = LATEST.lock();
    let command = latest.iter().find(|(id, _)| *id as i32 == pid);
    command.map(|(_, started)| *started)
}

fn spawner() -> io::Result<mpsc::Sender<SpawnRequest>> {
    static SPAWNER: Mutex<Option<mpsc::Sender<SpawnRequest>>> = Mutex::new(None);
    let mut spawner = SPAWNER.lock();
    if let Some(sender) = &*spawner {
        return Ok(sender.clone());
    }
    let (sender, requests) = mpsc::channel();
    let thread = std::thread::Builder::new().name("hostpool-spawn".into());
    thread.spawn(move || serve(requests))?;
    Ok(spawner.insert(sender).clone())
}

fn serve(requests: mpsc::Receiver<SpawnRequest>) {
    let is_marked = tag::mark_this_thread();
    let protected = cfg_select! {
        target_os = "linux" => protect_credentials(),
        _ => io::Result::Ok(()),
    };
    for request in requests {
        let _runtime = request.runtime.enter();
        watchdog::keep_running();
        let started = Instant::now();
        let spawned = match &protected {
            Ok(()) => tag::spawn(request.command, is_marked),
            Err(error) => Err(io::Error::other(error.to_string())),
        };
        if let Some(id) = spawned.as_ref().ok().and_then(|(child, _)| child.id()) {
            let mut latest = LATEST.lock();
            latest.push_front((id, started));
            latest.truncate(REMEMBERED_COMMANDS);
        }
        // Nobody waits for it once the runtime is shutting down.
        if let Err(Ok((mut child, _))) = request.reply.send(spawned) {
            let _ = child.start_kill();
        }
    }
}

#[cfg(target_os = "linux")]
fn protect_credentials() -> io::Result<()> {
    use rustix::thread::{self, CapabilitySet};

    // This closes the process's variables and memory to its own user.
    nix::sys::prctl::set_dumpable(false)?;
    if !nix::unistd::Uid::effective().is_root() {
        return Ok(());
    }
    // Any of these would open them to root.
    let mut sets = thread::capabilities(None)?;
    for capability in [
        CapabilitySet::SYS_PTRACE,
        CapabilitySet::PERFMON,
        CapabilitySet::SYS_ADMIN,
    ] {
        sets.inheritable.remove(capability);
        // A kernel that does not know a capability does not grant it.
        if thread::capability_is_in_bounding_set(capability).unwrap_or(false) {
            thread::remove_capability_from_bounding_set(capability).map_err(|_| {
                io::Error::other(
                    "as root, it could read the worker's credentials: \
                     grant CAP_SETPCAP, or use another user",
                )
            })?;
        }
    }
    Ok(thread::set_capabilities(None, sets)?)
}
