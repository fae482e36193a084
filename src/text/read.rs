//! Bytes into text, for everything that people and their programs save.

use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::model::limits;
use crate::{Error, Result};

/// `source` as UTF-8, whichever byte-order mark it starts with.
pub(crate) fn reader(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source)
}

/// All of `source`, which messages call `what`, unless that is more than `limit` bytes and a line
/// ending.
pub(crate) fn read(source: impl Read, what: &str, limit: usize) -> Result<String> {
    let mut bytes = vec![];
    reader(source)
        .take(limit as u64 + 3)
        .read_to_end(&mut bytes)
        .map_err(Error::io(format!("cannot read {what}")))?;
    if bytes.len() > limit + 2 || bytes.trim_ascii_end().len() > limit {
        return Err(Error::invalid_input(limits::too_large(what, limit)));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|byte| *byte == b'\n').count();
        Error::invalid_input(format!("{what} is not UTF-8 text at line {line}"))
    })
}

pub(crate) fn read_file(path: &Path, limit: usize) -> Result<String> {
    let name = path.display().to_string();
    read(
        std::fs::File::open(path).map_err(Error::io(format!("cannot read {name}")))?,
        &name,
        limit,
    )
}
