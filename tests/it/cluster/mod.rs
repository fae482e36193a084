//! Tests with real pods. `make test-cluster` starts the cluster that they need.

mod harness;
