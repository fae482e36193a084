//! Finds a command's processes in `/proc`: those with its tag or its group, and their children.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};

use super::tag::Tag;
use super::{Scope, spawn};
use crate::program::processes::{self, Stat};

/// Ids are dealt in order, and do not come full circle within this time. So a search that soon
/// after the last reads only the new ones, and a short command does not pay for a busy machine.
const RECENT: Duration = Duration::from_secs(1);
/// A process can fork and end during a search, so the search goes on with the ids that were dealt
/// meanwhile. On a busy machine there are always some.
const MOST_ROUNDS: usize = 10;
/// An id is dealt a moment before `/proc` lists it, so a listing may lack some of the last so many.
const LAST_IDS: i32 = 128;

pub(super) struct Descendants {
    /// `None` once it is empty and the command has gone, since its id may then be dealt again.
    group: Option<i32>,
    tag: Tag,
    /// The inode of the command's stdin.
    stdin: u64,
    /// Those that were alive at the last search, by id. That includes the command itself.
    found: HashMap<i32, Stat>,
    /// Those of them that have been seen to be filters. One may close its input before it prints.
    filters: HashSet<i32>,
    /// Ids that `/proc` did not have, and since when. Their processes may have been about to start.
    missing: HashMap<i32, Instant>,
    searched_up_to: i32,
    searched_at: Instant,
}

impl Descendants {
    pub fn of(command: Pid, tag: Tag, stdin: u64) -> Self {
        let pid = command.as_raw();
        Self {
            group: Some(pid),
            tag,
            stdin,
            found: HashMap::new(),
            filters: HashSet::new(),
            missing: HashMap::new(),
            searched_up_to: pid - 1,
            searched_at: Instant::now(),
        }
    }

    pub fn any_alive(&mut self, scope: Scope) -> bool {
        self.search();
        if scope != Scope::All {
            self.find_filters();
        }
        self.found_in(scope).next().is_some()
    }

    fn search(&mut self) {
        if let Some(group) = self.group.map(Pid::from_raw)
            && killpg(group, None) == Err(Errno::ESRCH)
            && kill(group, None) == Err(Errno::ESRCH)
        {
            self.group = None;
        }
        // This comes first, so that the search sees whatever they started before they ended.
        self.found = std::mem::take(&mut self.found)
            .into_values()
            .filter_map(|old| Stat::of(old.pid).filter(|new| new.started == old.started))
            .filter(|stat| !stat.has_ended)
            .map(|stat| (stat.pid, stat))
            .collect();
        self.filters.retain(|pid| self.found.contains_key(pid));
        self.add_from(self.missing.keys().copied().collect());
        self.missing.retain(|_, since| since.elapsed() < RECENT);
        for _ in 0..MOST_ROUNDS {
            let newest = newest_pid();
            let is_recent = self.searched_at.elapsed() < RECENT && newest >= self.searched_up_to;
            let mut candidates: BTreeSet<_> = match is_recent {
                true => (self.searched_up_to + 1..=newest).collect(),
                false => {
                    let last_ids = (newest - LAST_IDS).max(1)..=newest;
                    processes::all().into_iter().chain(last_ids).collect()
                }
            };
            candidates.retain(|pid| Some(*pid) == self.group || !is_recent_command(*pid));
            self.searched_at = Instant::now();
            // A sandbox may not say which is the newest. Then every search reads them all.
            if newest == 0 {
                return self.add_from(candidates);
            }
            self.searched_up_to = newest;
            if candidates.is_empty() {
                return;
            }
            self.add_from(candidates);
        }
    }

    fn add_from(&mut self, ids: BTreeSet<i32>) {
        let mut candidates = vec![];
        for pid in ids {
            let Some(stat) = Stat::of(pid) else {
                self.missing.entry(pid).or_insert_with(Instant::now);
                continue;
            };
            self.missing.remove(&pid);
            if !stat.is_thread && !stat.has_ended {
                candidates.push(stat);
            }
        }
        for stat in parents_first(candidates) {
            if Some(stat.group) == self.group
                || self.found.contains_key(&stat.parent)
                || self.tag.is_on(&stat)
            {
                self.found.insert(stat.pid, stat);
            }
        }
    }

    fn find_filters(&mut self) {
        for stat in parents_first(self.found.values().copied().collect()) {
            if self.filters.contains(&stat.parent) || self.reads_inner_pipe(stat.pid) {
                self.filters.insert(stat.pid);
            }
        }
    }

    fn reads_inner_pipe(&self, pid: i32) -> bool {
        std::fs::metadata(format!("/proc/{pid}/fd/0"))
            .is_ok_and(|file| file.file_type().is_fifo() && file.ino() != self.stdin)
    }

    fn found_in(&self, scope: Scope) -> impl Iterator<Item = i32> {
        self.found.keys().copied().filter(move |pid| match scope {
            Scope::All => true,
            Scope::Filters => self.filters.contains(pid),
            Scope::AllButFilters => !self.filters.contains(pid),
        })
    }

    /// Sends `signal` once to each that the last search found.
    pub fn signal(&self, scope: Scope, signal: Signal) {
        // The group's signal also reaches a process that was forked since, but it spares none.
        let spares_none = self.found_in(scope).count() == self.found.len();
        let group = self.group.filter(|_| spares_none).map(Pid::from_raw);
        if let Some(group) = group {
            let _ = killpg(group, signal);
        }
        for pid in self.found_in(scope).map(Pid::from_raw) {
            if group.is_none_or(|group| getpgid(Some(pid)) != Ok(group)) {
                let _ = kill(pid, signal);
            }
        }
    }
}

/// Whether the id is still that of a command itself, and so of no other command's process.
fn is_recent_command(pid: i32) -> bool {
    spawn::started_at(pid).is_some_and(|started| started.elapsed() < RECENT)
}

fn parents_first(mut processes: Vec<Stat>) -> Vec<Stat> {
    processes.sort_by_key(|stat| (stat.started, stat.pid));
    processes
}

/// The id that was dealt last, or 0.
fn newest_pid() -> i32 {
    static LOAD: OnceLock<File> = OnceLock::new();
    if LOAD.get().is_none()
        && let Ok(file) = File::open("/proc/loadavg")
    {
        let _ = LOAD.set(file);
    }
    let mut line = [0; 128];
    let length = LOAD.get().and_then(|file| file.read_at(&mut line, 0).ok());
    let load = String::from_utf8_lossy(&line[..length.unwrap_or(0)]);
    let last_field = load.split_whitespace().next_back();
    last_field.and_then(|pid| pid.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use tokio::process::{Child, Command};

    use super::*;
    use crate::action::supervisor::tag;

    fn start_cat() -> (Child, i32, Descendants) {
        let mut command = Command::new("cat");
        command.process_group(0).stdin(Stdio::piped());
        let (child, tag) = tag::spawn(command, false).unwrap();
        let pid = child.id().unwrap() as i32;
        let descendants = Descendants::of(Pid::from_raw(pid), tag, 0);
        (child, pid, descendants)
    }

    #[tokio::test]
    async fn an_id_that_was_missing_is_looked_at_again() {
        let (_child, pid, mut descendants) = start_cat();
        descendants.add_from([i32::MAX].into());
        let since = descendants.missing[&i32::MAX];

        // As if the last search had come just before the process appeared.
        descendants.missing.insert(pid, since);
        descendants.searched_up_to = newest_pid();
        assert!(descendants.any_alive(Scope::All));
    }

    #[tokio::test]
    async fn a_group_is_forgotten_once_it_is_empty() {
        let (mut child, pid, mut descendants) = start_cat();
        assert!(descendants.any_alive(Scope::All));
        assert_eq!(descendants.group, Some(pid));
        child.kill().await.unwrap();
        assert!(!descendants.any_alive(Scope::All));
        assert_eq!(descendants.group, None);
    }
}
