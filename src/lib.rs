//! Durable workflows on PostgreSQL.

mod error;
pub mod model;
mod store;

pub use error::{Error, Result};
pub use store::DatabaseConfig;
