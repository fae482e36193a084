//! Starts a command so that it cannot get at its host's credentials.

use std::io;

use tokio::process::{Child, Command};

/// The variables that may hold the host's credentials.
pub(super) const CREDENTIAL_VARIABLES: [&str; 6] = [
    "DATABASE_URL",
    "PGPASSWORD",
    "HOSTPOOL_DATABASE_DIRECT_URL",
    "HOSTPOOL_EVENT_SINK",
    "HOSTPOOL_EVENT_SINK_SECRET",
    "HOSTPOOL_API_TOKEN",
];

pub(super) fn spawn(mut command: Command) -> io::Result<Child> {
    for variable in CREDENTIAL_VARIABLES {
        command.env_remove(variable);
    }
    #[cfg(target_os = "linux")]
    {
        // This closes the process's variables and memory to its own user.
        nix::sys::prctl::set_dumpable(false)?;
        if nix::unistd::Uid::effective().is_root() {
            return spawn_unprivileged(command);
        }
    }
    command.spawn()
}

/// Spawns without the capabilities that would open them to root.
#[cfg(target_os = "linux")]
fn spawn_unprivileged(mut command: Command) -> io::Result<Child> {
    use rustix::thread::{self, CapabilitySet};

    let runtime = tokio::runtime::Handle::current();
    let spawn = || {
        let _runtime = runtime.enter();
        let mut sets = thread::capabilities(None)?;
        for capability in [
            CapabilitySet::SYS_PTRACE,
            CapabilitySet::PERFMON,
            CapabilitySet::SYS_ADMIN,
        ] {
            sets.inheritable.remove(capability);
            // A kernel that does not know a capability does not grant it.
            if thread::capability_is_in_bounding_set(capability).unwrap_or(false) {
                let refused = |_| {
                    io::Error::other(
                        "as root, it could read the worker's credentials: grant CAP_SETPCAP, or use another user",
                    )
                };
                thread::remove_capability_from_bounding_set(capability).map_err(refused)?;
            }
        }
        thread::set_capabilities(None, sets)?;
        command.spawn()
    };
    // Capabilities are a thread's, and the program's other threads must keep theirs.
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .spawn_scoped(scope, spawn)?
            .join()
            .expect("spawning does not panic")
    })
}
