//! Parses an expression, refuses the names that it cannot use, and notes those that it does.

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators as names,
};
use cel::{IdedExpr, ParseErrors};

use super::functions::{self, Form, LIBRARY};
use super::{Place, Uses, operators};
use crate::model::limits;
use crate::text::did_you_mean;

const SOURCE_BYTES: usize = 8 * 1024;
/// Brackets within one another, or links of a chain such as `a + b + c`.
const LEVELS: u16 = 32;
/// Levels of the tree, in which one macro takes several. It bounds the evaluation's stack.
const TREE_DEPTH: usize = 128;

const VARIABLES: [&str; 4] = ["input", "previous", "outputs", "run"];
const RUN_FIELDS: [&str; 2] = ["id", "labels"];
const RUN_FIELDS_IN_FINALLY: [&str; 2] = ["status", "error"];
const NAMESPACES: [&str; 3] = ["lists", "math", "optional"];
const MACROS: [&str; 8] = [
    "has",
    "all",
    "exists",
    "exists_one",
    "filter",
    "map",
    "math.greatest",
    "math.least",
];

pub(super) fn check(source: &str, place: Place) -> Result<(IdedExpr, Uses), String> {
    if source.is_empty() {
        return Err("it is empty".into());
    }
    if source.len() > SOURCE_BYTES {
        return Err(limits::too_large("it", SOURCE_BYTES));
    }
    let parser = LIBRARY.parser().max_recursion_depth(LEVELS);
    let mut tree = parser
        .parse(source)
        .map_err(|errors| describe(&errors, source))?;
    let mut checker = Checker {
        source,
        place,
        locals: vec![],
        uses: Uses::default(),
    };
    checker.visit(&mut tree, 0)?;
    Ok((tree, checker.uses))
}

fn too_deep() -> String {
    format!("it is nested deeper than the limit of {LEVELS} brackets or chained operations")
}

/// The first syntax error, and the cause if it is one of the usual ones.
fn describe(errors: &ParseErrors, source: &str) -> String {
    const CAUSES: [(&[&str], &str); 6] = [
        (&["${", "{{"], "write the expression with nothing around it"),
        (&["and "], "write && for `and`"),
        (&["or "], "write || for `or`"),
        (&["not "], "write ! for `not`"),
        (&["= ", "="], "write == to compare"),
        (&["if ", "else "], "write CONDITION ? THEN : OTHERWISE"),
    ];
    let is_about_depth = |message: &str| message.to_lowercase().contains("recursion");
    if errors
        .errors
        .iter()
        .any(|error| is_about_depth(&format!("{error:?}")))
    {
        return too_deep();
    }
    let Some(error) = errors.errors.first() else {
        return "it is not valid CEL".into();
    };
    let Some(detail) = error.msg.strip_prefix("Syntax error: ") else {
        return error.msg.clone();
    };
    let (line, column) = (error.pos.0.max(1) as usize, error.pos.1.max(1) as usize);
    let line = source.lines().nth(line - 1).unwrap_or_default();
    let rest: String = line.chars().skip(column - 1).collect();
    let is_cause = |start: &&str| rest.starts_with(start) || source.starts_with(start);
    let cause = CAUSES
        .iter()
        .find(|(starts, _)| starts.iter().any(is_cause));
    let cause = cause
        .map(|(_, cause)| format!("; {cause}"))
        .unwrap_or_default();
    if rest.is_empty() || detail.contains("input '<EOF>'") {
        return format!("it ends too soon{cause}");
    }
    format!("it is not valid CEL from {} on{cause}", super::quote(&rest))
}

struct Checker<'a> {
    source: &'a str,
    place: Place<'a>,
    /// The variables of the loops around the node.
    locals: Vec<String>,
    uses: Uses,
}

impl Checker<'_> {
    fn visit(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), String> {
        if depth > TREE_DEPTH {
            return Err(too_deep());
        }
        if let Some((variable, field)) = self.field_of_variable(node) {
            return self.use_field(variable, field);
        }
        let children: Vec<&mut IdedExpr> = match &mut node.expr {
            Expr::Literal(_) => vec![],
            Expr::Ident(name) => return self.use_variable(name),
            Expr::Select(select) => vec![&mut select.operand],
            Expr::List(list) => list.elements.iter_mut().collect(),
            Expr::Map(map) => {
                let entries = map.entries.iter_mut();
                let parts = entries.flat_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                    EntryExpr::StructField(field) => vec![&mut field.value],
                });
                parts.collect()
            }
            Expr::Call(call) => {
                self.check_call(call)?;
                let target = call.target.as_deref_mut();
                target.into_iter().chain(&mut call.args).collect()
            }
            Expr::Comprehension(comprehension) => return self.visit_loop(comprehension, depth + 1),
            Expr::Struct(_) | Expr::Unspecified => {
                return Err("there are no structs; write a map, such as {\"a\": 1}".into());
            }
        };
        children
            .into_iter()
            .try_for_each(|child| self.visit(child, depth + 1))
    }

    fn visit_loop(&mut self, parts: &mut ComprehensionExpr, depth: usize) -> Result<(), String> {
        self.visit(&mut parts.iter_range, depth)?;
        self.visit(&mut parts.accu_init, depth)?;
        self.locals.push(parts.accu_var.clone());
        self.visit(&mut parts.loop_cond, depth)?;
        self.visit(&mut parts.result, depth)?;
        self.locals.push(parts.iter_var.clone());
        self.visit(&mut parts.loop_step, depth)?;
        self.locals.truncate(self.locals.len() - 2);
        Ok(())
    }

    /// The name of `node`, if it is a variable and no loop's.
    fn global<'n>(&self, node: &'n IdedExpr) -> Option<&'n str> {
        match &node.expr {
            Expr::Ident(name) if !self.locals.contains(name) => Some(name),
            _ => None,
        }
    }

    /// The variable and the field of a node such as `outputs.a`, `outputs["a"]` or `run.?id`.
    fn field_of_variable<'n>(&self, node: &'n IdedExpr) -> Option<(&'n str, &'n str)> {
        let (operand, field) = match &node.expr {
            Expr::Select(select) => (&*select.operand, select.field.as_str()),
            Expr::Call(call) => match (call.func_name.as_str(), call.args.as_slice()) {
                (names::INDEX | names::OPT_INDEX | names::OPT_SELECT, [operand, key]) => {
                    (operand, string_literal(key)?)
                }
                _ => return None,
            },
            _ => return None,
        };
        let variable = self.global(operand)?;
        matches!(variable, "outputs" | "run").then_some((variable, field))
    }

    fn use_field(&mut self, variable: &str, field: &str) -> Result<(), String> {
        if variable == "outputs" {
            self.check_stage(field)?;
            self.uses.outputs.insert(field.into());
            return Ok(());
        }
        self.uses.run = true;
        if RUN_FIELDS.contains(&field) {
            Ok(())
        } else if !RUN_FIELDS_IN_FINALLY.contains(&field) {
            let hint = did_you_mean(field, RUN_FIELDS.into_iter().chain(RUN_FIELDS_IN_FINALLY));
            Err(format!(
                "run has id and labels, in `finally` also status and error, and no {field}{hint}"
            ))
        } else if self.place.is_finally {
            Ok(())
        } else {
            Err(format!("run.{field} is known only in `finally`"))
        }
    }

    fn check_stage(&self, id: &str) -> Result<(), String> {
        if self.place.knows_output_of(id) {
            return Ok(());
        }
        let ids = || self.place.all.iter().map(String::as_str);
        // `outputs.a-b` is a subtraction, and `outputs.a.b` a field of a.
        let is_cut_short = |whole: &&str| {
            let rest = whole.strip_prefix(id);
            rest.is_some_and(|rest| rest.starts_with(['-', '.']))
                && self.source.contains(&format!("outputs.{whole}"))
        };
        Err(if let Some(whole) = ids().find(is_cut_short) {
            format!("write outputs[{whole:?}] for a stage with such an id")
        } else if self.place.all.contains(id) && self.place.is_finally {
            "the outputs of `finally` are not kept".into()
        } else if self.place.all.contains(id) {
            format!("stage {id} is not in an earlier group, so it has no output yet")
        } else {
            format!("there is no stage {id}{}", did_you_mean(id, ids()))
        })
    }

    fn use_variable(&mut self, name: &str) -> Result<(), String> {
        if self.locals.iter().any(|local| local == name) {
            return Ok(());
        }
        match name {
            "input" => self.uses.input = true,
            "run" => self.uses.run = true,
            "outputs" => self.uses.all_outputs = true,
            "previous" => {}
            _ if LIBRARY.types().find_type(name).is_some() => {}
            _ => {
                return Err(format!(
                    "there is no variable {name}{}",
                    self.hint_for(name)
                ));
            }
        }
        Ok(())
    }

    fn hint_for(&self, name: &str) -> String {
        let is_cut_short = |id: &&String| self.source.contains(&format!("outputs.{id}"));
        let mut dashed = self.place.all.iter().filter(|id| id.contains('-'));
        if let Some(id) = dashed.find(is_cut_short) {
            return format!("; write outputs[{id:?}] for a stage with such an id");
        }
        if self.place.knows_output_of(name) {
            return format!("; did you mean outputs.{name}?");
        }
        let locals = self.locals.iter().map(String::as_str);
        let known = locals.chain(VARIABLES).chain(["true", "false", "null"]);
        // YAML takes away quotes that are around the whole expression.
        let text = match self.source == name {
            true => format!("'\"{name}\"'"),
            false => format!("\"{name}\""),
        };
        format!(" (for text, write {text}){}", did_you_mean(name, known))
    }

    fn check_call(&self, call: &mut CallExpr) -> Result<(), String> {
        if operators::is_operator(&call.func_name) {
            return Ok(());
        }
        // To the parser, `math.abs(x)` is a method of the variable `math`.
        let target = call
            .target
            .as_deref()
            .and_then(|target| self.global(target));
        if let Some(namespace) = target.filter(|name| NAMESPACES.contains(name)) {
            call.func_name = format!("{namespace}.{}", call.func_name);
            call.target = None;
        }
        let name = call.func_name.as_str();
        let form = Form {
            is_method: call.target.is_some(),
            arguments: call.args.len(),
        };
        let forms = functions::forms_of(name);
        if forms.is_empty() {
            return Err(unknown_function(name));
        }
        if !forms.contains(&form) {
            let mut ways: Vec<_> = forms.iter().map(|form| written(name, *form)).collect();
            ways.sort();
            ways.dedup();
            return Err(format!("write {}", ways.join(" or ")));
        }
        if let ("matches", Some(pattern)) = (name, call.args.last().and_then(string_literal)) {
            functions::compile(pattern)?;
        }
        Ok(())
    }
}

fn string_literal(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn unknown_function(name: &str) -> String {
    match name {
        "has" => "write has(x.field)".into(),
        "all" | "exists" | "exists_one" | "filter" | "map" => {
            format!("write list.{name}(item, EXPRESSION)")
        }
        "len" | "length" | "count" => format!("there is no function {name}; did you mean size?"),
        _ => {
            let known = functions::names().filter(|name| !name.contains('@'));
            let hint = did_you_mean(name, known.chain(MACROS));
            format!("there is no function {name}{hint}")
        }
    }
}

/// How a call in this form looks.
fn written(name: &str, form: Form) -> String {
    let target = if form.is_method { "x." } else { "" };
    format!(
        "{target}{name}({})",
        ["a", "b", "c"][..form.arguments].join(", ")
    )
}
