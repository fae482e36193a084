//! Durable workflows on PostgreSQL.

mod error;
pub mod model;
#[cfg(feature = "operator")]
#[doc(hidden)]
pub mod operator;
mod store;

pub use error::{Error, Result};
pub use store::DatabaseConfig;
