//! Tests with real pods. `make test-cluster` starts the cluster that they need.

mod bad_specs;
mod chaos;
mod chart;
mod children;
mod credentials;
mod deleted_pools;
mod drains;
mod fixtures;
mod harness;
mod healing;
mod image;
mod judging;
mod monitoring;
mod quickstart;
mod rollback;
mod rollout;
mod sizing;
mod tags;
mod tls;
mod upgrade;
mod workers;
