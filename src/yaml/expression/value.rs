//! The values of an expression, which are read from JSON only as far as it looks.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use cel::common::types::{CelBool, CelDouble, CelInt, CelMapKey, CelNull, CelString, CelUInt};
use cel::common::value::{CowVal, Val};
use indexmap::IndexMap;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::budget::{Budget, Fault};
use super::functions;
use crate::model::unquote;

/// What an item of a list counts as in memory, with the number or the like that it may hold.
pub(super) const ITEM_BYTES: usize = 64;
/// The same for an entry of a map.
pub(super) const ENTRY_BYTES: usize = 112;
/// An array or an object with more text than this is opened only once.
const LARGE_BYTES: usize = 8 * 1024;
/// So many of the others stay open.
const MOST_SMALL: usize = 32;

pub(super) type Entries<'a> = IndexMap<CelMapKey<'a>, Value<'a>>;

#[derive(Clone)]
pub(super) enum Value<'a> {
    /// Any value, as the text that it came in. [`Reader::open`] makes it one of the others.
    Json(&'a str),
    Scalar(Rc<dyn Val + 'a>),
    List(Rc<Vec<Value<'a>>>),
    Map(Rc<Entries<'a>>),
    Optional(Option<Rc<Value<'a>>>),
}

impl<'a> Value<'a> {
    pub fn scalar(value: impl Val + 'a) -> Self {
        Self::Scalar(Rc::new(value))
    }

    pub fn bool(value: bool) -> Self {
        Self::Json(if value { "true" } else { "false" })
    }

    pub fn int(value: usize) -> Self {
        Self::scalar(CelInt::from(value as i64))
    }

    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Json(text) => text.parse().ok(),
            Self::Scalar(value) => value.downcast_ref::<CelBool>().map(|value| *value.inner()),
            _ => None,
        }
    }

    /// Its text, if it is an opened string.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Scalar(value) => value.downcast_ref::<CelString>().map(CelString::inner),
            _ => None,
        }
    }

    /// Its value, if it is an opened number that is whole.
    pub fn as_int(&self) -> Option<i64> {
        let Self::Scalar(value) = self else {
            return None;
        };
        if let Some(int) = value.downcast_ref::<CelInt>() {
            return Some(*int.inner());
        }
        if let Some(uint) = value.downcast_ref::<CelUInt>() {
            return i64::try_from(*uint.inner()).ok();
        }
        let double = *value.downcast_ref::<CelDouble>()?.inner();
        (double.fract() == 0.0 && double.abs() < i64::MAX as f64).then_some(double as i64)
    }

    /// An opened value as the key of a map. Equal numbers are the same key.
    pub fn to_key(&self) -> Result<CelMapKey<'a>, Fault> {
        let key = match (self.as_int(), self) {
            (Some(int), _) => Some(int.into()),
            (None, Self::Scalar(value)) => CowVal::Borrowed(&**value).try_into().ok(),
            (None, _) => None,
        };
        key.ok_or_else(|| Fault::wrong(format_args!("{} cannot be a key", self.describe())))
    }

    /// CEL's name for its type.
    pub fn type_name(&self) -> &str {
        match self {
            Self::Json(text) => match text.as_bytes()[0] {
                b'{' => "map",
                b'[' => "list",
                b'"' => "string",
                b't' | b'f' => "bool",
                b'n' => "null_type",
                _ if text.parse::<i64>().is_ok() => "int",
                _ if text.parse::<u64>().is_ok() => "uint",
                _ => "double",
            },
            Self::Scalar(value) => value.get_type().name(),
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
        }
    }

    /// Its type, for a message.
    pub fn describe(&self) -> String {
        match self.type_name() {
            "null_type" => "null".into(),
            "bytes" => "bytes".into(),
            "int" => "an int".into(),
            "optional_type" => "an optional".into(),
            "google.protobuf.Timestamp" => "a timestamp".into(),
            "google.protobuf.Duration" => "a duration".into(),
            name => format!("a {name}"),
        }
    }
}

/// Opens JSON text, one level at a time, and pays for that.
pub(super) struct Reader<'a> {
    pub budget: Budget,
    /// Arrays and objects that have been opened, by where their text starts.
    large: HashMap<*const u8, Value<'a>>,
    small: HashMap<*const u8, Value<'a>>,
}

impl<'a> Reader<'a> {
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            large: HashMap::new(),
            small: HashMap::new(),
        }
    }

    /// The same value as anything but [`Value::Json`]. It pays for one look at a string's text.
    pub fn open(&mut self, value: &Value<'a>) -> Result<Value<'a>, Fault> {
        let text = match value {
            Value::Json(text) => *text,
            Value::Scalar(scalar) => {
                self.budget.read(functions::bytes_in(&**scalar))?;
                return Ok(value.clone());
            }
            _ => return Ok(value.clone()),
        };
        if text.starts_with(['[', '{']) {
            return self.open_container(text);
        }
        self.budget.read(text.len())?;
        Ok(match text {
            "null" => Value::scalar(CelNull),
            "true" | "false" => Value::scalar(CelBool::from(text == "true")),
            _ if text.starts_with('"') => Value::scalar(CelString::from(unquote(text))),
            _ => match (text.parse::<i64>(), text.parse::<u64>()) {
                (Ok(int), _) => Value::scalar(CelInt::from(int)),
                (_, Ok(uint)) => Value::scalar(CelUInt::from(uint)),
                _ => Value::scalar(CelDouble::from(text.parse().unwrap_or(f64::NAN))),
            },
        })
    }

    fn open_container(&mut self, text: &'a str) -> Result<Value<'a>, Fault> {
        let start = text.as_ptr();
        if let Some(opened) = self.small.get(&start).or_else(|| self.large.get(&start)) {
            return Ok(opened.clone());
        }
        self.budget.read(text.len())?;
        let is_large = text.len() > LARGE_BYTES;
        let mut fault = None;
        let mut pay = |bytes| {
            let paid = match is_large {
                true => self.budget.keep(bytes),
                false => self.budget.read(bytes),
            };
            fault = paid.err();
            fault.is_none()
        };
        let opened = serde_json::Deserializer::from_str(text)
            .deserialize_any(OneLevel { pay: &mut pay })
            .map_err(|error| fault.unwrap_or_else(|| Fault::wrong(error)))?;
        if is_large {
            self.large.insert(start, opened.clone());
        } else {
            if self.small.len() == MOST_SMALL {
                self.small.clear();
            }
            self.small.insert(start, opened.clone());
        }
        Ok(opened)
    }
}

/// Splits an array or an object into the texts of its members.
struct OneLevel<'p> {
    /// Pays for so much memory, or says no.
    pay: &'p mut dyn FnMut(usize) -> bool,
}

impl OneLevel<'_> {
    fn pay<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        match (self.pay)(bytes) {
            true => Ok(()),
            false => Err(E::custom("past the budget")),
        }
    }
}

impl<'a> Visitor<'a> for OneLevel<'_> {
    type Value = Value<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut array: A) -> Result<Value<'a>, A::Error> {
        let mut items = vec![];
        while let Some(item) = array.next_element::<&RawValue>()? {
            self.pay(size_of::<Value>())?;
            items.push(Value::Json(item.get()));
        }
        Ok(Value::List(Rc::new(items)))
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<Value<'a>, A::Error> {
        let mut entries = Entries::new();
        while let Some((key, value)) = object.next_entry::<&RawValue, &RawValue>()? {
            self.pay(ENTRY_BYTES + key.get().len())?;
            let key = CelMapKey::String(unquote(key.get()).into());
            entries.insert(key, Value::Json(value.get()));
        }
        Ok(Value::Map(Rc::new(entries)))
    }
}
