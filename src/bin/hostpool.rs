//! The `hostpool` command.

fn main() {}
