//! Gathers the planner's input: children from watches, Secrets by polling, and counts from the databases.

pub(crate) mod children;
pub(crate) mod database;
mod index;
mod pod;
pub(crate) mod references;
