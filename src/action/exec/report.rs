//! The marked lines by which a command reports its progress, cost, annotations and artifacts.

use crate::model::{Json, limits};
use crate::{Context, StageError, StageResult};

pub(super) const MARKER_START: &str = "::hostpool-";
const MOST_ARTIFACTS: usize = 1000;
const FORMS: &str =
    "cost N, tokens N, progress FRACTION [TEXT], annotate KEY JSON and artifact NAME FILE";

/// A file to be stored once the command has ended.
pub(super) struct Artifact {
    pub name: String,
    pub file: String,
}

pub(super) struct Reports {
    /// Unguessable, so that no text that the command merely passes on can be taken for a report.
    marker: String,
    pub artifacts: Vec<Artifact>,
}

impl Reports {
    pub fn new() -> Self {
        Self {
            marker: format!("{MARKER_START}{:032x}", rand::random::<u128>()),
            artifacts: vec![],
        }
    }

    /// The word that starts a report.
    pub fn marker(&self) -> &str {
        &self.marker
    }

    /// A line's text and its report, which may follow text that was left unfinished. A shell's
    /// trace (`set -x`) and a listing of the environment only mention the marker.
    pub fn split<'a>(&self, line: &'a str) -> (&'a str, Option<&'a str>) {
        // Setting up a search costs more than reading a short line does.
        if line.len() < self.marker.len() {
            return (line, None);
        }
        match line.split_once(&self.marker) {
            Some((text, report)) if report.starts_with(' ') && !text.starts_with('+') => {
                (text.trim_end(), Some(report.trim()))
            }
            _ => (line, None),
        }
    }

    pub fn apply(&mut self, report: &str, context: &Context) -> StageResult<()> {
        let unknown =
            || StageError::permanent(format_args!("the report {report:?} is none of {FORMS}"));
        let mut words = report.splitn(3, ' ');
        match (words.next(), words.next(), words.next()) {
            (Some("cost"), Some(cost), None) => {
                context.add_cost(cost.parse().map_err(|_| unknown())?);
            }
            (Some("tokens"), Some(tokens), None) => {
                context.add_tokens(tokens.parse().map_err(|_| unknown())?);
            }
            (Some("progress"), Some(fraction), text) => {
                let fraction = fraction.parse().map_err(|_| unknown())?;
                context.progress(fraction, text.unwrap_or_default());
            }
            (Some("annotate"), Some(key), Some(value)) => {
                if value.len() > limits::CONFIG_BYTES {
                    let cause = limits::too_large("an annotation", limits::CONFIG_BYTES);
                    return Err(StageError::permanent(cause));
                }
                context.annotate(key, Json::parse(value).map_err(|_| unknown())?)?;
            }
            (Some("artifact"), Some(name), Some(file)) => {
                if self.artifacts.len() == MOST_ARTIFACTS {
                    return Err(StageError::permanent(format_args!(
                        "a command may report at most {MOST_ARTIFACTS} artifacts"
                    )));
                }
                self.artifacts.push(Artifact {
                    name: name.into(),
                    file: file.into(),
                });
            }
            _ => return Err(unknown()),
        }
        Ok(())
    }
}
