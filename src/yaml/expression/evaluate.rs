//! Walks an expression's tree: variables, literals, fields, conditions and loops.

use std::rc::Rc;

use cel::IdedExpr;
use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, MapExpr, SelectExpr,
    operators as names,
};
use cel::common::types::{CelMapKey, CelString, CelType};

use super::budget::{Budget, Fault};
use super::functions::{self, Functions};
use super::value::{ENTRY_BYTES, Entries, ITEM_BYTES, Reader, Value};
use super::{Variables, operators};
use crate::text::did_you_mean;

/// The variable in which a macro such as `map` gathers its result.
const ACCUMULATOR: &str = "@result";
/// What a fault costs, for its message.
const FAULT_STEPS: usize = 500;
/// A missing key is compared with so many others for a hint, if they are no longer than this.
const HINT_KEYS: usize = 64;

type Outcome<'a> = Result<Value<'a>, Fault>;

pub(super) struct Evaluation<'a> {
    reader: Reader<'a>,
    functions: Functions,
    /// The innermost last. A loop's result may be a fault that a later turn outweighs.
    variables: Vec<(&'a str, Outcome<'a>)>,
}

impl<'a> Evaluation<'a> {
    pub fn new(variables: &'a Variables, budget: Budget) -> Self {
        let outputs = variables.outputs.iter();
        let outputs =
            outputs.map(|(id, output)| (id.as_str().into(), Value::Json(output.as_str())));
        Self {
            reader: Reader::new(budget),
            functions: Functions::default(),
            variables: vec![
                ("input", Ok(Value::Json(variables.input.as_str()))),
                ("previous", Ok(Value::Json(variables.previous.as_str()))),
                ("run", Ok(Value::Json(variables.run.as_str()))),
                ("outputs", Ok(Value::Map(Rc::new(outputs.collect())))),
            ],
        }
    }

    pub fn budget_left(&self) -> Budget {
        self.reader.budget
    }

    pub fn evaluate(&mut self, node: &'a IdedExpr) -> Outcome<'a> {
        self.reader.budget.work(1)?;
        match &node.expr {
            Expr::Literal(literal) => self.literal(literal),
            Expr::Ident(name) => self.variable(name),
            Expr::Select(select) => self.select(select),
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Struct(_) | Expr::Unspecified => unreachable!("the check refuses these"),
        }
    }

    pub fn condition(&mut self, node: &'a IdedExpr) -> Result<bool, Fault> {
        let value = self.evaluate(node)?;
        value.as_bool().ok_or_else(|| {
            let (name, kind) = (name_of(node), value.describe());
            Fault::wrong(format_args!("{name} is {kind}, not true or false"))
        })
    }

    /// Keeps a fault of the data for later. Only one of the budget ends the evaluation.
    fn defer<T>(&mut self, outcome: Result<T, Fault>) -> Result<Result<T, Fault>, Fault> {
        match &outcome {
            Ok(_) => {}
            Err(Fault::Wrong(message)) => self.reader.budget.work(FAULT_STEPS + message.len())?,
            Err(fault) => return Err(fault.clone()),
        }
        Ok(outcome)
    }

    fn literal(&mut self, literal: &'a LiteralValue) -> Outcome<'a> {
        if let LiteralValue::String(text) = literal {
            return Ok(Value::scalar(CelString::from(text.inner())));
        }
        let value = literal.to_val().into_owned();
        self.reader.budget.keep(functions::bytes_in(&*value))?;
        Ok(Value::Scalar(value.into()))
    }

    fn variable(&mut self, name: &str) -> Outcome<'a> {
        let mut variables = self.variables.iter_mut().rev();
        match variables.find(|(candidate, _)| *candidate == name) {
            // Each turn reads the list once. As its only holder, it can add to it in place.
            Some((ACCUMULATOR, Ok(Value::List(items)))) => Ok(Value::List(std::mem::take(items))),
            Some((_, value)) => value.clone(),
            None => Ok(Value::scalar(CelType::new(name))),
        }
    }

    fn select(&mut self, select: &'a SelectExpr) -> Outcome<'a> {
        let container = self.evaluate(&select.operand)?;
        let key = Value::scalar(CelString::from(select.field.as_str()));
        match self.member(&select.operand, container, &key, select.test)? {
            Value::Optional(member) if select.test => Ok(Value::bool(member.is_some())),
            member => Ok(member),
        }
    }

    /// The member `key` of `container`, which is the value of `node`. It is an optional if it
    /// `may_be_missing`, or if the container is one.
    fn member(
        &mut self,
        node: &IdedExpr,
        container: Value<'a>,
        key: &Value<'a>,
        may_be_missing: bool,
    ) -> Outcome<'a> {
        let (container, may_be_missing) = match container {
            Value::Optional(None) => return Ok(container),
            Value::Optional(Some(inner)) => (self.reader.open(&inner)?, true),
            _ => (self.reader.open(&container)?, may_be_missing),
        };
        let key = self.reader.open(key)?;
        let member = match (&container, key.as_int()) {
            (Value::Map(entries), _) => entries.get(&key.to_key()?),
            (Value::List(items), Some(index)) => {
                usize::try_from(index).ok().and_then(|at| items.get(at))
            }
            // JSON often has `null` for what is not there.
            _ if may_be_missing && container.type_name() == "null_type" => None,
            _ => return Err(no_member(node, &container, &key)),
        };
        if may_be_missing {
            return Ok(Value::optional(member.cloned()));
        }
        let member = member.ok_or_else(|| no_member(node, &container, &key));
        member.cloned()
    }

    /// The value of an item or an entry. One that is marked with `?` may have none.
    fn element(&mut self, node: &'a IdedExpr, is_marked: bool) -> Result<Option<Value<'a>>, Fault> {
        Ok(match self.evaluate(node)? {
            Value::Optional(value) if is_marked => value.map(Rc::unwrap_or_clone),
            value => Some(value),
        })
    }

    fn list(&mut self, list: &'a ListExpr) -> Outcome<'a> {
        self.reader.budget.keep(list.elements.len() * ITEM_BYTES)?;
        let mut items = Vec::with_capacity(list.elements.len());
        for (index, element) in list.elements.iter().enumerate() {
            let is_marked = list.optional_indices.binary_search(&index).is_ok();
            items.extend(self.element(element, is_marked)?);
        }
        Ok(Value::List(Rc::new(items)))
    }

    fn map(&mut self, map: &'a MapExpr) -> Outcome<'a> {
        let count = map.entries.len();
        self.reader.budget.keep((count + 1) * ENTRY_BYTES)?;
        let mut entries = Entries::with_capacity(count);
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else {
                unreachable!("only a struct has fields");
            };
            let key = self.evaluate(&entry.key)?;
            let key = self.reader.open(&key)?;
            if !matches!(entry.key.expr, Expr::Literal(_)) {
                self.reader.budget.keep(key.as_str().map_or(0, str::len))?;
            }
            if let Some(value) = self.element(&entry.value, entry.optional)?
                && entries.insert(key.to_key()?, value).is_some()
            {
                let key = name_of_key(&key);
                return Err(Fault::wrong(format_args!("a map has {key} twice")));
            }
        }
        Ok(Value::Map(Rc::new(entries)))
    }

    fn call(&mut self, call: &'a CallExpr) -> Outcome<'a> {
        let name = call.func_name.as_str();
        match (name, call.args.as_slice()) {
            (names::CONDITIONAL, [condition, then, otherwise]) => {
                match self.condition(condition)? {
                    true => self.evaluate(then),
                    false => self.evaluate(otherwise),
                }
            }
            (names::LOGICAL_AND, [left, right]) => self.either_is(false, left, right),
            (names::LOGICAL_OR, [left, right]) => self.either_is(true, left, right),
            (names::LOGICAL_NOT, [operand]) => Ok(Value::bool(!self.condition(operand)?)),
            (names::NOT_STRICTLY_FALSE, [operand]) => {
                let condition = self.condition(operand);
                Ok(Value::bool(self.defer(condition)?.unwrap_or(true)))
            }
            (names::INDEX | names::OPT_INDEX | names::OPT_SELECT, [node, key]) => {
                let (container, key) = (self.evaluate(node)?, self.evaluate(key)?);
                self.member(node, container, &key, name != names::INDEX)
            }
            (names::NEGATE, [operand]) => {
                let operand = self.evaluate(operand)?;
                operators::negate(&mut self.reader, &operand)
            }
            (_, [left, right]) if operators::is_operator(name) => {
                let (left, right) = (self.evaluate(left)?, self.evaluate(right)?);
                operators::apply(&mut self.reader, name, left, right)
            }
            _ => {
                let nodes = call.target.as_deref().into_iter().chain(&call.args);
                let arguments = nodes.map(|node| self.evaluate(node));
                let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
                let is_method = call.target.is_some();
                self.functions
                    .call(&mut self.reader, name, is_method, &arguments)
            }
        }
    }

    /// `&&` and `||`. A side that is `decisive` outweighs a fault of the other.
    fn either_is(
        &mut self,
        decisive: bool,
        left: &'a IdedExpr,
        right: &'a IdedExpr,
    ) -> Outcome<'a> {
        let left = self.condition(left);
        let left = self.defer(left)?;
        if left == Ok(decisive) {
            return Ok(Value::bool(decisive));
        }
        let right = self.condition(right);
        let right = self.defer(right)?;
        if right == Ok(decisive) {
            return Ok(Value::bool(decisive));
        }
        left.and(right).map(Value::bool)
    }

    fn comprehension(&mut self, comprehension: &'a ComprehensionExpr) -> Outcome<'a> {
        let range = self.evaluate(&comprehension.iter_range)?;
        let range = self.reader.open(&range)?;
        if !matches!(range, Value::List(_) | Value::Map(_)) {
            let (name, kind) = (name_of(&comprehension.iter_range), range.describe());
            return Err(Fault::wrong(format_args!("{name} is {kind}, not a list")));
        }
        let start = self.evaluate(&comprehension.accu_init)?;
        let outer = self.variables.len();
        self.variables.push((&comprehension.accu_var, Ok(start)));
        let result = self.take_turns(comprehension, &range);
        self.variables.truncate(outer);
        result
    }

    /// The rest of a comprehension, whose accumulator is the last variable.
    fn take_turns(
        &mut self,
        comprehension: &'a ComprehensionExpr,
        range: &Value<'a>,
    ) -> Outcome<'a> {
        let accumulator = self.variables.len() - 1;
        let mut turn = 0;
        while let Some(item) = self.item_at(range, turn)?
            && self.condition(&comprehension.loop_cond)?
        {
            self.variables.push((&comprehension.iter_var, Ok(item)));
            let step = self.evaluate(&comprehension.loop_step);
            self.variables.pop();
            // Only `all` and `exists` can stop early, and so can outweigh a fault.
            self.variables[accumulator].1 = match comprehension.loop_cond.expr {
                Expr::Literal(_) => Ok(step?),
                _ => self.defer(step)?,
            };
            turn += 1;
        }
        self.evaluate(&comprehension.result)
    }

    /// An item of a list, or a key of a map.
    fn item_at(&mut self, range: &Value<'a>, index: usize) -> Result<Option<Value<'a>>, Fault> {
        let key = match range {
            Value::List(items) => return Ok(items.get(index).cloned()),
            Value::Map(entries) => entries.get_index(index).map(|(key, _)| key.inner()),
            _ => None,
        };
        self.reader
            .budget
            .keep(key.map_or(0, functions::bytes_in))?;
        Ok(key.map(|key| Value::Scalar(key.clone_as_boxed().into())))
    }
}

fn no_member(node: &IdedExpr, container: &Value, key: &Value) -> Fault {
    let (name, member) = (name_of(node), name_of_key(key));
    Fault::wrong(match container {
        Value::Map(entries) => format!("{name} has no {member}{}", hint(entries, key)),
        Value::List(items) if key.as_int().is_some() => {
            format!("{name} has no {member}: its size is {}", items.len())
        }
        _ => format!("{name} is {}, so it has no {member}", container.describe()),
    })
}

fn hint(entries: &Entries, missing: &Value) -> String {
    let is_short = |key: &&str| key.len() <= HINT_KEYS;
    let keys = entries.keys().take(HINT_KEYS).filter_map(|key| match key {
        CelMapKey::String(key) => Some(key.inner()).filter(is_short),
        _ => None,
    });
    let missing = missing.as_str().filter(is_short);
    missing.map_or_else(String::new, |missing| did_you_mean(missing, keys))
}

fn name_of_key(key: &Value) -> String {
    match (key.as_str(), key.as_int()) {
        (Some(key), _) => format!("key {}", super::quote(key)),
        (_, Some(index)) => format!("item {index}"),
        _ => format!("key that is {}", key.describe()),
    }
}

/// What a message calls the value of `node`.
fn name_of(node: &IdedExpr) -> String {
    path_of(node).unwrap_or_else(|| "the value".into())
}

/// `node` as it was written, if it is a variable or a part of one.
fn path_of(node: &IdedExpr) -> Option<String> {
    match &node.expr {
        Expr::Ident(name) if name != ACCUMULATOR => Some(name.clone()),
        Expr::Select(select) => Some(format!("{}.{}", path_of(&select.operand)?, select.field)),
        Expr::Call(call) if call.func_name == names::INDEX => {
            let key = match &call.args[1].expr {
                Expr::Literal(LiteralValue::String(key)) => format!("{:?}", key.inner()),
                Expr::Literal(LiteralValue::Int(index)) => index.inner().to_string(),
                _ => path_of(&call.args[1])?,
            };
            Some(format!("{}[{key}]", path_of(&call.args[0])?))
        }
        _ => None,
    }
}
