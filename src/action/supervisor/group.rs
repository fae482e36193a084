//! Stands in for `descendants.rs` where there is no `/proc`: only the process group is known.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::Scope;
use super::tag::Tag;

/// `None` once the group is empty, since its id may then be dealt again.
pub(super) struct Descendants(Option<Pid>);

impl Descendants {
    pub fn of(command: Pid, _: Tag, _stdin: u64) -> Self {
        Self(Some(command))
    }

    /// No process is known to be a filter.
    pub fn any_alive(&mut self, scope: Scope) -> bool {
        self.0 = self.0.filter(|group| killpg(*group, None).is_ok());
        self.0.is_some() && scope != Scope::Filters
    }

    pub fn signal(&self, _: Scope, signal: Signal) {
        if let Some(group) = self.0 {
            let _ = killpg(group, signal);
        }
    }
}
