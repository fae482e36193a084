//! Connections: their settings, their deadlines, and life behind a transaction pooler.
//!
//! The pool is deadpool's, not sqlx's, which spends a round trip on every release and waits for
//! ever on a connection whose packets are dropped.

mod abandoned;
mod certificate_advice;
mod connector;
mod contention;
mod dialer;
mod listening;
mod session;
mod spare;
mod traffic;
mod tunnel;

pub(super) use connector::{Pool, pool};
pub(crate) use contention::past_contention;
pub(crate) use session::Session;
use sqlx::{Postgres, postgres::PgArguments};

pub(crate) type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;
