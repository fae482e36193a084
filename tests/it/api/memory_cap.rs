//! Runs a program under a limit on its memory, as a container does.
//!
//! ```ignore
//! let cap = MemoryCap::new(512);
//! let server = Daemon::start(&mut cap.wrap(&local.hostpool("serve"))).await;
//! // The load goes here.
//! let peak_mib = cap.assert_kept();
//! ```

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::common::programs::command;

/// A limit for one program and its descendants. Declare it before the program, which must end
/// first.
pub struct MemoryCap {
    limit_mib: u64,
    /// `None` where this user may make none. Then only the peak is judged.
    cgroup: Option<Cgroup>,
    pid_file: NamedTempFile,
    peak_kib: Arc<AtomicU64>,
}

impl MemoryCap {
    pub fn new(limit_mib: u64) -> Self {
        let cap = Self {
            limit_mib,
            cgroup: Cgroup::create(limit_mib << 20),
            pid_file: NamedTempFile::new().unwrap(),
            peak_kib: Arc::default(),
        };
        // The kernel forgets a program's peak when it ends, so it is read all along.
        let pid_file = cap.pid_file.path().to_owned();
        let peak = Arc::downgrade(&cap.peak_kib);
        std::thread::spawn(move || {
            while let Some(peak) = peak.upgrade() {
                peak.fetch_max(peak_resident_kib(&pid_file).unwrap_or(0), Relaxed);
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        cap
    }

    /// The same command, under the limit from its start. Its process is still the program itself.
    pub fn wrap(&self, plain: &Command) -> Command {
        let plain = plain.as_std();
        let script = r#"echo $$ >"$1" && echo $$ >"$2" && shift 2 && exec "$@""#;
        let members = match &self.cgroup {
            Some(cgroup) => cgroup.folder.join("cgroup.procs"),
            None => "/dev/null".into(),
        };
        let mut capped = command("sh", &["-c", script, "sh"]);
        capped.arg(self.pid_file.path()).arg(members);
        capped.arg(plain.get_program()).args(plain.get_args());
        for (name, value) in plain.get_envs() {
            capped.env(name, value.unwrap_or_default());
        }
        if let Some(folder) = plain.get_current_dir() {
            capped.current_dir(folder);
        }
        capped
    }

    /// The most that the program has had resident, without its descendants.
    pub fn peak_mib(&self) -> u64 {
        let latest = peak_resident_kib(self.pid_file.path()).unwrap_or(0);
        self.peak_kib.load(Relaxed).max(latest) / 1024
    }

    /// Whether the kernel killed the program, or a descendant, for its memory.
    pub fn was_killed(&self) -> bool {
        self.cgroup.as_ref().is_some_and(|cgroup| {
            let events = fs::read_to_string(cgroup.folder.join(cgroup.events_file)).unwrap();
            number_after(&events, "oom_kill ").unwrap() > 0
        })
    }

    /// Checks that the program has run and has kept within the limit, and returns its peak in MiB.
    #[track_caller]
    pub fn assert_kept(&self) -> u64 {
        let peak = self.peak_mib();
        let limit = self.limit_mib;
        println!("the peak was {peak} MiB of {limit}");
        assert!(!self.was_killed(), "it was killed at {limit} MiB");
        assert!(peak > 0, "no program ran under the cap");
        assert!(self.cgroup.is_some() || peak <= limit, "it took {peak} MiB");
        peak
    }
}

impl Drop for MemoryCap {
    fn drop(&mut self) {
        // A kill shows first as a broken connection or a wait in vain.
        if std::thread::panicking() && self.was_killed() {
            println!("---- a program was killed at {} MiB", self.limit_mib);
        }
    }
}

fn peak_resident_kib(pid_file: &Path) -> Option<u64> {
    let pid: u32 = fs::read_to_string(pid_file).ok()?.trim().parse().ok()?;
    number_after(
        &fs::read_to_string(format!("/proc/{pid}/status")).ok()?,
        "VmHWM:",
    )
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()?.parse().ok()
}

struct Cgroup {
    folder: PathBuf,
    events_file: &'static str,
}

impl Cgroup {
    fn create(bytes: u64) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let path_after = |label| own.lines().find_map(|line| Some(line.split_once(label)?.1));
        match path_after(":memory:/") {
            Some(path) => Self::version_1(path, bytes),
            None => Self::version_2(path_after("0::/")?, bytes),
        }
    }

    fn version_1(own_path: &str, bytes: u64) -> Option<Self> {
        // In a container, the mount may start at this process's own group.
        let own = Path::new("/sys/fs/cgroup/memory").join(own_path);
        let parent = own.ancestors().find(|folder| folder.exists())?;
        let cgroup = Self::under(parent, "memory.oom_control")?;
        cgroup.set("memory.limit_in_bytes", bytes)?;
        // Not every kernel accounts for swap.
        cgroup.set("memory.memsw.limit_in_bytes", bytes);
        Some(cgroup)
    }

    fn version_2(own_path: &str, bytes: u64) -> Option<Self> {
        // A group that holds processes cannot limit its children, so this is mostly a sibling.
        let own = Path::new("/sys/fs/cgroup").join(own_path);
        let parent = own.ancestors().find(|folder| {
            let controllers = fs::read_to_string(folder.join("cgroup.subtree_control"));
            controllers.is_ok_and(|controllers| controllers.contains("memory"))
        })?;
        let cgroup = Self::under(parent, "memory.events")?;
        cgroup.set("memory.max", bytes)?;
        cgroup.set("memory.swap.max", 0);
        Some(cgroup)
    }

    fn under(parent: &Path, events_file: &'static str) -> Option<Self> {
        let folder = parent.join(format!("hostpool-test-{:x}", rand::random::<u64>()));
        fs::create_dir(&folder).ok()?;
        Some(Self {
            folder,
            events_file,
        })
    }

    fn set(&self, file: &str, value: u64) -> Option<()> {
        fs::write(self.folder.join(file), value.to_string()).ok()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A program that was just killed takes a moment to leave.
        for _ in 0..100 {
            if fs::remove_dir(&self.folder).is_ok() {
                return;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

#[tokio::test]
async fn a_program_past_its_cap_is_found_out() {
    let cap = MemoryCap::new(16);
    let hold_40_mb = "text=$(head -c 40000000 /dev/zero | tr '\\0' x); sleep 0.2";
    let ended = cap.wrap(&command("sh", &["-c", hold_40_mb])).status().await;
    if cap.cgroup.is_some() {
        assert!(cap.was_killed() && !ended.unwrap().success());
    } else {
        assert!(cap.peak_mib() > 16);
    }
}
