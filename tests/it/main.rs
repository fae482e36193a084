//! The integration tests. They are one binary, because linking is slow.

#[cfg(feature = "cli")]
mod api;
#[cfg(feature = "cli")]
mod cli;
#[cfg(all(feature = "cli", feature = "operator"))]
mod cluster;
mod common;
#[cfg(feature = "cli")]
mod console;
mod engine;
mod layers;
#[cfg(feature = "cli")]
mod local;
mod plans;
mod races;
#[cfg(feature = "cli")]
mod stages;
#[cfg(feature = "cli")]
mod telemetry;
#[cfg(feature = "cli")]
mod upgrade;
#[cfg(feature = "cli")]
mod worker;
