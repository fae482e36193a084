//! Gathers the planner's input from Kubernetes: children by watching, and Secrets by polling.

pub(crate) mod children;

pub(crate) mod index;
pub(crate) mod neighbours;
pub(crate) mod pod;
mod reader;
pub(crate) mod references;
pub(crate) mod secrets;
pub(crate) mod watch;
