//! The integration tests. They are one binary, because linking is slow.

#[cfg(all(feature = "cli", feature = "operator"))]
mod cluster;
mod engine;
