//! Statements with named parameters.
//!
//! SQL names a parameter as `$name`, and a batch of rows as `$name` in the place of a table.
//! `{job}` and its like stand for lists of columns: see [`FRAGMENTS`].

use std::sync::{LazyLock, OnceLock};

use sqlx::postgres::{PgArguments, PgBindIterExt, PgHasArrayType};
use sqlx::{Arguments, Encode, Postgres, Type};

use super::connection::Query;
use super::job_row::{self, Written};

/// A [`Statement`] with this text.
macro_rules! sql {
    ($text:expr) => {{
        static TEXT: $crate::store::statement::Text = $crate::store::statement::Text::new($text);
        $crate::store::statement::Statement::new(&TEXT)
    }};
}

/// A [`Statement`] from a file in `sql/`, after the files that it builds on. The database's logs
/// and statistics show its name.
macro_rules! sql_file {
    ($name:literal $(, after $($before:literal),+)?) => {
        sql!(concat!(
            "/* ", $name, " */\n",
            $($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/store/sql/", $before, ".sql")),)+)?
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/store/sql/", $name, ".sql"))
        ))
    };
}

/// What stands in SQL, and what it stands for.
static FRAGMENTS: LazyLock<[(&str, String); 4]> = LazyLock::new(|| {
    [
        // The database's time as the row is made, which is what `Store::now` is set by.
        (
            "{now}",
            "clock() + (clock_timestamp() - statement_timestamp()) AS now".into(),
        ),
        // A whole `Job` from the table `j`. Never `*`: a new column would break the prepared
        // statements of older revisions.
        ("{read job}", job_row::select_list()),
        // Its columns but for the key.
        ("{job}", job_row::columns(Written::All, "")),
        (
            "{excluded.job}",
            job_row::columns(Written::All, "excluded."),
        ),
    ]
});

/// A statement's text as it is written, and as it is sent.
pub(crate) struct Text {
    written: &'static str,
    sent: OnceLock<String>,
}

impl Text {
    pub const fn new(written: &'static str) -> Self {
        Self {
            written,
            sent: OnceLock::new(),
        }
    }
}

/// A statement and its values. Each use of one text must bind the same names in the same order.
pub(crate) struct Statement {
    text: &'static Text,
    arguments: PgArguments,
    /// Each name with what replaces it. Gathered only until the text has been sent once.
    replacements: Option<Vec<(&'static str, String)>>,
    repeats: Repeats,
}

/// How the [repeating columns](Table::repeating_column) of a statement's tables are sent.
#[derive(Clone, Copy, PartialEq)]
enum Repeats {
    ForEachRow,
    Once,
    /// They were to be sent once, and one has several values.
    Differ,
}

impl Statement {
    pub fn new(text: &'static Text) -> Self {
        let is_first_use = text.sent.get().is_none();
        Self {
            text,
            arguments: PgArguments::default(),
            replacements: is_first_use.then(Vec::new),
            repeats: Repeats::ForEachRow,
        }
    }

    /// Has `bind` bind the statement, with each repeating column as one value, which spares the
    /// server much unpacking. `None` if one of them has several.
    pub fn compactly(mut self, bind: impl FnOnce(Self) -> Self) -> Option<Self> {
        self.repeats = Repeats::Once;
        Some(bind(self)).filter(|statement| statement.repeats == Repeats::Once)
    }

    /// Gives `$name` its value.
    pub fn bind<'v>(
        mut self,
        name: &'static str,
        value: impl Encode<'v, Postgres> + Type<Postgres>,
    ) -> Self {
        let number = self.add(value);
        if let Some(replacements) = &mut self.replacements {
            replacements.push((name, format!("${number}")));
        }
        self
    }

    /// Has `$name` stand for SQL of ours, which must be the same at each use of the statement.
    pub fn fragment(mut self, name: &'static str, sql: impl FnOnce() -> String) -> Self {
        if let Some(replacements) = &mut self.replacements {
            replacements.push((name, sql()));
        }
        self
    }

    /// Makes `$name` a table of `rows`, with the columns that `describe` gives it.
    pub fn table<'r, R>(
        self,
        name: &'static str,
        rows: &'r [R],
        describe: impl FnOnce(Table<'r, R>) -> Table<'r, R>,
    ) -> Self {
        let Table {
            mut statement,
            columns,
            ..
        } = describe(Table {
            statement: self,
            rows,
            columns: vec![],
        });
        if let Some(replacements) = &mut statement.replacements {
            // In FROM, `unnest` would first copy each array into a store of its own.
            replacements.push((name, format!("(SELECT {})", columns.join(", "))));
        }
        statement
    }

    fn add<'v>(&mut self, value: impl Encode<'v, Postgres> + Type<Postgres>) -> usize {
        self.arguments
            .add(value)
            .expect("the limits keep a value far below the protocol's 2 GiB");
        self.arguments.len()
    }
}

impl From<Statement> for Query<'_> {
    fn from(statement: Statement) -> Self {
        let Statement {
            text,
            arguments,
            replacements,
            ..
        } = statement;
        let sent = text
            .sent
            .get_or_init(|| number_parameters(text.written, &replacements.unwrap_or_default()));
        sqlx::query_with(sent.as_str(), arguments)
    }
}

/// A batch of rows, which is sent as an array for each column.
pub(crate) struct Table<'r, R> {
    statement: Statement,
    rows: &'r [R],
    columns: Vec<String>,
}

impl<'r, R> Table<'r, R> {
    pub fn column<T>(self, name: &'static str, value: impl Fn(&'r R) -> T) -> Self
    where
        T: Encode<'r, Postgres> + Type<Postgres> + PgHasArrayType,
    {
        self.converted_column(name, "{}", value)
    }

    /// A column that the SQL `conversion` makes from the value that stands at its `{}`.
    pub fn converted_column<T>(
        mut self,
        name: &'static str,
        conversion: &str,
        value: impl Fn(&'r R) -> T,
    ) -> Self
    where
        T: Encode<'r, Postgres> + Type<Postgres> + PgHasArrayType,
    {
        if self.statement.repeats != Repeats::Differ {
            let number = self.statement.add(self.rows.iter().map(value).bind_iter());
            self.select(name, conversion, format_args!("unnest(${number})"));
        }
        self
    }

    /// A column that often has the same value in every row.
    pub fn repeating_column<T>(self, name: &'static str, value: impl Fn(&'r R) -> T) -> Self
    where
        T: Encode<'r, Postgres> + Type<Postgres> + PgHasArrayType + PartialEq + 'r,
    {
        self.converted_repeating_column(name, "{}", value)
    }

    pub fn converted_repeating_column<T>(
        mut self,
        name: &'static str,
        conversion: &str,
        value: impl Fn(&'r R) -> T,
    ) -> Self
    where
        T: Encode<'r, Postgres> + Type<Postgres> + PgHasArrayType + PartialEq + 'r,
    {
        if self.statement.repeats != Repeats::Once {
            return self.converted_column(name, conversion, value);
        }
        let mut values = self.rows.iter().map(value);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            self.statement.repeats = Repeats::Differ;
        }
        let number = self.statement.add(first);
        self.select(name, conversion, format_args!("${number}"));
        self
    }

    fn select(&mut self, name: &str, conversion: &str, value: std::fmt::Arguments<'_>) {
        if self.statement.replacements.is_some() {
            let column = conversion.replace("{}", &value.to_string());
            self.columns.push(format!("{column} AS {name}"));
        }
    }
}

/// # Panics
/// If a name in the text has no value, or a value has no place: a mistake that any use shows.
fn number_parameters(written: &str, replacements: &[(&str, String)]) -> String {
    let code = written
        .lines()
        .map(|line| line.split_once("--").map_or(line, |(code, _comment)| code));
    let mut text = code.map(str::trim).collect::<Vec<_>>().join(" ");
    for (fragment, columns) in FRAGMENTS.iter() {
        text = text.replace(fragment, columns);
    }

    let mut pieces = text.split('$');
    let mut sent = pieces.next().unwrap_or_default().to_owned();
    let mut unused: Vec<_> = replacements.iter().map(|(name, _)| *name).collect();
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (name, rest) = piece.split_at(end.unwrap_or(piece.len()));
        let Some((_, replacement)) = replacements.iter().find(|(bound, _)| *bound == name) else {
            panic!("${name} has no value in: {written}");
        };
        unused.retain(|bound| *bound != name);
        sent += replacement;
        sent += rest;
    }
    assert!(unused.is_empty(), "{unused:?} has no place in: {written}");
    sent
}

#[cfg(test)]
mod tests {
    use sqlx::Execute;

    use super::*;

    #[test]
    fn names_become_numbers_in_the_order_of_binding() {
        let statement = sql!("-- $ignored\nSELECT $id, $id_2, $id FROM $rows r")
            .bind("id_2", 1)
            .bind("id", 2)
            .table("rows", &[3], |rows| {
                rows.converted_column("n", "-{}", |n| *n)
            });
        assert_eq!(
            Query::from(statement).sql().as_str(),
            " SELECT $2, $1, $2 FROM (SELECT -unnest($3) AS n) r"
        );
    }

    #[test]
    fn a_repeating_column_is_sent_once_only_if_it_has_one_value() {
        let compact = |rows: &[(i32, bool)]| {
            let statement = sql!("SELECT FROM $rows r").compactly(|statement| {
                statement.table("rows", rows, |table| {
                    table
                        .column("n", |row| row.0)
                        .repeating_column("b", |row| row.1)
                })
            });
            statement.map(|statement| Query::from(statement).sql().as_str().to_owned())
        };
        assert_eq!(compact(&[(1, true), (2, false)]), None);
        for rows in [&[(1, true), (2, true)][..], &[]] {
            assert_eq!(
                compact(rows).unwrap(),
                "SELECT FROM (SELECT unnest($1) AS n, $2 AS b) r"
            );
        }
    }

    #[test]
    #[should_panic(expected = "$idd has no value")]
    fn a_mistyped_name_is_refused() {
        let _ = Query::from(sql!("SELECT $idd").bind("id", 1));
    }
}
