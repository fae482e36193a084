//! JSON values that come back as they went in.

use std::{borrow::Cow, fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned, de::Error as _,
    ser::Error as _,
};
use serde_json::value::RawValue;

use super::limits;
use crate::{Error, Reason, Result};

/// Any JSON value of up to 32 MiB and 100 levels, kept as text so that no digit or key order is
/// lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json(
    // An `Arc<str>` could not be made from a `String` without a copy.
    Arc<String>,
);

impl Json {
    /// `null`.
    pub fn null() -> Self {
        Self::trusted("null")
    }

    /// Reads JSON text.
    pub fn parse(text: &str) -> Result<Self> {
        check_limits(text.trim_ascii_end())?;
        Self::check_syntax(text)?;
        Ok(Self::trusted(text.trim_ascii()))
    }

    /// Like [`parse`](Self::parse), but it keeps `text` instead of a copy.
    #[cfg(feature = "yaml")]
    pub(crate) fn parse_owned(mut text: String) -> Result<Self> {
        check_limits(text.trim_ascii_end())?;
        Self::check_syntax(&text)?;
        text.truncate(text.trim_ascii_end().len());
        text.drain(..text.len() - text.trim_ascii_start().len());
        Ok(Self::trusted(text))
    }

    /// Checks that `text` is one JSON value, of any size.
    pub(crate) fn check_syntax(text: &str) -> Result<()> {
        let Err(error) = serde_json::from_str::<&RawValue>(text) else {
            return Ok(());
        };
        let message = format!("not valid JSON: {}", describe_syntax_error(text, &error));
        Err(Error::InvalidInput(Reason::caused_by(message, error)))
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
        Ok(Self::trusted(text))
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
    pub(crate) fn trusted(text: impl Into<String>) -> Self {
        let mut text = text.into();
        text.shrink_to_fit();
        Self(Arc::new(text))
    }

    /// An object of `members`, in their order.
    pub(crate) fn object<'a>(members: impl IntoIterator<Item = (&'a str, &'a Json)>) -> Self {
        let mut text = String::from("{");
        for (key, value) in members {
            if text.len() > 1 {
                text.push(',');
            }
            text += &format!("{}:", serde_json::Value::from(key));
            text += value.as_str();
        }
        Self::trusted(text + "}")
    }
}

/// The parser's words, and the cause if it is one of the usual ones.
fn describe_syntax_error(text: &str, error: &serde_json::Error) -> String {
    const CAUSES: [(&[&str], &str); 5] = [
        (&["NaN", "Infinity"], "JSON has no NaN or Infinity"),
        (&["True", "False", "None"], "JSON has true, false and null"),
        (&["'"], "JSON has double quotes"),
        (&["//", "/*", "#"], "JSON has no comments"),
        (&["```"], "remove the Markdown fence"),
    ];
    let earlier_lines = text
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1));
    let offset = earlier_lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    let (before, rest) = text.split_at_checked(offset).unwrap_or_default();
    if before.trim_end().ends_with(',') && rest.starts_with([']', '}']) {
        return format!("{error}: JSON has no comma after the last item");
    }
    let starts_with = |start: &&str| rest.starts_with(start);
    match CAUSES
        .iter()
        .find(|(starts, _)| starts.iter().any(starts_with))
    {
        Some((_, cause)) => format!("{error}: {cause}"),
        None => error.to_string(),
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
    let bytes = text.as_bytes();
    let mut depth = 0usize;
    let mut at = 0;
    while at < bytes.len() {
        match bytes[at] {
            b'"' => at += quoted_length(&text[at..]) - 1,
            b'[' | b'{' if depth == limits::NESTING => {
                return Err(Error::invalid_input(format!(
                    "the value is nested deeper than the limit of {} levels",
                    limits::NESTING
                )));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    Ok(())
}

/// The length, with its quotes, of the JSON string that `text` starts with.
pub(super) fn quoted_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut at = 1;
    while at < bytes.len() {
        match bytes[at] {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    text.len()
}

/// The text of a JSON string. Half of a surrogate pair, which serde_json would refuse, becomes the
/// replacement character.
pub(crate) fn unquote(quoted: &str) -> Cow<'_, str> {
    let inner = &quoted[1..quoted.len() - 1];
    if !inner.contains('\\') {
        return inner.into();
    }
    let mut units: Vec<u16> = vec![];
    let mut text = String::with_capacity(inner.len());
    let mut rest = inner;
    while let Some((plain, escape)) = rest.split_once('\\') {
        text += plain;
        let (letter, after) = escape.split_at(1);
        rest = after;
        match letter {
            "b" => text.push('\u{8}'),
            "f" => text.push('\u{c}'),
            "n" => text.push('\n'),
            "r" => text.push('\r'),
            "t" => text.push('\t'),
            "u" => {
                units.extend(u16::from_str_radix(&after[..4], 16));
                rest = &after[4..];
                if !rest.starts_with("\\u") {
                    text += &String::from_utf16_lossy(&units);
                    units.clear();
                }
            }
            itself => text += itself,
        }
    }
    (text + rest).into()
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
        Ok(Self::trusted(Box::<str>::from(raw)))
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
    fn the_usual_mistakes_are_named() {
        for (text, cause) in [
            ("{\"é\": 1,\n \"ü\": NaN}", "no NaN"),
            ("[-Infinity]", "or Infinity"),
            ("{'a': 1}", "double quotes"),
            ("{\"a\": 1,\r\n}", "no comma"),
            ("[None]", "null"),
            ("// a\n1", "no comments"),
            ("```json\n1\n```", "Markdown"),
        ] {
            let error = Json::parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_string_becomes_a_value_without_a_copy() {
        let text = String::from("[1, 2]");
        let address = text.as_ptr();
        assert_eq!(Json::trusted(text).as_str().as_ptr(), address);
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
