//! The planner in a simulated world, where a second takes microseconds.

mod drains;
mod ownership;
mod properties;
mod rollouts;
mod schemas;
mod sizes;
mod world;
