//! The layering of `src/`: which module may use which, and that only `store` holds SQL.

mod source;

use self::source::{Source, Uses};

/// Modules, each with those that it may use.
type Table = [(&'static str, &'static str)];

/// The words that every module may use. They count as one, since an error names a run and the
/// model's checks return errors.
const VOCABULARY: [&str; 3] = ["error", "model", "text"];

const TOP_LEVEL: &Table = &[
    ("memory", ""),
    ("net", ""),
    ("program", "memory"),
    ("readable", ""),
    ("store", ""),
    ("telemetry", ""),
    ("blob", "store"),
    ("sink", "net"),
    ("client", "blob store"),
    ("workflow", "blob memory store telemetry"),
    ("action", "memory net program telemetry workflow"),
    ("yaml", "action workflow"),
    (
        "host",
        "blob client memory program sink store telemetry workflow",
    ),
    ("worker", "host memory net program store telemetry workflow"),
    ("testing", "client host program store workflow"),
    ("server", "client memory net readable store"),
    ("operator", "net program store telemetry"),
    (
        "cli",
        "client net operator program readable server store telemetry worker workflow yaml",
    ),
];

/// The parts of the operator that are pure functions.
const OPERATOR: &Table = &[("crd", ""), ("plan", "crd"), ("status", "crd plan")];

/// The uses by modules in `table` that it does not allow.
fn forbidden(uses: &Uses, table: &Table) -> Vec<String> {
    let is_forbidden = |user: &str, used: &str| {
        let row = table.iter().find(|(name, _)| *name == user);
        row.is_some_and(|(_, allowed)| !allowed.split(' ').any(|name| name == used))
    };
    uses.iter()
        .filter(|((user, used), _)| is_forbidden(user, used))
        .map(|((user, used), example)| format!("{user} may not use {used}: {example}"))
        .collect()
}

/// The uses that are part of a cycle, or lead from one to another.
fn cycles(mut uses: Uses) -> Vec<String> {
    loop {
        let pairs: Vec<_> = uses.keys().cloned().collect();
        uses.retain(|(user, used), _| {
            pairs.iter().any(|(_, before)| before == user)
                && pairs.iter().any(|(after, _)| after == used)
        });
        if uses.len() == pairs.len() {
            return uses
                .into_values()
                .map(|example| format!("in a cycle: {example}"))
                .collect();
        }
    }
}

fn assert_layered(uses: Uses, table: &Table) {
    assert!(!uses.is_empty());
    let found = [forbidden(&uses, table), cycles(uses)].concat();
    assert!(found.is_empty(), "{}", found.join("\n"));
}

fn this_crate() -> Source {
    Source::read(&|file| {
        std::fs::read_to_string(format!("{}/src/{file}", env!("CARGO_MANIFEST_DIR"))).ok()
    })
}

#[test]
fn each_top_level_module_uses_only_what_its_row_allows() {
    let mut uses = this_crate().uses_below(&[]);
    uses.retain(|(_, used), _| !VOCABULARY.contains(&used.as_str()));
    for ((user, _), example) in &uses {
        let has_row = TOP_LEVEL.iter().any(|(name, _)| name == user);
        assert!(
            has_row,
            "{user} has no row that lets it use others: {example}"
        );
    }
    assert_layered(uses, TOP_LEVEL);
}

#[test]
fn the_operator_has_no_cycle_and_its_pure_parts_use_no_others() {
    assert_layered(this_crate().uses_below(&["operator"]), OPERATOR);
}

#[test]
fn the_server_has_no_cycle() {
    assert_layered(this_crate().uses_below(&["server"]), &[]);
}

#[test]
fn only_the_store_holds_sql() {
    assert_eq!(this_crate().modules_with_sql(), ["store"].into());
}

/// A crate in which `high` uses `low`, and `low::inner` has this text.
fn sample(inner: &str) -> Source {
    Source::read(&|file| {
        let text = match file {
            "lib.rs" => "mod high; mod low; pub use high::{Thing, Thing as Other};",
            "high.rs" => "pub struct Thing(crate::low::Part);",
            "low/mod.rs" => "mod inner; pub struct Part;",
            "low/inner.rs" => inner,
            _ => return None,
        };
        Some(text.into())
    })
}

#[test]
fn a_forbidden_use_and_its_cycle_are_found_however_they_are_written() {
    let table = [("low", ""), ("high", "low")];
    for (text, is_a_use) in [
        ("use crate::high::Thing;", true),
        ("use crate::{low::Part, high::{self, Thing}};", true),
        ("use crate::high::*;", true),
        ("use crate::Thing;", true),
        ("use crate::{Other as Mine};", true),
        ("use super::super::high;", true),
        ("fn f() { println!(\"{:?}\", crate::Thing::new()); }", true),
        (
            "mod nested { fn f(_: super::super::super::Other) {} }",
            true,
        ),
        ("#[cfg(test)] mod tests {} use crate::Thing;", true),
        ("#[cfg(test)] mod tests { use crate::Thing; }", false),
        (
            "/// [`crate::Thing`]\nconst TEXT: &str = \"crate::Thing\"; // crate::Thing",
            false,
        ),
        ("use super::Part; use other::high::Thing;", false),
    ] {
        let uses = sample(text).uses_below(&[]);
        assert_eq!(
            forbidden(&uses, &table).len(),
            usize::from(is_a_use),
            "{text}"
        );
        assert_eq!(cycles(uses).len(), 2 * usize::from(is_a_use), "{text}");
    }
}

#[test]
fn sql_is_found_as_text_as_a_file_and_as_a_call() {
    for (text, has_sql) in [
        ("const Q: &str = r#\"SELECT 1\"#;", true),
        ("const Q: &str = include_str!(\"q.sql\");", true),
        ("use sqlx::{Row, query_as};", true),
        ("/// SELECT 1\n#[derive(sqlx::Type)] struct Id;", false),
    ] {
        assert_eq!(
            sample(text).modules_with_sql().contains("low"),
            has_sql,
            "{text}"
        );
    }
}
