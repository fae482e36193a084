//! Writes an expression's value as JSON.

use cel::common::types::{CelDouble, CelMapKey, CelString, Kind};
use cel::common::value::Val;

use super::budget::{Budget, Fault};
use super::functions;
use super::value::{Entries, Value};
use crate::model::{Json, limits};

/// A string is escaped in pieces of this size, since escapes can make it six times as long.
const PIECE_BYTES: usize = 8 * 1024;

pub(super) fn to_json(value: &Value, budget: Budget) -> Result<Json, Fault> {
    let mut writer = Writer {
        text: String::new(),
        budget,
    };
    writer.value(value, 0)?;
    Json::parse_owned(writer.text).map_err(Fault::wrong)
}

struct Writer {
    text: String,
    budget: Budget,
}

impl Writer {
    fn push(&mut self, more: &str) -> Result<(), Fault> {
        if self.text.len() + more.len() > limits::PAYLOAD_BYTES {
            let cause = limits::too_large("the value", limits::PAYLOAD_BYTES);
            return Err(Fault::wrong(cause));
        }
        self.budget.work(1)?;
        self.budget.keep(more.len())?;
        self.text.push_str(more);
        Ok(())
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Fault> {
        if depth > limits::NESTING {
            let most = limits::NESTING;
            return Err(Fault::wrong(format_args!(
                "the value is nested deeper than the limit of {most} levels"
            )));
        }
        match value {
            Value::Json(text) => self.push(text),
            Value::Scalar(scalar) => self.scalar(&**scalar),
            Value::Optional(None) => self.push("null"),
            Value::Optional(Some(value)) => self.value(value, depth),
            Value::List(items) => self.list(items, depth + 1),
            Value::Map(entries) => self.map(entries, depth + 1),
        }
    }

    fn list(&mut self, items: &[Value], depth: usize) -> Result<(), Fault> {
        self.push("[")?;
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.push(",")?;
            }
            self.value(item, depth)?;
        }
        self.push("]")
    }

    fn map(&mut self, entries: &Entries, depth: usize) -> Result<(), Fault> {
        self.push("{")?;
        for (index, (key, value)) in entries.iter().enumerate() {
            let CelMapKey::String(key) = key else {
                let cause = "a key in JSON must be a string; convert it with string()";
                return Err(Fault::wrong(cause));
            };
            if index > 0 {
                self.push(",")?;
            }
            self.string(key)?;
            self.push(":")?;
            self.value(value, depth)?;
        }
        self.push("}")
    }

    fn string(&mut self, mut rest: &str) -> Result<(), Fault> {
        self.push("\"")?;
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
            let quoted = serde_json::Value::from(piece).to_string();
            self.push(&quoted[1..quoted.len() - 1])?;
            rest = after;
        }
        self.push("\"")
    }

    fn scalar(&mut self, scalar: &dyn Val) -> Result<(), Fault> {
        if let Some(string) = scalar.downcast_ref::<CelString>() {
            return self.string(string);
        }
        if let Some(double) = scalar.downcast_ref::<CelDouble>().map(|it| *it.inner()) {
            let number = serde_json::Number::from_f64(double)
                .ok_or_else(|| Fault::wrong(format_args!("JSON has no {double}")))?;
            return self.push(&number.to_string());
        }
        match scalar.get_type().kind() {
            Kind::NullType => self.push("null"),
            Kind::Boolean | Kind::Int | Kind::UInt => self.push(&functions::to_string(scalar)),
            Kind::Timestamp | Kind::Duration => self.string(&functions::to_string(scalar)),
            Kind::Bytes => Err(Fault::wrong(
                "JSON has no bytes; convert them with string()",
            )),
            _ => Err(Fault::wrong("JSON has no types")),
        }
    }
}
