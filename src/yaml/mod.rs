//! Workflows from YAML, built with the same builder and steps as those from Rust.
//!
//! `load` has `parse` read a file into `keys`. `file`, `stage` and `action` check those against
//! each other, and `build` makes workflows of them. `perform` is the body of each of their stages.

mod action;
mod build;
#[cfg(feature = "cli")]
mod check;
mod evaluate;
mod expression;
mod file;
mod keys;
mod load;
mod mistake;
mod parse;
mod perform;
mod shapes;
mod stage;

#[cfg(feature = "cli")]
pub(crate) use self::check::check;
