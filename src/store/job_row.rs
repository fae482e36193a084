//! A [`Job`] as a row. Its columns are listed here and nowhere else.

use sqlx::postgres::PgRow;
use sqlx::{FromRow, Row};

use super::statement::Table;
use crate::model::job::Job;

/// Takes each field with its column. The key, and the two fields that travel as another type than
/// they are stored as, are written out below.
macro_rules! plain_columns {
    ($($field:ident: $column:literal,)*) => {
        const PLAIN_COLUMNS: &[&str] = &[$($column),*];

        /// By position, from `{read job}` at the start of the row: this is read for every claim.
        impl FromRow<'_, PgRow> for Job {
            fn from_row(row: &PgRow) -> sqlx::Result<Self> {
                let mut columns = Columns::starting_at(row, 0);
                Ok(Self {
                    run_id: columns.next()?,
                    branch: columns.next()?,
                    state: columns.next()?,
                    awaits: columns.next::<Option<_>>()?.unwrap_or_default(),
                    $($field: columns.next()?,)*
                })
            }
        }

        impl<'r, R> Table<'r, R> {
            /// Adds every column of each row's `job`.
            pub(super) fn job_columns(self, job: impl Fn(&'r R) -> &'r Job) -> Self {
                // An array cannot hold arrays of different lengths. A signal's name has no comma.
                let awaits = |job: &Job| (!job.awaits.is_empty()).then(|| job.awaits.join(","));
                self.column("run_id", |row| job(row).run_id)
                    .column("branch", |row| job(row).branch)
                    .converted_column("state", "{}::job_state", |row| job(row).state)
                    .converted_column("awaits", "string_to_array({}, ',')", |row| awaits(job(row)))
                    $(.column($column, |row| job(row).$field))*
            }
        }
    };
}

plain_columns! {
    queue: "queue",
    definition_id: "definition_id",
    position: "position",
    attempt: "attempt",
    forgiven_attempts: "forgiven_attempts",
    losses: "losses",
    writes: "writes",
    open_branches: "open_branches",
    priority: "priority",
    has_steps: "has_steps",
    interrupted: "interrupted",
    begun: "begun",
    cost: "cost",
    tokens: "tokens",
    claim_token: "token",
    started_at: "started_at",
    wake_at: "wake_at",
    lease_until: "lease_until",
    cap_at: "cap_at",
    host_id: "host_id",
}

/// How many columns `{read job}` has.
pub(super) const WIDTH: usize = 4 + PLAIN_COLUMNS.len();

pub(super) fn select_list() -> String {
    format!(
        "j.run_id, j.branch, j.state::text, j.awaits, j.{}",
        PLAIN_COLUMNS.join(", j.")
    )
}

/// The columns but for the key, each after `prefix`.
pub(super) fn columns(prefix: &str) -> String {
    let names = ["state", "awaits"].iter().chain(PLAIN_COLUMNS);
    let prefixed: Vec<_> = names.map(|name| format!("{prefix}{name}")).collect();
    prefixed.join(", ")
}

/// Reads a row from left to right, which spares looking up each column's name and type.
pub(super) struct Columns<'r> {
    row: &'r PgRow,
    index: usize,
}

impl<'r> Columns<'r> {
    pub fn starting_at(row: &'r PgRow, index: usize) -> Self {
        Self { row, index }
    }

    pub fn next<T: sqlx::Decode<'r, sqlx::Postgres>>(&mut self) -> sqlx::Result<T> {
        self.index += 1;
        self.row.try_get_unchecked(self.index - 1)
    }
}
