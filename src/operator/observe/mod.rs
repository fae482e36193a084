//! Gathers the planner's input: children from watches, Secrets by polling, and counts from the
//! databases.

pub(crate) mod children;
pub(crate) mod database;
pub(crate) mod index;
pub(crate) mod pod;
mod reader;
pub(crate) mod references;
pub(crate) mod watch;
