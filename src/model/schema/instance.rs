//! Lets the validator read a value in place, as text.
//!
//! A tree of small values takes up to 90 times the size of their text, and the validator's own
//! reader of text takes 16 times. This holds only the keys of the objects being looked at.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::ops::Range;
use std::rc::Rc;

use jsonschema::JsonType;
use jsonschema::json::{self, Array as _, Node as _, NodeIdentity, Object as _};
use serde_json::{Number, Value};

use super::pass::{Pass, Search};
use crate::model::json::unquote;

/// An error lists every key that is not allowed, so none is looked for in a larger object.
const MOST_KEYS_IN_AN_ERROR: usize = 200_000;

/// Names this way of reading values to the validator.
#[derive(Debug)]
pub(super) struct InPlace;

impl json::Json for InPlace {
    type Node<'a> = Instance<'a>;
    type PreparedKey = String;
    type StringBuffer = Pass;

    const SORTED_MEMBERS: bool = true;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>(
        pass: &mut Pass,
        string: &str,
        read: impl FnOnce(Instance<'_>) -> T,
    ) -> T {
        let text = &Value::from(string).to_string();
        read(Instance { text, pass })
    }
}

/// A value, or a part of one.
#[derive(Clone, Copy)]
pub(super) struct Instance<'a> {
    text: &'a str,
    pass: &'a Pass,
}

impl<'a> json::Node<'a, InPlace> for Instance<'a> {
    type Object = Members<'a>;
    type Array = Elements<'a>;
    type Number = Number;

    fn json_type(&self) -> JsonType {
        match self.text.as_bytes().first() {
            Some(b'{') => JsonType::Object,
            Some(b'[') => JsonType::Array,
            Some(b'"') => JsonType::String,
            Some(b't' | b'f') => JsonType::Boolean,
            Some(b'n') => JsonType::Null,
            _ => JsonType::Number,
        }
    }

    fn as_object(&self) -> Option<Members<'a>> {
        Some(Members::read(self.text.strip_prefix('{')?, self.pass))
    }

    fn as_array(&self) -> Option<Elements<'a>> {
        Some(Elements {
            rest: self.text.strip_prefix('[')?,
            pass: self.pass,
        })
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.is_string().then(|| unquote(self.text))
    }

    fn is_number(&self) -> bool {
        self.json_type() == JsonType::Number
    }

    /// One that is too large for a float counts as the largest.
    fn as_number(&self) -> Option<Number> {
        if !self.is_number() {
            return None;
        }
        let largest = if self.text.starts_with('-') {
            f64::MIN
        } else {
            f64::MAX
        };
        self.text.parse().ok().or_else(|| Number::from_f64(largest))
    }

    fn as_boolean(&self) -> Option<bool> {
        self.text.parse().ok()
    }

    fn is_null(&self) -> bool {
        self.text == "null"
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match expected {
            Value::Null => self.is_null(),
            Value::Bool(expected) => self.as_boolean() == Some(*expected),
            Value::String(expected) => self.as_string().is_some_and(|text| text == *expected),
            _ => {
                let text = &expected.to_string();
                self.equals(Instance {
                    text,
                    pass: &Pass::default(),
                })
            }
        }
    }

    /// The validator asks for this only to put it in an error, and errors show no value but a key.
    fn to_value(&self) -> Cow<'a, Value> {
        self.pass.end_search(Search::Found);
        Cow::Owned(self.as_string().map_or(Value::Null, Value::from))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(self.text.as_ptr().addr()))
    }
}

impl<'a> Instance<'a> {
    pub fn new(text: &'a str, pass: &'a Pass) -> Self {
        Self {
            text: text.trim_ascii(),
            pass,
        }
    }

    /// Equality as JSON Schema has it: `1.0` is `1`, and keys have no order.
    fn equals(self, other: Instance<'_>) -> bool {
        if self.json_type() != other.json_type() {
            false
        } else if let (Some(a), Some(b)) = (self.as_number(), other.as_number()) {
            json::cmp::equal_numbers(&a, &b)
        } else if let (Some(a), Some(b)) = (self.as_string(), other.as_string()) {
            a == b
        } else if let (Some(a), Some(b)) = (self.as_array(), other.as_array()) {
            a.len() == b.len() && a.zip(b).all(|(a, b)| a.equals(b))
        } else if let (Some(a), Some(b)) = (self.as_object(), other.as_object()) {
            a.len() == b.len() && a.zip(b).all(|(a, b)| a.0 == b.0 && a.1.equals(b.1))
        } else {
            self.text == other.text
        }
    }
}

/// Values that are [equal](Instance::equals) have the same hash.
impl Hash for Instance<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.json_type() as u8).hash(hasher);
        if let Some(number) = self.as_number() {
            let float = number.as_f64().unwrap_or_default();
            number.as_i128().unwrap_or(float as i128).hash(hasher);
            // The sum turns -0 into 0.
            (float + 0.0).to_bits().hash(hasher);
        } else if let Some(text) = self.as_string() {
            text.hash(hasher);
        } else if let Some(elements) = self.as_array() {
            elements.for_each(|element| element.hash(hasher));
        } else if let Some(members) = self.as_object() {
            members.for_each(|member| member.hash(hasher));
        } else {
            self.text.hash(hasher);
        }
        // The end of an array or object.
        hasher.write_u8(0);
    }
}

/// An array, and an iterator over what is left of it.
#[derive(Clone)]
pub(super) struct Elements<'a> {
    rest: &'a str,
    pass: &'a Pass,
}

impl<'a> Iterator for Elements<'a> {
    type Item = Instance<'a>;

    fn next(&mut self) -> Option<Instance<'a>> {
        let (text, rest) = self.pass.next_value(self.rest)?;
        self.rest = rest;
        Some(Instance {
            text,
            pass: self.pass,
        })
    }
}

impl<'a> json::Array<'a, InPlace> for Elements<'a> {
    type Node = Instance<'a>;
    type ElementsIter = Self;

    fn len(&self) -> usize {
        self.clone().count()
    }

    fn elements(&self) -> Self {
        self.clone()
    }

    fn is_unique(&self) -> bool {
        let hasher = RandomState::new();
        let mut hashes = HashSet::new();
        self.elements().enumerate().all(|(index, element)| {
            hashes.insert(hasher.hash_one(element))
                || !self
                    .elements()
                    .take(index)
                    .any(|earlier| earlier.equals(element))
        })
    }
}

/// An object, and an iterator over what is left of it.
#[derive(Clone)]
pub(super) struct Members<'a> {
    text: &'a str,
    pass: &'a Pass,
    /// Where the keys are in `text`, sorted by name. Of a repeated key, only the last counts.
    keys: Rc<Vec<Range<u32>>>,
    next: usize,
}

impl<'a> Members<'a> {
    fn read(text: &'a str, pass: &'a Pass) -> Self {
        let mut keys = vec![];
        let mut keys_and_values = Elements { rest: text, pass };
        while let Some(key) = keys_and_values.next() {
            let end = text.len() - keys_and_values.rest.len();
            keys.push((end - key.text.len()) as u32..end as u32);
            keys_and_values.next();
        }
        keys.sort_unstable_by_key(|key| (name(text, key), Reverse(key.start)));
        keys.dedup_by_key(|key| name(text, key));
        if keys.len() > MOST_KEYS_IN_AN_ERROR {
            pass.end_search(Search::GivenUp);
        }
        Self {
            text,
            pass,
            keys: keys.into(),
            next: 0,
        }
    }

    fn value_of(&self, key: &Range<u32>) -> Option<Instance<'a>> {
        let (text, _) = self.pass.next_value(&self.text[key.end as usize..])?;
        Some(Instance {
            text,
            pass: self.pass,
        })
    }
}

fn name<'a>(text: &'a str, key: &Range<u32>) -> Cow<'a, str> {
    unquote(&text[key.start as usize..key.end as usize])
}

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Instance<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let key = self.keys.get(self.next)?;
        self.next += 1;
        Some((name(self.text, key), self.value_of(key)?))
    }
}

impl<'a> json::Object<'a, InPlace> for Members<'a> {
    type Node = Instance<'a>;
    type MemberName = Cow<'a, str>;
    type MembersIter = Self;

    fn len(&self) -> usize {
        self.keys.len()
    }

    fn get(&self, wanted: &String) -> Option<Instance<'a>> {
        let found = self
            .keys
            .binary_search_by(|key| name(self.text, key).as_ref().cmp(wanted));
        self.value_of(&self.keys[found.ok()?])
    }

    fn members(&self) -> Self {
        self.clone()
    }
}
