//! The engine and the host, on a real PostgreSQL.

mod runs;
mod support;
