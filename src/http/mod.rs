//! What hostpool serves over HTTP.

pub(crate) mod probes;
