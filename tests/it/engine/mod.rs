//! The engine and the host, on a real PostgreSQL.

mod control;
mod database;
mod events;
mod host;
mod leases;
mod process;
mod retention;
mod runs;
mod scheduling;
mod sinks;
mod steps;
pub mod support;
mod versions;
mod yaml;
