//! JSON values that come back as they went in.

use std::{borrow::Cow, fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned, de::Error as _,
    ser::Error as _,
};
use serde_json::value::RawValue;

use super::limits;
use crate::{Error, Reason, Result};

/// Any JSON value of up to 32 MiB and 100 levels, kept as text so that no digit or key order is lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json(Arc<str>);

impl Json {
    /// `null`.
    pub fn null() -> Self {
        Self("null".into())
    }

    /// Reads JSON text.
    pub fn parse(text: &str) -> Result<Self> {
        check_limits(text.trim_ascii_end())?;
        let raw: &RawValue = serde_json::from_str(text).map_err(|error| {
            Error::InvalidInput(Reason::caused_by(format!("not valid JSON: {error}"), error))
        })?;
        Ok(Self(raw.get().into()))
    }

    /// Writes `value` as JSON.
    pub fn encode(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let text = serde_json::to_string(value).map_err(|error| {
            Error::InvalidInput(Reason::caused_by(
                format!("cannot be written as JSON: {error}"),
                error,
            ))
        })?;
        check_limits(&text)?;
        Ok(Self(text.into()))
    }

    /// Reads the value as a `T`. An error names the field that does not fit.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        // Tracking the path costs time, so only a failure pays for it.
        serde_json::from_str(&self.0).map_err(|error| {
            let located = serde_path_to_error::deserialize::<_, T>(
                &mut serde_json::Deserializer::from_str(&self.0),
            )
            .err();
            let message = located.map_or_else(|| error.to_string(), |error| error.to_string());
            Error::InvalidInput(Reason::caused_by(limits::clip(message), error))
        })
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Text that the engine itself wrote or checked.
    pub(crate) fn trusted(text: impl Into<Arc<str>>) -> Self {
        Self(text.into())
    }

    /// An object of `members`, in their order.
    pub(crate) fn object<'a>(members: impl IntoIterator<Item = (&'a str, &'a Json)>) -> Self {
        let members: Vec<_> = members
            .into_iter()
            .map(|(key, value)| format!("{}:{value}", serde_json::Value::from(key)))
            .collect();
        Self::trusted(format!("{{{}}}", members.join(",")))
    }
}

/// Checks size and nesting in one pass over the text, before anything recurses into it.
pub(crate) fn check_limits(text: &str) -> Result<()> {
    if text.len() > limits::PAYLOAD_BYTES {
        return Err(Error::invalid_input(limits::too_large(
            "the value",
            limits::PAYLOAD_BYTES,
        )));
    }
    let mut depth = 0usize;
    let mut in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) if depth == limits::NESTING => {
                return Err(Error::invalid_input(format!(
                    "the value is nested deeper than the limit of {} levels",
                    limits::NESTING
                )));
            }
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0)
            .map_err(S::Error::custom)?
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        check_limits(raw.get()).map_err(D::Error::custom)?;
        Ok(Self(raw.get().into()))
    }
}

impl schemars::JsonSchema for Json {
    fn schema_name() -> Cow<'static, str> {
        "Json".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        true.into()
    }
}

/// A stored value: itself, or the key of the blob that holds it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Payload {
    Inline(Json),
    Blob(String),
}

impl Payload {
    pub fn from_column(text: &str) -> Self {
        match text.strip_prefix('@') {
            Some(key) => Self::Blob(key.into()),
            None => Self::Inline(Json::trusted(text)),
        }
    }

    pub fn to_column(&self) -> Cow<'_, str> {
        match self {
            Self::Inline(json) => json.as_str().into(),
            Self::Blob(key) => format!("@{key}").into(),
        }
    }

    pub fn inline(&self) -> Option<&Json> {
        match self {
            Self::Inline(json) => Some(json),
            Self::Blob(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_escapes_and_key_order_survive() {
        let text = r#"{"z":123456789012345678901234567890.10,"a":"\u0000\ud800","z":1e999}"#;
        let json = Json::parse(text).unwrap();
        assert_eq!(
            Json::encode(&json)
                .unwrap()
                .decode::<Json>()
                .unwrap()
                .as_str(),
            text
        );
    }

    #[test]
    fn nesting_counts_brackets_outside_strings_only() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(Json::parse(&nested(limits::NESTING)).is_ok());
        assert!(
            Json::parse(&nested(limits::NESTING + 1))
                .unwrap_err()
                .to_string()
                .contains("nested deeper")
        );
        assert!(Json::parse(&format!(r#""\"{}""#, "[".repeat(500))).is_ok());
    }
}
