//! A test kit: a private PostgreSQL, a database for each test, and a clock that a test can move.
//!
//! It needs PostgreSQL's server programs, from `HOSTPOOL_POSTGRES_BIN`, the `PATH` or where
//! packages put them. It never reads `DATABASE_URL`.

mod database;
mod kit;

pub use self::database::TestDatabase;
pub use self::kit::{TestKit, stand_in};
// For the benchmarks.
#[doc(hidden)]
pub use crate::program::private_postgres::Postgres;
