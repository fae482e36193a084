//! What hostpool serves over HTTP: a worker's `probes`, and the `server` of the API and the console.

pub(crate) mod probes;
#[cfg(feature = "cli")]
pub(crate) mod server;
