//! The forms in which people write a value, each with an error that says which form is expected.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StringDeserializer};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::action::split_command_line;

/// The keys of a mapping.
pub(super) trait Keys: for<'de> Deserialize<'de> {
    const EXPECTED: &str;

    /// What a string in place of the mapping is short for, if anything.
    fn from_string(_text: &str) -> Option<Self> {
        None
    }
}

/// A mapping with the keys of `T`.
pub(super) struct Mapping<T>(pub T);

/// A mapping with the keys of `T`, and any that start with `x-`, which are there to hold anchors.
pub(super) struct Extensible<T>(pub T);

impl<'de, T: Keys> Deserialize<'de> for Mapping<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let visitor = KeysVisitor {
            is_extensible: false,
            keys: PhantomData,
        };
        deserializer.deserialize_any(visitor).map(Self)
    }
}

impl<'de, T: Keys> Deserialize<'de> for Extensible<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let visitor = KeysVisitor {
            is_extensible: true,
            keys: PhantomData,
        };
        // At the top of a document, only this gives a mistake its line.
        deserializer.deserialize_map(visitor).map(Self)
    }
}

struct KeysVisitor<T> {
    is_extensible: bool,
    keys: PhantomData<T>,
}

impl<'de, T: Keys> Visitor<'de> for KeysVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::from_string(text).ok_or_else(|| E::invalid_type(Unexpected::Str(text), &self))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        if self.is_extensible {
            T::deserialize(MapAccessDeserializer::new(WithoutExtensions(map)))
        } else {
            T::deserialize(MapAccessDeserializer::new(map))
        }
    }
}

struct WithoutExtensions<A>(A);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for WithoutExtensions<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.0.next_key::<String>()? {
            if !key.starts_with("x-") {
                return seed.deserialize(StringDeserializer::new(key)).map(Some);
            }
            self.0.next_value::<IgnoredAny>()?;
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}

/// A list.
pub(super) struct List<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ListVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }
        }
        deserializer
            .deserialize_any(ListVisitor(PhantomData))
            .map(Self)
    }
}

/// A command: a list of its words, or one string.
pub(super) struct Words(pub Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct WordsVisitor;

        impl<'de> Visitor<'de> for WordsVisitor {
            type Value = Vec<String>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a command, as a string or a list of words")
            }

            fn visit_str<E: de::Error>(self, line: &str) -> Result<Vec<String>, E> {
                split_command_line(line).map_err(E::custom)
            }

            // `true` and `false` are programs too.
            fn visit_bool<E: de::Error>(self, name: bool) -> Result<Vec<String>, E> {
                Ok(vec![name.to_string()])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<Vec<String>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(words))
            }
        }
        deserializer.deserialize_any(WordsVisitor).map(Self)
    }
}

/// The text of an expression.
pub(super) struct Source(pub String);

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(source) => Ok(Self(source)),
            literal @ (Value::Bool(_) | Value::Number(_)) => Ok(Self(literal.to_string())),
            // YAML has dropped the quotes, so `{"a": b}` and `{"a": "b"}` look the same by now.
            Value::Null | Value::Array(_) | Value::Object(_) => Err(de::Error::custom(
                "expected an expression; put one that starts with { or [, or is null, in single \
                 quotes",
            )),
        }
    }
}
