//! The CEL expressions of `if` and `with`.
//!
//! The `cel` crate parses them, expands their macros, and has the operators and functions on single
//! values. [`evaluate`] walks the tree itself and reads JSON in place, since the crate's interpreter
//! would break two promises. It rounds a long number and shuffles an object's keys, differently each
//! time. And it copies whole values and counts only the turns of loops, so that
//! `input.rows.map(row, input)` could take all of a worker's memory.

mod budget;
mod check;
mod evaluate;
mod functions;
mod operators;
#[cfg(test)]
mod tests;
mod value;
mod write;

use std::collections::BTreeSet;

use cel::IdedExpr;
use indexmap::IndexSet;

pub(super) use self::budget::{Budget, Fault};
use self::evaluate::Evaluation;
use crate::model::Json;

/// What a message quotes of an expression.
const QUOTED_BYTES: usize = 200;

pub(super) struct Expression {
    source: String,
    tree: IdedExpr,
    uses: Uses,
    is_in_finally: bool,
}

/// Where in its workflow an expression is.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    /// The ids of the stages that come before it.
    pub earlier: &'a IndexSet<String>,
    /// The ids of all stages.
    pub all: &'a IndexSet<String>,
    /// The stage that it undoes, if it is in an `undo`.
    pub undone: Option<&'a str>,
    pub is_finally: bool,
}

impl Place<'_> {
    pub fn knows_output_of(&self, id: &str) -> bool {
        self.earlier.contains(id) || self.undone == Some(id)
    }
}

/// What an expression reads.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Uses {
    pub input: bool,
    pub run: bool,
    /// The stages that it names.
    pub outputs: BTreeSet<String>,
    /// It also uses `outputs` as a whole.
    pub all_outputs: bool,
}

/// The values of the variables. Those that an expression does not use may be `null`.
pub(super) struct Variables {
    pub input: Json,
    pub previous: Json,
    pub run: Json,
    pub outputs: Vec<(String, Json)>,
}

impl Expression {
    /// Parses `source`, and checks its names. It needs a large stack.
    pub fn new(source: &str, place: Place) -> Result<Self, String> {
        let source = source.trim();
        let (tree, uses) = check::check(source, place)?;
        Ok(Self {
            source: source.into(),
            tree,
            uses,
            is_in_finally: place.is_finally,
        })
    }

    pub fn uses(&self) -> &Uses {
        &self.uses
    }

    pub fn is_in_finally(&self) -> bool {
        self.is_in_finally
    }

    /// Its source, for a message.
    pub fn quoted(&self) -> String {
        quote(&self.source)
    }

    pub fn to_json(&self, variables: &Variables, budget: Budget) -> Result<Json, Fault> {
        let mut evaluation = Evaluation::new(variables, budget);
        let value = evaluation.evaluate(&self.tree)?;
        write::to_json(&value, evaluation.budget_left())
    }

    pub fn to_bool(&self, variables: &Variables, budget: Budget) -> Result<bool, Fault> {
        Evaluation::new(variables, budget).condition(&self.tree)
    }
}

/// The type of `json`, for a message.
pub(super) fn describe(json: &Json) -> String {
    value::Value::Json(json.as_str()).describe()
}

/// The start of `source` on one line, in backticks.
pub(super) fn quote(source: &str) -> String {
    let start = &source[..source.floor_char_boundary(QUOTED_BYTES)];
    let words: Vec<_> = start.split_whitespace().collect();
    let ellipsis = if start.len() < source.len() {
        "…"
    } else {
        ""
    };
    format!("`{}{ellipsis}`", words.join(" "))
}
