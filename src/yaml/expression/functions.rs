//! The functions that an expression may call, and what each costs.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use cel::common::types::{CelBytes, CelList, CelString, CelType};
use cel::common::value::{CowVal, Val};
use cel::{Env, ExecutionError, extensions};
use regex_automata::meta::Regex;

use super::budget::Fault;
use super::value::{ITEM_BYTES, Reader, Value};

/// The macros, the types and the functions of the `cel` crate.
pub(super) static LIBRARY: LazyLock<Env> = LazyLock::new(|| {
    let mut library = Env::stdlib();
    library
        .add_extension(extensions::strings)
        .and_then(|()| library.add_extension(extensions::math))
        .expect("the extensions fit together");
    library
});

/// Those of the library's functions that are offered. Any whose cost can grow faster than its
/// arguments has a case in [`pay_in_advance`].
const FROM_LIBRARY: &str = "\
    bool bytes double duration int string timestamp uint \
    charAt contains endsWith indexOf join lastIndexOf lowerAscii replace split startsWith substring \
    trim upperAscii \
    getDate getDayOfMonth getDayOfWeek getDayOfYear getFullYear getHours getMilliseconds getMinutes \
    getMonth getSeconds \
    math.@max math.@min math.abs math.ceil math.floor math.round math.sign math.sqrt math.trunc";

/// The functions that are written here, since they take lists, maps or optionals.
const OWN: [(&str, Form); 14] = [
    ("flatten", Form::method(0)),
    ("hasValue", Form::method(0)),
    ("lists.range", Form::function(1)),
    ("matches", Form::function(2)),
    ("matches", Form::method(1)),
    ("optional.none", Form::function(0)),
    ("optional.of", Form::function(1)),
    ("or", Form::method(1)),
    ("orValue", Form::method(1)),
    ("size", Form::function(1)),
    ("size", Form::method(0)),
    ("slice", Form::method(2)),
    ("type", Form::function(1)),
    ("value", Form::method(0)),
];

const CALL_STEPS: usize = 8;
/// The least that compiling a regular expression costs. It is more than a small budget has.
const PATTERN_STEPS: usize = 50_000;
const PATTERN_BYTES: usize = 8 * 1024;

/// A way to call a function.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Form {
    pub is_method: bool,
    /// Those between the parentheses.
    pub arguments: usize,
}

impl Form {
    const fn function(arguments: usize) -> Self {
        Self {
            is_method: false,
            arguments,
        }
    }

    const fn method(arguments: usize) -> Self {
        Self {
            is_method: true,
            arguments,
        }
    }
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let own = OWN.iter().map(|(name, _)| *name);
    own.chain(FROM_LIBRARY.split_whitespace())
}

/// The ways to call `name`. There are none if it is unknown.
pub(super) fn forms_of(name: &str) -> Vec<Form> {
    let is_offered = FROM_LIBRARY.split_whitespace().any(|known| known == name);
    let Some(function) = LIBRARY.function(name).filter(|_| is_offered) else {
        let own = OWN.iter().filter(|(known, _)| *known == name);
        return own.map(|(_, form)| *form).collect();
    };
    let forms = function.overloads().map(|overload| {
        let count = overload.arg_types().len();
        match overload.is_member_function() {
            true => Form::method(count - 1),
            false => Form::function(count),
        }
    });
    forms.collect()
}

/// The length of a string or of bytes, and 0 for any other value.
pub(super) fn bytes_in(value: &dyn Val) -> usize {
    let string = value.downcast_ref::<CelString>().map(|text| text.len());
    let bytes = || value.downcast_ref::<CelBytes>().map(|bytes| bytes.len());
    string.or_else(bytes).unwrap_or(0)
}

/// What `string(value)` gives for a number, a bool, a timestamp or a duration.
pub(super) fn to_string(value: &dyn Val) -> String {
    let arguments = vec![CowVal::Borrowed(value)];
    let convert = LIBRARY.find_overload("string", &arguments);
    let string = convert.and_then(|convert| convert(arguments).ok());
    let string = string.and_then(|string| String::try_from(string.into_owned()).ok());
    string.unwrap_or_default()
}

/// Calls functions for one evaluation.
#[derive(Default)]
pub(super) struct Functions {
    patterns: HashMap<String, Regex>,
}

impl Functions {
    /// A method's target is the first of its `arguments`.
    pub fn call<'a>(
        &mut self,
        reader: &mut Reader<'a>,
        name: &str,
        is_method: bool,
        arguments: &[Value<'a>],
    ) -> Result<Value<'a>, Fault> {
        reader.budget.work(CALL_STEPS)?;
        if name == "optional.of" {
            reader.budget.keep(ITEM_BYTES)?;
        }
        if let Some(result) = without_opening(name, arguments) {
            return result;
        }
        let opened = arguments.iter().map(|argument| reader.open(argument));
        let opened = opened.collect::<Result<Vec<_>, _>>()?;
        let result = match (name, opened.as_slice()) {
            ("size", [value]) => size(value),
            ("flatten", [Value::List(items)]) => Some(flatten(reader, items)?),
            ("slice", [Value::List(items), start, end]) => slice(reader, items, start, end)?,
            ("lists.range", [count]) => range(reader, count)?,
            ("matches", [text, pattern]) => match text.as_str().zip(pattern.as_str()) {
                Some((text, pattern)) => Some(Value::bool(self.matches(reader, text, pattern)?)),
                None => None,
            },
            _ => call_library(reader, name, is_method, &opened)?,
        };
        result.ok_or_else(|| {
            let kinds: Vec<_> = opened.iter().map(Value::describe).collect();
            let (name, kinds) = (written_name(name), kinds.join(" and "));
            Fault::wrong(format_args!("`{name}` cannot take {kinds}"))
        })
    }

    fn matches(&mut self, reader: &mut Reader, text: &str, pattern: &str) -> Result<bool, Fault> {
        if !self.patterns.contains_key(pattern) {
            reader.budget.work(PATTERN_STEPS)?;
            let regex = compile(pattern);
            // One that is refused for its size has taken as long as any.
            let bytes = regex.as_ref().map_or(16 << 20, Regex::memory_usage);
            reader.budget.read(bytes)?;
            let regex = regex.map_err(Fault::wrong)?;
            reader.budget.keep(bytes)?;
            self.patterns.insert(pattern.into(), regex);
        }
        reader.budget.read(text.len() * pattern.len().div_ceil(4))?;
        Ok(self.patterns[pattern].is_match(text))
    }
}

pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > PATTERN_BYTES {
        return Err(crate::model::limits::too_large("a pattern", PATTERN_BYTES));
    }
    Regex::new(pattern).map_err(|error| {
        let detail = error.syntax_error().map(ToString::to_string);
        // The lines before the last draw the pattern.
        let detail = detail
            .as_ref()
            .and_then(|text| text.rsplit("error: ").next());
        let (pattern, detail) = (super::quote(pattern), detail.unwrap_or("it is too large"));
        format!("{pattern} is not a valid pattern: {detail}")
    })
}

/// The name by which people call a function, where a macro has given it another.
fn written_name(name: &str) -> &str {
    match name {
        "math.@max" => "math.greatest",
        "math.@min" => "math.least",
        _ => name,
    }
}

/// The functions that only pass their arguments on, or name their type.
fn without_opening<'a>(name: &str, arguments: &[Value<'a>]) -> Option<Result<Value<'a>, Fault>> {
    let inner = |value: &Option<Rc<Value<'a>>>| value.as_deref().cloned();
    Some(Ok(match (name, arguments) {
        ("type", [value]) => Value::scalar(CelType::new(value.type_name())),
        ("optional.none", []) => Value::optional(None),
        ("optional.of", [value]) => Value::optional(Some(value.clone())),
        ("hasValue", [Value::Optional(value)]) => Value::bool(value.is_some()),
        ("or", [Value::Optional(None), other]) => other.clone(),
        ("or", [first @ Value::Optional(_), _]) => first.clone(),
        ("orValue", [Value::Optional(value), other]) => {
            inner(value).unwrap_or_else(|| other.clone())
        }
        ("value", [Value::Optional(value)]) => {
            let none = || Fault::wrong("an optional has no value; give one with orValue()");
            return Some(inner(value).ok_or_else(none));
        }
        _ => return None,
    }))
}

fn size<'a>(value: &Value<'a>) -> Option<Value<'a>> {
    match value {
        Value::List(items) => Some(Value::int(items.len())),
        Value::Map(entries) => Some(Value::int(entries.len())),
        Value::Scalar(scalar) => Some(Value::scalar(scalar.as_sizer()?.size())),
        _ => None,
    }
}

fn flatten<'a>(reader: &mut Reader<'a>, items: &[Value<'a>]) -> Result<Value<'a>, Fault> {
    let mut flat = vec![];
    for item in items {
        let opened = reader.open(item)?;
        let parts = match &opened {
            Value::List(parts) => parts.as_slice(),
            _ => std::slice::from_ref(item),
        };
        reader.budget.keep(parts.len().max(1) * ITEM_BYTES)?;
        flat.extend_from_slice(parts);
    }
    Ok(Value::List(Rc::new(flat)))
}

fn slice<'a>(
    reader: &mut Reader,
    items: &[Value<'a>],
    start: &Value,
    end: &Value,
) -> Result<Option<Value<'a>>, Fault> {
    let (Some(start), Some(end)) = (start.as_int(), end.as_int()) else {
        return Ok(None);
    };
    let bounds = usize::try_from(start).ok().zip(usize::try_from(end).ok());
    let Some(part) = bounds.and_then(|(start, end)| items.get(start..end)) else {
        let size = items.len();
        return Err(Fault::wrong(format_args!(
            "a list whose size is {size} has no slice from {start} to {end}"
        )));
    };
    reader.budget.keep(part.len() * ITEM_BYTES)?;
    Ok(Some(Value::List(Rc::new(part.to_vec()))))
}

fn range<'a>(reader: &mut Reader, count: &Value) -> Result<Option<Value<'a>>, Fault> {
    let Some(count) = count.as_int() else {
        return Ok(None);
    };
    let count = usize::try_from(count)
        .map_err(|_| Fault::wrong(format_args!("`lists.range` cannot take {count}")))?;
    reader.budget.keep(count.saturating_mul(ITEM_BYTES))?;
    let items = (0..count).map(Value::int).collect();
    Ok(Some(Value::List(Rc::new(items))))
}

/// `None` if the library has no such function for these opened arguments.
fn call_library<'a>(
    reader: &mut Reader<'a>,
    name: &str,
    is_method: bool,
    arguments: &[Value<'a>],
) -> Result<Option<Value<'a>>, Fault> {
    let mut converted = vec![];
    for argument in arguments {
        converted.push(match argument {
            Value::Scalar(scalar) => CowVal::Borrowed(&**scalar),
            Value::List(items) => CowVal::owned(list_of_scalars(reader, name, items)?),
            _ => return Ok(None),
        });
    }
    let function = LIBRARY.function(name);
    let Some(function) = function.and_then(|it| it.find_overload(is_method, &converted)) else {
        return Ok(None);
    };
    pay_in_advance(reader, name, arguments)?;
    let result = function(converted).map_err(|error| {
        let cause = match error {
            ExecutionError::FunctionError { message, .. } => message,
            ExecutionError::UnexpectedType { got, want } => format!("it needs {want}, not {got}"),
            error => error.to_string(),
        };
        Fault::wrong(format_args!("`{}` fails: {cause}", written_name(name)))
    })?;
    let mut keep = |value: Box<dyn Val + 'a>| {
        reader.budget.keep(bytes_in(&*value))?;
        Ok(Value::Scalar(value.into()))
    };
    Ok(Some(match Vec::try_from(result.into_owned()) {
        Ok(items) => {
            let items: Result<_, Fault> = items.into_iter().map(keep).collect();
            Value::List(Rc::new(items?))
        }
        Err(scalar) => keep(scalar)?,
    }))
}

fn list_of_scalars<'a>(
    reader: &mut Reader<'a>,
    name: &str,
    items: &[Value<'a>],
) -> Result<CelList<'a>, Fault> {
    // The copy is given back after the call.
    let mut room = reader.budget;
    let mut scalars = vec![];
    for item in items {
        reader.budget.work(CALL_STEPS)?;
        let Value::Scalar(scalar) = reader.open(item)? else {
            let (name, kind) = (written_name(name), item.describe());
            return Err(Fault::wrong(format_args!(
                "`{name}` cannot take a list with {kind} in it"
            )));
        };
        room.keep(ITEM_BYTES + bytes_in(&*scalar))?;
        scalars.push(scalar.clone_as_boxed());
    }
    Ok(scalars.into())
}

/// Nothing can interrupt the library, so what may cost more than reading its arguments is paid for
/// before the call.
fn pay_in_advance(reader: &mut Reader, name: &str, arguments: &[Value]) -> Result<(), Fault> {
    let text = |index: usize| arguments.get(index).and_then(Value::as_str).unwrap_or("");
    let occurrences = || text(0).matches(text(1)).count();
    let budget = &mut reader.budget;
    match (name, &arguments[0]) {
        ("replace", _) => budget.borrow(text(0).len() + occurrences() * text(2).len()),
        ("split", _) => budget.keep((occurrences() + 1) * 2 * ITEM_BYTES),
        ("join", Value::List(items)) => budget.borrow(items.len() * text(1).len()),
        ("indexOf" | "lastIndexOf", _) => {
            budget.borrow((text(0).len() + text(1).len()) * size_of::<char>())?;
            budget.read(text(0).len() * text(1).len())
        }
        _ => Ok(()),
    }
}
