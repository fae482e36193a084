//! What is wrong in a workflow file, and on which line.

use std::fmt::{self, Display};

pub(super) struct Mistake {
    text: String,
    line: Option<u64>,
}

impl Mistake {
    /// Places it on `line`, unless a nearer one is known.
    pub fn at(self, line: u64) -> Self {
        Self {
            line: self.line.or(Some(line)),
            ..self
        }
    }
}

impl<T: Into<String>> From<T> for Mistake {
    fn from(text: T) -> Self {
        Self {
            text: text.into(),
            line: None,
        }
    }
}

impl Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(line) = self.line else {
            return f.write_str(&self.text);
        };
        match self.text.rsplit_once("; ") {
            Some((text, hint)) if hint.ends_with('?') => {
                write!(f, "{text}, at line {line}; {hint}")
            }
            _ => write!(f, "{}, at line {line}", self.text),
        }
    }
}

pub(super) fn at_line(line: u64, text: impl Display) -> Mistake {
    Mistake::from(text.to_string()).at(line)
}
