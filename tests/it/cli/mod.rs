//! The `hostpool` command, run as a process.

mod dev;
mod events;
mod input;
mod manual;
mod mistakes;
mod proxy;
mod runs;
mod schemas;
mod search;
mod shapes;
mod terminal;
mod workflows;
