//! Reading the inputs of a batch from a JSON array.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserialize, Error, SeqAccess, Visitor};

/// Reads an array, and refuses it at the first input too many.
pub(crate) struct BoundedList<T> {
    most: usize,
    input: PhantomData<T>,
}

impl<T> BoundedList<T> {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            input: PhantomData,
        }
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for BoundedList<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of inputs")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Vec<T>, A::Error> {
        let Self { most, .. } = self;
        let mut inputs = vec![];
        while let Some(input) = array.next_element()? {
            if inputs.len() == most {
                let too_many = format!(
                    "a batch has 1 to {most} inputs; split it before input {}",
                    most + 1
                );
                return Err(A::Error::custom(too_many));
            }
            inputs.push(input);
        }
        Ok(inputs)
    }
}
