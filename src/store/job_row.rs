//! A [`Job`] as a row. Its columns are listed here and nowhere else.

use sqlx::postgres::PgRow;
use sqlx::{FromRow, Row};

use super::columns::to_text;
use super::statement::Table;
use crate::model::Awaited;
use crate::model::job::Job;

/// Which of a job's columns a statement writes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Written {
    /// Those that change as a cursor goes from stage to stage, which is nearly every write.
    Moving,
    All,
}

/// Takes each field with its column. The key, and the fields that travel as another type than they
/// are stored as, are written out below.
macro_rules! plain_columns {
    (moving { $($moving:ident: $method:ident $moving_column:literal,)* } rest { $($rest:ident: $rest_column:literal,)* }) => {
        const MOVING_COLUMNS: &[&str] = &["state", $($moving_column),*];
        const OTHER_COLUMNS: &[&str] = &["awaits", "ending", $($rest_column),*];

        /// By position, from `{read job}` at the start of the row: this is read for every claim.
        impl FromRow<'_, PgRow> for Job {
            fn from_row(row: &PgRow) -> sqlx::Result<Self> {
                let mut columns = Columns::starting_at(row, 0);
                Ok(Self {
                    run_id: columns.next()?,
                    branch: columns.next()?,
                    is_child: columns.next()?,
                    state: columns.next()?,
                    $($moving: columns.next()?,)*
                    awaits: read_awaits(columns.next()?),
                    ending: columns.next::<Option<_>>()?.map(Box::new),
                    $($rest: columns.next()?,)*
                })
            }
        }

        impl<'r, R> Table<'r, R> {
            /// Adds the key of each row's `job`, and the columns that are `written`.
            pub(super) fn job_columns(self, written: Written, job: impl Fn(&'r R) -> &'r Job) -> Self {
                let table = self
                    .column("run_id", |row| job(row).run_id)
                    .repeating_column("branch", |row| job(row).branch)
                    .converted_repeating_column("state", "{}::job_state", |row| job(row).state)
                    $(.$method($moving_column, |row| job(row).$moving))*;
                if written == Written::Moving {
                    return table;
                }
                table
                    .converted_column("awaits", "string_to_array({}, ',')", |row| write_awaits(job(row)))
                    .column("ending", |row| job(row).ending.as_ref().map(to_text))
                    $(.column($rest_column, |row| job(row).$rest))*
            }
        }
    };
}

plain_columns! {
    moving {
        position: column "position",
        attempt: repeating_column "attempt",
        forgiven_attempts: repeating_column "forgiven_attempts",
        losses: repeating_column "losses",
        writes: column "writes",
        interrupted: repeating_column "interrupted",
        begun: repeating_column "begun",
        cost: repeating_column "cost",
        tokens: repeating_column "tokens",
        claim_token: column "token",
        started_at: repeating_column "started_at",
        wake_at: repeating_column "wake_at",
        lease_until: repeating_column "lease_until",
        cap_at: repeating_column "cap_at",
        host_id: repeating_column "host_id",
    }
    rest {
        queue: "queue",
        definition_id: "definition_id",
        open_branches: "open_branches",
        priority: "priority",
        has_steps: "has_steps",
        has_children: "has_children",
    }
}

fn read_awaits(column: Option<Vec<String>>) -> Vec<Awaited> {
    column.into_iter().flatten().map(Awaited::from).collect()
}

/// As one text, since an array cannot hold arrays of different lengths.
fn write_awaits(job: &Job) -> Option<String> {
    let awaits: Vec<_> = job.awaits.iter().map(Awaited::to_column).collect();
    (!awaits.is_empty()).then(|| awaits.join(","))
}

/// How many columns `{read job}` has.
pub(super) const WIDTH: usize = 3 + MOVING_COLUMNS.len() + OTHER_COLUMNS.len();

pub(super) fn select_list() -> String {
    let columns = columns(Written::All, "j.").replacen("j.state", "j.state::text", 1);
    format!("j.run_id, j.branch, j.parent_id IS NOT NULL, {columns}")
}

/// The columns that are `written`, each after `prefix`.
pub(super) fn columns(written: Written, prefix: &str) -> String {
    let others = if written == Written::All {
        OTHER_COLUMNS
    } else {
        &[]
    };
    let names = MOVING_COLUMNS.iter().chain(others);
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
