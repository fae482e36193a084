//! What a waiting stage can be woken by, beside a time.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;

/// A job's awaits travel as one text, with commas between them.
const ESCAPED: &AsciiSet = &CONTROLS.add(b',').add(b'%');

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub(crate) enum Awaited {
    Signal(String),
    /// The next message on this channel.
    Message(String),
    /// The end of the children of the stage's step of this name.
    Children(String),
    /// The end of all the run's children, which its first clean-up waits for.
    AllChildren,
}

impl Awaited {
    /// Its kind and its name, as `awaited_read_arrivals.sql` takes them.
    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Signal(name) => ("signal", name),
            Self::Message(channel) => ("message", channel),
            Self::Children(step) => ("children", step),
            Self::AllChildren => ("all-children", ""),
        }
    }

    /// As in the column `job.awaits`. A signal is only its name, which has no slash.
    pub fn to_column(&self) -> String {
        match self.parts() {
            ("signal", name) => name.into(),
            (kind, name) => format!("{kind}/{}", utf8_percent_encode(name, ESCAPED)),
        }
    }

    /// The names of those of `awaits` that are of one `kind`.
    pub fn names(awaits: &[Self], kind: fn(String) -> Self) -> Vec<String> {
        let (kind, _) = kind(String::new()).parts();
        let of_kind = awaits.iter().filter(|awaited| awaited.parts().0 == kind);
        of_kind.map(|awaited| awaited.parts().1.into()).collect()
    }
}

impl From<String> for Awaited {
    fn from(column: String) -> Self {
        let Some((kind, name)) = column.split_once('/') else {
            return Self::Signal(column);
        };
        let name = percent_decode_str(name).decode_utf8_lossy().into();
        match kind {
            "message" => Self::Message(name),
            "children" => Self::Children(name),
            _ => Self::AllChildren,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_comes_back_from_its_column() {
        for awaited in [
            Awaited::Signal("100%".into()),
            Awaited::Message("chät%2C".into()),
            Awaited::Children("pages 1, 2/3".into()),
            Awaited::AllChildren,
        ] {
            assert!(!awaited.to_column().contains(','));
            assert_eq!(Awaited::from(awaited.to_column()), awaited);
        }
    }
}
