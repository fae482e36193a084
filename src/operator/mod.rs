//! The Kubernetes operator, which turns each `WorkflowHostPool` into a Deployment per revision.
//!
//! The leader's `controller` keeps a `reconciler` for each pool, which goes round in four steps:
//! `observe` the children and the database, `plan` what should be, `apply` that, and `report` it.

mod apply;
mod check;
pub(crate) mod cluster;
mod controller;
pub(crate) mod crd;
mod database;
mod leader;
mod metrics;
mod observe;
mod plan;
mod process;
mod reconciler;
mod report;
pub(crate) mod resources;
#[cfg(test)]
mod simulation;
mod status;
mod tasks;
mod term;

pub use process::main;
