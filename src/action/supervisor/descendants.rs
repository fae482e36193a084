//! Finds a command's processes in `/proc`: those with its tag or its group, and their children.

use std::collections::{BTreeSet, HashMap};
use std::fs::OpenOptions;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::process::ChildStdin;

use super::tag::Tag;
use crate::program::processes::{self, Stat};

/// Ids are dealt in order, and do not come full circle within this time. So a search that soon
/// after the last reads only the new ones, and a short command does not pay for a busy machine.
const RECENT: Duration = Duration::from_secs(1);
/// A process can fork and end during a search, so the search goes on with the ids that were dealt
/// meanwhile. On a busy machine there are always some.
const MOST_ROUNDS: usize = 10;

/// The ids of the running commands, which a search can skip.
static COMMANDS: Mutex<BTreeSet<i32>> = Mutex::new(BTreeSet::new());

pub(super) struct Descendants {
    group: i32,
    tag: Tag,
    /// The inode of the command's stdin.
    stdin: Option<u64>,
    /// Those that were alive at the last search, by id. That includes the command itself.
    found: HashMap<i32, Stat>,
    searched_up_to: i32,
    searched_at: Instant,
}

impl Descendants {
    pub fn of(command: Pid, tag: Tag, stdin: &ChildStdin) -> Self {
        let pid = command.as_raw();
        COMMANDS.lock().insert(pid);
        Self {
            group: pid,
            tag,
            stdin: nix::sys::stat::fstat(stdin).ok().map(|stat| stat.st_ino),
            found: HashMap::new(),
            searched_up_to: pid - 1,
            searched_at: Instant::now(),
        }
    }

    pub fn any_alive(&mut self) -> bool {
        // This comes first, so that the search sees whatever they started before they ended.
        self.found = std::mem::take(&mut self.found)
            .into_values()
            .filter_map(|old| Stat::of(old.pid).filter(|new| new.started == old.started))
            .filter(|stat| !stat.has_ended)
            .map(|stat| (stat.pid, stat))
            .collect();
        for _ in 0..MOST_ROUNDS {
            let newest = newest_pid();
            let is_recent = self.searched_at.elapsed() < RECENT && newest >= self.searched_up_to;
            let candidates = match is_recent {
                true if newest == self.searched_up_to => break,
                true => (self.searched_up_to + 1..=newest).collect(),
                false => processes::all(),
            };
            self.searched_at = Instant::now();
            self.add_from(candidates);
            // A sandbox may not say which is the newest. Then every search reads them all.
            if newest == 0 {
                break;
            }
            self.searched_up_to = newest;
        }
        !self.found.is_empty()
    }

    fn add_from(&mut self, candidates: Vec<i32>) {
        let mut candidates: Vec<_> = candidates
            .into_iter()
            .filter(|pid| *pid == self.group || !COMMANDS.lock().contains(pid))
            .filter_map(Stat::of)
            .filter(|stat| !stat.is_thread && !stat.has_ended)
            .collect();
        // Parents come before their children.
        candidates.sort_by_key(|stat| (stat.started, stat.pid));
        for stat in candidates {
            if stat.group == self.group
                || self.found.contains_key(&stat.parent)
                || self.tag.is_on(&stat)
            {
                self.found.insert(stat.pid, stat);
            }
        }
    }

    /// Whether one of them reads a pipe that nothing writes to any more, so is about to finish.
    pub fn has_unfinished_filter(&mut self) -> bool {
        self.any_alive() && self.found.keys().any(|pid| self.reads_closed_pipe(*pid))
    }

    fn reads_closed_pipe(&self, pid: i32) -> bool {
        let path = format!("/proc/{pid}/fd/0");
        let is_inner_pipe = std::fs::metadata(&path)
            .is_ok_and(|file| file.file_type().is_fifo() && Some(file.ino()) != self.stdin);
        if !is_inner_pipe {
            return false;
        }
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(OFlag::O_NONBLOCK.bits());
        options.open(path).is_ok_and(|pipe| {
            let mut events = [PollFd::new(&pipe, PollFlags::empty())];
            poll(&mut events, Some(&Timespec::default())).is_ok()
                && events[0].revents().contains(PollFlags::HUP)
        })
    }

    /// Sends `signal` once to each that the last search found.
    pub fn signal(&self, signal: Signal) {
        // The group's signal also reaches a process that was forked since.
        let _ = killpg(Pid::from_raw(self.group), signal);
        for stat in self.found.values() {
            let pid = Pid::from_raw(stat.pid);
            if nix::unistd::getpgid(Some(pid)) != Ok(Pid::from_raw(self.group)) {
                let _ = kill(pid, signal);
            }
        }
    }
}

impl Drop for Descendants {
    fn drop(&mut self) {
        COMMANDS.lock().remove(&self.group);
    }
}

/// The id that was dealt last, or 0.
fn newest_pid() -> i32 {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let last_field = load.split_whitespace().next_back();
    last_field.and_then(|pid| pid.parse().ok()).unwrap_or(0)
}
