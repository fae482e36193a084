//! Instants and durations, as users write and read them.

use std::{borrow::Cow, fmt, ops::Add, str::FromStr, time::Duration, time::SystemTime};

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Error;

/// No wait is longer than this, which keeps every sum within what the database can store.
const LONGEST: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

/// An instant in UTC, written as in RFC 3339.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    schemars::JsonSchema,
    sqlx::Type,
)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(transparent)]
#[sqlx(transparent)]
pub struct Timestamp(pub(crate) DateTime<Utc>);

impl Timestamp {
    /// The time by this machine's clock. The engine itself goes by the database's.
    pub fn now() -> Self {
        Self(Utc::now())
    }

    /// The instant this many microseconds after the Unix epoch.
    pub(crate) fn from_micros(micros: i64) -> Self {
        Self(DateTime::from_timestamp_micros(micros).unwrap_or_default())
    }

    /// Microseconds since the Unix epoch.
    pub(crate) fn micros(self) -> i64 {
        self.0.timestamp_micros()
    }

    /// The time from `earlier` to this instant, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        (self.0 - earlier.0).to_std().unwrap_or_default()
    }

    pub(crate) fn millis_since(self, earlier: Self) -> u64 {
        self.since(earlier).as_millis() as u64
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + TimeDelta::microseconds(duration.min(LONGEST).as_micros() as i64))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(time.into())
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        time.0.into()
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse_time(text.trim()).map(Self).ok_or_else(|| {
            Error::invalid_input(format!(
                "{text:?} is not a time with a zone, such as 2030-01-31T09:00:00Z"
            ))
        })
    }
}

/// Reads a time as programs print it. One without a zone could be any of many instants.
fn parse_time(text: &str) -> Option<DateTime<Utc>> {
    const LAYOUTS: [&str; 5] = [
        // psql
        "%Y-%m-%d %H:%M:%S%.f %#z",
        "%Y-%m-%dT%H:%M:%S%.f %#z",
        // Without seconds, and without separators
        "%Y-%m-%d %H:%M %#z",
        "%Y-%m-%dT%H:%M %#z",
        "%Y%m%dT%H%M%S%#z",
    ];
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    let with_offset = text.strip_suffix("UTC").map(|rest| format!("{rest}Z"));
    let text = with_offset.as_deref().unwrap_or(text);
    let time = LAYOUTS
        .iter()
        .find_map(|layout| DateTime::parse_from_str(text, layout).ok());
    let time = time.or_else(|| DateTime::parse_from_rfc2822(text).ok())?;
    Some(time.to_utc())
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

/// A duration as it is written in flags, files and pools: `250ms`, `10s`, `1h30m`, `7d` or `0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub Duration);

impl Span {
    /// So many seconds.
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.as_nanos();
        if rest == 0 {
            return f.write_str("0");
        }
        const SECOND: u128 = 1_000_000_000;
        let units = [
            ("d", 86_400 * SECOND),
            ("h", 3600 * SECOND),
            ("m", 60 * SECOND),
            ("s", SECOND),
            ("ms", 1_000_000),
            ("ns", 1),
        ];
        for (unit, size) in units {
            if rest >= size {
                write!(f, "{}{unit}", rest / size)?;
                rest %= size;
            }
        }
        Ok(())
    }
}

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match humantime::parse_duration(text.trim()) {
            Ok(_) if text.contains('M') => Err(Error::invalid_config(format!(
                "{text:?} could be minutes or months: write m for minutes, or days as in 30d"
            ))),
            Ok(duration) if duration <= LONGEST => Ok(Self(duration)),
            Ok(_) => Err(Error::invalid_config(format!(
                "{text:?} is longer than the limit of 1000 years"
            ))),
            Err(_) => Err(Error::invalid_config(format!(
                "{text:?} is not a duration: give a unit, as in 250ms, 10s, 5m, 2h or 7d"
            ))),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct SpanVisitor;
        impl de::Visitor<'_> for SpanVisitor {
            type Value = Span;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a duration such as 10s")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
                text.parse().map_err(E::custom)
            }

            // YAML reads an unquoted 0 as a number.
            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Span, E> {
                self.visit_str(&number.to_string())
            }
        }
        deserializer.deserialize_any(SpanVisitor)
    }
}

impl schemars::JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "type": "string",
            "maxLength": 32,
            "pattern": "^(0|([0-9]+(ms|s|m|h|d))+)$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_written_as_it_is_read() {
        for text in ["0", "250ms", "10s", "1h30m", "45d", "1s500ms"] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_time_is_read_as_programs_print_it() {
        let expected: Timestamp = "2030-01-31T09:00:00Z".parse().unwrap();
        for text in [
            "2030-01-31 09:00:00+00",
            " 2030-01-31 01:00:00.000000-08\n",
            "2030-01-31 14:30:00+05:30",
            "2030-01-31T10:00:00+01",
            "2030-01-31 10:00:00 +0100",
            "2030-01-31 09:00:00 UTC",
            "2030-01-31 09:00 UTC",
            "2030-01-31 10:00+01",
            "2030-01-31T09:00Z",
            "20300131T090000Z",
            "Thu, 31 Jan 2030 10:00:00 +0100",
            "Thu, 31 Jan 2030 09:00:00 GMT",
        ] {
            assert_eq!(text.parse().ok(), Some(expected), "{text}");
            assert_eq!(serde_json::from_value(text.into()).ok(), Some(expected));
        }
        for text in [
            "2030-01-31",
            "2030-01-31 09:00:00",
            "2030-01-31 09:00 CST",
            "01/02/2030 09:00+00",
        ] {
            assert!(text.parse::<Timestamp>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_number_without_a_unit_is_not_guessed() {
        assert!(
            "10".parse::<Span>()
                .unwrap_err()
                .to_string()
                .contains("give a unit")
        );
        assert!(
            "5M".parse::<Span>()
                .unwrap_err()
                .to_string()
                .contains("minutes or months")
        );
        assert!("2030-01-31 09:00".parse::<Timestamp>().is_err());
    }
}
