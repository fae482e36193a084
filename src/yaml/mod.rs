//! Workflows from YAML, built with the same builder and steps as those from Rust.

mod build;
#[cfg(feature = "cli")]
mod check;
mod file;
mod keys;
mod load;
mod parse;
mod shapes;

#[cfg(feature = "cli")]
pub(crate) use self::check::check;
