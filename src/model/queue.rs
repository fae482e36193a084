//! The queue that a job is in, which decides who may take it.

use super::DefinitionId;

/// The database's number for a revision of a pool.
pub(crate) type RevisionId = i32;

/// A level of engine. A definition says which its runs need, and a program says which it has in
/// the setting `hostpool.engine` of its sessions.
pub(crate) type Engine = i16;

/// The level of hostpool 0.1, which does not ask what a definition needs.
pub(crate) const FIRST_ENGINE: Engine = 1;

/// A host takes jobs only from the queues that it asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Queue {
    /// The runs of a version that any release can execute.
    Version(DefinitionId),
    /// The runs of a version that needs a later engine than the first. No 0.1 host asks for it.
    Guarded(DefinitionId),
    /// The gate runs of a revision, which only its own hosts take.
    Gate(RevisionId),
}

impl Queue {
    /// As in the column `definition.queue`.
    const FIRST_GUARDED: i32 = 1 << 30;

    pub fn is_gate(self) -> bool {
        matches!(self, Self::Gate(_))
    }

    /// The number that stands for it in the database.
    pub fn number(self) -> i32 {
        match self {
            Self::Version(definition) => definition,
            Self::Guarded(definition) => Self::FIRST_GUARDED + definition,
            Self::Gate(revision) => -revision,
        }
    }

    pub fn from_number(number: i32) -> Self {
        match number {
            ..0 => Self::Gate(-number),
            Self::FIRST_GUARDED.. => Self::Guarded(number - Self::FIRST_GUARDED),
            _ => Self::Version(number),
        }
    }
}
