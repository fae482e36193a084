//! Tests with real pods. `make test-cluster` starts the cluster that they need.

mod chaos;
mod chart;
mod harness;
mod image;
mod quickstart;
mod tls;
mod workers;
