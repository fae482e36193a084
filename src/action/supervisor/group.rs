//! Stands in for `descendants.rs` where there is no `/proc`: only the process group is known.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::ChildStdin;

use super::tag::Tag;

pub(super) struct Descendants(Pid);

impl Descendants {
    pub fn of(command: Pid, _: Tag, _: &ChildStdin) -> Self {
        Self(command)
    }

    pub fn any_alive(&mut self) -> bool {
        killpg(self.0, None).is_ok()
    }

    pub fn has_unfinished_filter(&mut self) -> bool {
        false
    }

    pub fn signal(&self, signal: Signal) {
        let _ = killpg(self.0, signal);
    }
}
