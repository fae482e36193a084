//! JSON from an argument, a file or stdin.

use std::io::stdin;
use std::path::Path;

use crate::model::{Json, limits};
use crate::{Error, Result, text};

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
    Json::parse_owned(text)
        .map_err(|error| Error::invalid_input(format!("{source}: {error}{hint}")))
}
