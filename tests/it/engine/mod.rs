//! The engine and the host, on a real PostgreSQL.

mod client;
mod control;
mod creation;
mod database;
mod deadlines;
mod events;
mod failures;
mod host;
mod labels;
mod leases;
mod limits;
mod process;
mod replay;
mod retention;
mod runs;
mod scheduling;
mod search;
mod shapes;
mod sinks;
mod steps;
pub mod support;
mod versions;
mod waits;
mod yaml;
