//! The migrations, in order. A migration's number is its place here, from 1.
//!
//! Add to the end, and never change one that has been released.

use super::Migration;

pub(super) const MIGRATIONS: &[Migration] = &[
    Migration::Script(include_str!("../../../migrations/0001_tables.sql")),
    Migration::Script(include_str!("../../../migrations/0002_create_run.sql")),
];
