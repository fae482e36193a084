//! The planner in a simulated world, where a second takes microseconds.

mod drains;
mod images;
mod judging;
mod ownership;
mod properties;
mod rollouts;
mod schemas;
mod sizes;
mod traffic;
mod world;
