//! A file of inputs: one JSON value on each line, or one JSON array.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, stdin};
use std::path::Path;

use serde::Deserializer;
use serde_json::value::RawValue;

use crate::client::BoundedList;
use crate::model::{Json, limits};
use crate::{Error, Result, text};

/// A batch is one transaction, and is held in memory until that commits.
const BATCH_RUNS: usize = 1_000_000;
const BATCH_BYTES: usize = 512 << 20;
const LAYOUT: &str = "a batch has one JSON value on each line, or is one JSON array";

#[derive(Default)]
pub(super) struct BatchFile {
    pub name: String,
    pub inputs: Vec<Json>,
    /// The array that the inputs are from, if that could also be one input.
    pub whole_array: Option<Json>,
    is_array: bool,
    /// The line on which each input starts.
    lines: Vec<usize>,
}

impl BatchFile {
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
        let mut reader = text::reader(bytes);
        let mut start = vec![];
        let peeked = reader.by_ref().take(4096).read_to_end(&mut start);
        peeked.map_err(Error::io(format!("cannot read {name}")))?;
        let whole = start.as_slice().chain(reader);

        let mut batch = Self {
            name,
            ..Self::default()
        };
        if start.trim_ascii_start().starts_with(b"[") {
            let text = text::read(whole, &batch.name, BATCH_BYTES)?;
            if has_an_array_on_each_line(&text) {
                batch.read_lines(text.as_bytes())?;
            } else {
                batch.read_array(&text)?;
            }
        } else {
            batch.read_lines(whole)?;
        }
        if batch.inputs.is_empty() {
            return Err(Error::invalid_input(format!(
                "{} holds no input: {LAYOUT}",
                batch.name
            )));
        }
        Ok(batch)
    }

    fn read_lines(&mut self, text: impl Read) -> Result<()> {
        let mut reader = BufReader::new(text.take(BATCH_BYTES as u64 + 1));
        let mut line = vec![];
        for number in 1.. {
            let wrong =
                |why: String| Error::invalid_input(format!("{}, line {number}: {why}", self.name));
            line.clear();
            // Room for the line ending, and for the one byte that shows the line to be too long.
            let mut bounded = reader.by_ref().take(limits::PAYLOAD_BYTES as u64 + 3);
            let read = bounded.read_until(b'\n', &mut line);
            if read.map_err(|error| wrong(error.to_string()))? == 0 {
                break;
            }
            if bounded.limit() == 0 {
                return Err(wrong(limits::too_large("the input", limits::PAYLOAD_BYTES)));
            }
            if reader.get_ref().limit() == 0 {
                return Err(wrong(
                    limits::too_large("the batch", BATCH_BYTES) + "; split it",
                ));
            }
            let text = str::from_utf8(&line).map_err(|_| wrong("not UTF-8 text".into()))?;
            if text.trim_end().is_empty() {
                continue;
            }
            if self.inputs.len() == BATCH_RUNS {
                return Err(wrong(format!(
                    "the batch has more than the limit of {BATCH_RUNS} inputs; split it"
                )));
            }
            let input = Json::parse(text.trim_end()).map_err(|error| {
                let why = error.to_string().replace("at line 1 column", "at column");
                wrong(format!("{why} ({LAYOUT})"))
            })?;
            self.inputs.push(input);
            self.lines.push(number);
        }
        Ok(())
    }

    fn read_array(&mut self, text: &str) -> Result<()> {
        let wrong = |why: String| Error::invalid_input(format!("{}: {why}", self.name));
        Json::check_syntax(text).map_err(|error| wrong(format!("{error} ({LAYOUT})")))?;
        let items: Vec<&RawValue> = serde_json::Deserializer::from_str(text)
            .deserialize_seq(BoundedList::new(BATCH_RUNS))
            .map_err(|error| wrong(error.to_string()))?;
        self.is_array = true;
        self.whole_array = Json::parse(text).ok();
        let mut line = 1;
        let mut counted = 0;
        for item in items {
            let start = item.get().as_ptr().addr() - text.as_ptr().addr();
            line += text[counted..start].matches('\n').count();
            counted = start;
            self.lines.push(line);
            let input = Json::parse(item.get()).map_err(|error| {
                Error::invalid_input(format!("{}: {error}", self.place(self.lines.len(), line)))
            })?;
            self.inputs.push(input);
        }
        Ok(())
    }

    /// Makes an error about "input N" say where that input is.
    pub fn locate(&self, error: Error) -> Error {
        let Error::InvalidInput(reason) = &error else {
            return error;
        };
        let located = |message: &str| {
            let (number, why) = message.strip_prefix("input ")?.split_once(": ")?;
            let number: usize = number.parse().ok()?;
            let line = self.lines.get(number.checked_sub(1)?)?;
            Some(format!("{}: {why}", self.place(number, *line)))
        };
        located(&reason.to_string()).map_or(error, Error::invalid_input)
    }

    fn place(&self, number: usize, line: usize) -> String {
        if self.is_array {
            format!("{}, line {line}, item {number}", self.name)
        } else {
            format!("{}, line {line}", self.name)
        }
    }
}

/// Whether the first line is a whole value, and more follows.
fn has_an_array_on_each_line(text: &str) -> bool {
    let first = text.trim().split_once('\n').map(|(first, _)| first);
    first.is_some_and(|first| Json::check_syntax(first).is_ok())
}
