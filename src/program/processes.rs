//! The machine's processes, as Linux's `/proc` tells of them. Elsewhere there seem to be none.

use std::io::Read;

/// The ids of all processes.
pub(crate) fn all() -> Vec<i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// What `/proc/PID/stat` says of a process.
#[derive(Clone, Copy)]
#[cfg_attr(not(all(feature = "yaml", target_os = "linux")), expect(dead_code))]
pub(crate) struct Stat {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// The kernel's `PF_` flags.
    pub flags: u32,
    /// In clock ticks since the boot. It tells a process from a later one with the same id.
    pub started: u64,
    /// It only waits for its parent to collect it.
    pub has_ended: bool,
    /// The id is that of a further thread of some process.
    pub is_thread: bool,
    /// The addresses at which its command line starts and ends.
    pub arguments: (u64, u64),
}

impl Stat {
    pub fn of(pid: i32) -> Option<Self> {
        let mut line = [0; 2048];
        let mut file = std::fs::File::open(format!("/proc/{pid}/stat")).ok()?;
        let length = file.read(&mut line).ok()?;
        let line = String::from_utf8_lossy(&line[..length]);
        // The second field is a name that may hold anything.
        let fields: Vec<_> = line.rsplit_once(") ")?.1.split(' ').collect();
        // By the numbers that the manual page proc_pid_stat(5) gives them.
        let field = |number: usize| fields.get(number - 3).copied();
        Some(Self {
            pid,
            parent: field(4)?.parse().ok()?,
            group: field(5)?.parse().ok()?,
            flags: field(9)?.parse().ok()?,
            started: field(22)?.parse().ok()?,
            // It shows as a zombie as soon as its first thread has ended.
            has_ended: matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1"),
            is_thread: field(38)? == "-1",
            arguments: (field(48)?.parse().ok()?, field(49)?.parse().ok()?),
        })
    }
}
