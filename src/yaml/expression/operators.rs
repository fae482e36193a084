//! Arithmetic, comparisons and `in`.

use std::cmp::Ordering;
use std::rc::Rc;

use cel::ExecutionError;
use cel::common::ast::operators as names;
use cel::common::types::{CelDouble, CelInt, CelUInt};
use cel::common::value::{CowVal, Val};

use super::budget::Fault;
use super::functions::bytes_in;
use super::value::{ITEM_BYTES, Reader, Value};

/// Whether the parser made this name for an operator. No function's can start so.
pub(super) fn is_operator(name: &str) -> bool {
    name.starts_with(['@', '!', '-']) || (name.starts_with('_') && !name.chars().all(is_in_word))
}

fn is_in_word(character: char) -> bool {
    character == '_' || character.is_ascii_alphanumeric()
}

pub(super) fn negate<'a>(reader: &mut Reader<'a>, operand: &Value<'a>) -> Result<Value<'a>, Fault> {
    if let Value::Scalar(scalar) = reader.open(operand)?
        && operand.as_bool().is_none()
        && let Some(negator) = scalar.as_negator()
    {
        return Ok(Value::Scalar(
            negator.negate().map_err(Fault::wrong)?.into(),
        ));
    }
    let kind = operand.describe();
    Err(Fault::wrong(format_args!("`-` cannot take {kind}")))
}

pub(super) fn apply<'a>(
    reader: &mut Reader<'a>,
    name: &str,
    left: Value<'a>,
    right: Value<'a>,
) -> Result<Value<'a>, Fault> {
    match name {
        names::EQUALS => return are_equal(reader, &left, &right).map(Value::bool),
        names::NOT_EQUALS => return Ok(Value::bool(!are_equal(reader, &left, &right)?)),
        names::ADD if left.type_name() == "list" && right.type_name() == "list" => {
            let (mut items, more) = (own_items(reader, left)?, own_items(reader, right)?);
            reader.budget.work(more.len())?;
            items.extend(more);
            return Ok(Value::List(Rc::new(items)));
        }
        _ => {}
    }
    let (left, right) = (reader.open(&left)?, reader.open(&right)?);
    let result = match (name, &left, &right) {
        (names::IN, _, Value::List(items)) => Some(Value::bool(is_among(reader, &left, items)?)),
        (names::IN, _, Value::Map(entries)) => {
            let is_key = left.to_key().is_ok_and(|key| entries.contains_key(&key));
            Some(Value::bool(is_key))
        }
        (_, Value::Scalar(left), Value::Scalar(right)) => {
            if name == names::ADD {
                reader.budget.keep(bytes_in(&**left) + bytes_in(&**right))?;
            }
            on_scalars(name, &**left, &**right)?
        }
        _ => None,
    };
    result.ok_or_else(|| {
        let symbol = name.trim_matches(['_', '@']);
        let (left, right) = (left.describe(), right.describe());
        Fault::wrong(format_args!("`{symbol}` cannot take {left} and {right}"))
    })
}

/// The items of `list`, which are copied unless it was made here and nothing else holds it.
fn own_items<'a>(reader: &mut Reader<'a>, list: Value<'a>) -> Result<Vec<Value<'a>>, Fault> {
    match list {
        Value::List(items) if Rc::strong_count(&items) == 1 => Ok(Rc::unwrap_or_clone(items)),
        shared => {
            let Value::List(items) = reader.open(&shared)? else {
                unreachable!("it is a list");
            };
            reader.budget.keep(items.len() * ITEM_BYTES)?;
            Ok(items.to_vec())
        }
    }
}

fn is_among<'a>(
    reader: &mut Reader<'a>,
    wanted: &Value<'a>,
    items: &[Value<'a>],
) -> Result<bool, Fault> {
    for item in items {
        if are_equal(reader, wanted, item)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn are_equal<'a>(
    reader: &mut Reader<'a>,
    left: &Value<'a>,
    right: &Value<'a>,
) -> Result<bool, Fault> {
    // Not by recursion, since loops can nest a value far deeper than its expression.
    let mut pairs = vec![(left.clone(), right.clone())];
    while let Some((left, right)) = pairs.pop() {
        reader.budget.work(2)?;
        let before = pairs.len();
        match (reader.open(&left)?, reader.open(&right)?) {
            (Value::Scalar(left), Value::Scalar(right)) if left.equals(&*right) => {}
            (Value::Optional(None), Value::Optional(None)) => {}
            (Value::Optional(Some(left)), Value::Optional(Some(right))) => {
                pairs.push(((*left).clone(), (*right).clone()));
            }
            (Value::List(left), Value::List(right)) if left.len() == right.len() => {
                reader.budget.borrow((before + left.len()) * ITEM_BYTES)?;
                pairs.extend(left.iter().cloned().zip(right.iter().cloned()));
            }
            (Value::Map(left), Value::Map(right)) if left.len() == right.len() => {
                reader.budget.borrow((before + left.len()) * ITEM_BYTES)?;
                for (key, value) in left.iter() {
                    reader.budget.read(bytes_in(key.inner()))?;
                    let Some(other) = right.get(key) else {
                        return Ok(false);
                    };
                    pairs.push((value.clone(), other.clone()));
                }
            }
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// `None` if the operator does not take these types.
fn on_scalars<'a>(
    name: &str,
    left: &(dyn Val + 'a),
    right: &(dyn Val + 'a),
) -> Result<Option<Value<'a>>, Fault> {
    let accepts: fn(Ordering) -> bool = match name {
        names::LESS => Ordering::is_lt,
        names::LESS_EQUALS => Ordering::is_le,
        names::GREATER => Ordering::is_gt,
        names::GREATER_EQUALS => Ordering::is_ge,
        _ => return calculate(name, left, right),
    };
    if let (Some(left), Some(right)) = (as_double(left), as_double(right))
        && (left.is_nan() || right.is_nan())
    {
        return Ok(Some(Value::bool(false)));
    }
    let order = left.as_comparer().and_then(|left| left.compare(right).ok());
    Ok(order.map(accepts).map(Value::bool))
}

fn calculate<'a>(
    name: &str,
    left: &(dyn Val + 'a),
    right: &(dyn Val + 'a),
) -> Result<Option<Value<'a>>, Fault> {
    // CEL would refuse `10 * 1.5`. But JSON has one kind of number, and a price may happen to be 10.
    let is_double = |value: &dyn Val| value.downcast_ref::<CelDouble>().is_some();
    let doubles = as_double(left).zip(as_double(right));
    let doubles = doubles.map(|(left, right)| (CelDouble::from(left), CelDouble::from(right)));
    let (left, right): (&(dyn Val + 'a), &(dyn Val + 'a)) = match &doubles {
        Some(doubles) if is_double(left) || is_double(right) => (&doubles.0, &doubles.1),
        _ => (left, right),
    };
    let result: Option<Result<CowVal<'_, 'a>, _>> = match name {
        names::ADD => left.as_adder().map(|left| left.add(right)),
        names::SUBSTRACT => left.as_subtractor().map(|left| left.sub(right)),
        names::MULTIPLY => left.as_multiplier().map(|left| left.mul(right)),
        names::DIVIDE => left.as_divider().map(|left| left.div(right)),
        names::MODULO => left.as_modder().map(|left| left.modulo(right)),
        _ => None,
    };
    match result {
        Some(Ok(value)) => Ok(Some(Value::Scalar(value.into_owned().into()))),
        Some(Err(ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_))) => {
            Err(Fault::wrong("it divides by zero"))
        }
        Some(Err(ExecutionError::Overflow(..))) => {
            let symbol = name.trim_matches('_');
            Err(Fault::wrong(format_args!(
                "the result of `{symbol}` is out of range"
            )))
        }
        Some(Err(_)) | None => Ok(None),
    }
}

fn as_double(value: &dyn Val) -> Option<f64> {
    let int = value
        .downcast_ref::<CelInt>()
        .map(|int| *int.inner() as f64);
    let uint = value
        .downcast_ref::<CelUInt>()
        .map(|uint| *uint.inner() as f64);
    let double = value
        .downcast_ref::<CelDouble>()
        .map(|double| *double.inner());
    int.or(uint).or(double)
}
