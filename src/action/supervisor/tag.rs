//! How the processes of one command are told from all others.
//!
//! They inherit a number in a variable. But `env -i` drops that and daemons overwrite it, so on
//! Linux they also inherit it as their soft limit on file locks, which the kernel does not enforce
//! and anybody can read.
//!
//! A limit belongs to a whole process, so a child that another thread of the program starts at the
//! same moment gets it too. It therefore counts only together with a mark that belongs to the one
//! thread that starts commands. That mark is an explicit policy for memory errors, the same that
//! applies by default: it changes nothing, is inherited, and shows in `/proc/PID/stat`.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::process::{Child, Command};

#[cfg(target_os = "linux")]
use crate::program::processes::Stat;

pub(super) const VARIABLE: &str = "HOSTPOOL_PROCESS_TAG";
/// What `/proc/PID/limits` calls the limit.
pub(super) const LIMIT_NAME: &str = "Max file locks";
/// The mark among a process's flags: the kernel's `PF_MCE_PROCESS`.
pub(super) const MARK: u32 = 0x80;
const BILLION: u64 = 1_000_000_000;

/// The nine digits that all tags of this worker start with.
pub(super) static PREFIX: LazyLock<u64> =
    LazyLock::new(|| rand::random_range(BILLION / 10..BILLION));

#[derive(Clone, Copy)]
pub(super) struct Tag {
    number: u64,
    /// Whether the processes have the limit and the mark, and not just the variable.
    pub is_indelible: bool,
}

/// Marks the calling thread, and says whether that sets it apart from the program's others.
pub(super) fn mark_this_thread() -> bool {
    cfg_select! {
        target_os = "linux" => {
            use nix::sys::prctl::{PrctlMCEKillPolicy as Policy, get_mce_kill, set_mce_kill};

            get_mce_kill() == Ok(Policy::PR_MCE_KILL_DEFAULT)
                && set_mce_kill(Policy::PR_MCE_KILL_LATE).is_ok()
        }
        _ => false,
    }
}

/// Starts `command` with a new tag. Only one thread may call this.
pub(super) fn spawn(mut command: Command, is_thread_marked: bool) -> io::Result<(Child, Tag)> {
    static COMMANDS: AtomicU64 = AtomicU64::new(0);
    let number = *PREFIX * BILLION + COMMANDS.fetch_add(1, Relaxed) % BILLION;
    command.env(VARIABLE, number.to_string());
    // To set the child's limit afterwards would be too late: it often forks first.
    let usual_limit = is_thread_marked.then(|| swap_limit(number)).flatten();
    let child = command.spawn();
    if let Some(usual_limit) = usual_limit {
        swap_limit(usual_limit);
    }
    let tag = Tag {
        number,
        is_indelible: usual_limit.is_some(),
    };
    Ok((child?, tag))
}

/// Sets this process's limit, and returns what it was.
fn swap_limit(new: u64) -> Option<u64> {
    cfg_select! {
        target_os = "linux" => {
            use nix::sys::resource::{Resource::RLIMIT_LOCKS, getrlimit, setrlimit};

            let (old, hard) = getrlimit(RLIMIT_LOCKS).ok()?;
            setrlimit(RLIMIT_LOCKS, new, hard).ok().map(|()| old)
        }
        _ => {
            let _ = new;
            None
        }
    }
}

#[cfg(target_os = "linux")]
impl Tag {
    pub fn is_on(self, process: &Stat) -> bool {
        if !self.is_indelible {
            return self.is_in_variable_of(process);
        }
        if process.flags & MARK == 0 {
            return false;
        }
        match limit_of(process) {
            Some(limit) if limit / BILLION == *PREFIX => limit == self.number,
            // Something such as `su` has reset it.
            _ => self.is_in_variable_of(process),
        }
    }

    fn is_in_variable_of(self, process: &Stat) -> bool {
        let variables = std::fs::read(format!("/proc/{}/environ", process.pid));
        String::from_utf8_lossy(&variables.unwrap_or_default())
            .contains(&format!("{VARIABLE}={}", self.number))
    }
}

#[cfg(target_os = "linux")]
fn limit_of(process: &Stat) -> Option<u64> {
    use std::io::Read;

    // `fs::read` would take eight reads for it.
    let mut table = [0; 4096];
    let mut file = std::fs::File::open(format!("/proc/{}/limits", process.pid)).ok()?;
    let length = file.read(&mut table).ok()?;
    let table = str::from_utf8(&table[..length]).ok()?;
    let (_, values) = table.split_once(LIMIT_NAME)?;
    values.split_whitespace().next()?.parse().ok()
}
