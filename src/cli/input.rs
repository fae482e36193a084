//! JSON from an argument, a file or stdin, and batch files.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, stdin};
use std::path::Path;

use super::output::note;
use crate::model::{Json, limits};
use crate::{Error, Result, text};

/// A batch is one transaction, and is held in memory until that commits.
const BATCH_RUNS: usize = 1_000_000;
const BATCH_BYTES: usize = 512 << 20;
const LAYOUT: &str = "a batch has one JSON value on each line";

/// Reads the value of `flag`, which is JSON, `@FILE`, or `-` for stdin.
pub(super) fn json(flag: &str, argument: &str) -> Result<Json> {
    let (source, text) = match argument.strip_prefix('@') {
        Some(path) => (
            path,
            text::read_file(Path::new(path), limits::PAYLOAD_BYTES)?,
        ),
        None if argument == "-" => (
            "stdin",
            text::read(stdin(), "stdin", limits::PAYLOAD_BYTES)?,
        ),
        None => (flag, argument.to_owned()),
    };
    let hint = if source == flag && Path::new(argument).is_file() {
        format!("; for the file, write @{argument}")
    } else {
        "".into()
    };
    Json::parse(&text).map_err(|error| Error::invalid_input(format!("{source}: {error}{hint}")))
}

/// The inputs of a batch file, one a line.
pub(super) struct Batch {
    pub inputs: Vec<Json>,
    name: String,
    /// The line of each input. Blank lines are skipped, so it may differ from the input's number.
    lines: Vec<usize>,
}

impl Batch {
    pub fn read(path: &Path) -> Result<Self> {
        if path == "-" {
            return Self::parse("stdin".into(), stdin());
        }
        // As for `--input`.
        let path = path
            .to_str()
            .and_then(|path| path.strip_prefix('@'))
            .map_or(path, Path::new);
        let name = path.display().to_string();
        let file = File::open(path).map_err(Error::io(format!("cannot read {name}")))?;
        Self::parse(name, file)
    }

    fn parse(name: String, bytes: impl Read) -> Result<Self> {
        let mut reader = BufReader::new(text::reader(bytes).take(BATCH_BYTES as u64 + 1));
        let (mut inputs, mut lines, mut line) = (vec![], vec![], vec![]);
        for number in 1.. {
            let wrong = |why: String| Error::invalid_input(format!("{name}, line {number}: {why}"));
            line.clear();
            // Room for the line ending, and for the one byte that shows the line to be too long.
            let mut bounded = reader.by_ref().take(limits::PAYLOAD_BYTES as u64 + 3);
            if bounded
                .read_until(b'\n', &mut line)
                .map_err(|error| wrong(error.to_string()))?
                == 0
            {
                break;
            } else if bounded.limit() == 0 {
                return Err(wrong(limits::too_large("the input", limits::PAYLOAD_BYTES)));
            } else if reader.get_ref().limit() == 0 {
                return Err(wrong(
                    limits::too_large("the batch", BATCH_BYTES) + "; split it",
                ));
            }
            let text = str::from_utf8(&line)
                .map_err(|_| wrong("not UTF-8 text".into()))?
                .trim_end();
            if text.is_empty() {
                continue;
            } else if inputs.len() == BATCH_RUNS {
                return Err(wrong(format!(
                    "the batch has more than the limit of {BATCH_RUNS} inputs; split it"
                )));
            }
            let not_json = |error: Error| {
                wrong(format!(
                    "{} ({LAYOUT})",
                    error.to_string().replace("at line 1 column", "at column")
                ))
            };
            inputs.push(Json::parse(text).map_err(not_json)?);
            lines.push(number);
        }
        if inputs.is_empty() {
            return Err(Error::invalid_input(format!(
                "{name} holds no input: {LAYOUT}"
            )));
        }
        if matches!(&inputs[..], [only] if only.as_str().starts_with('[')) {
            note(format_args!(
                "{name} holds one array, which is the input of one run: {LAYOUT}."
            ));
        }
        Ok(Self {
            inputs,
            name,
            lines,
        })
    }

    /// Makes an error about "input N" name that input's line.
    pub fn locate(&self, error: Error) -> Error {
        let located = |message: &str| {
            let (number, why) = message.strip_prefix("input ")?.split_once(": ")?;
            let line = self
                .lines
                .get(number.parse::<usize>().ok()?.checked_sub(1)?)?;
            Some(format!("{}, line {line}: {why}", self.name))
        };
        match error {
            Error::InvalidInput(message) => {
                let message = message.to_string();
                Error::invalid_input(located(&message).unwrap_or(message))
            }
            other => other,
        }
    }
}
