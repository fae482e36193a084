//! What a command prints or a server replies, on its way to being a stage's output.

use std::fmt::Display;
use std::io::{self, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

use super::variables::Secrets;
use crate::model::{Json, limits};
use crate::{Context, Failure, StageError, StageResult};

/// The largest output, with a byte-order mark and a line ending.
const LARGEST: usize = limits::PAYLOAD_BYTES + 5;
/// Each slot may hold this much without waiting for its turn.
const IN_MEMORY_BYTES: usize = 512 * 1024;

/// Collects an output. A large one waits in a file, which has no name and so is never left behind.
pub(super) struct Spool {
    /// What messages call it.
    what: &'static str,
    file: SpooledTempFile,
    length: usize,
}

impl Spool {
    pub fn new(what: &'static str) -> Self {
        Self {
            what,
            file: SpooledTempFile::new(IN_MEMORY_BYTES),
            length: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn push(&mut self, bytes: &[u8]) -> StageResult<()> {
        if self.length + bytes.len() > LARGEST {
            return Err(invalid(limits::too_large(self.what, limits::PAYLOAD_BYTES)));
        }
        self.length += bytes.len();
        self.file.write_all(bytes).map_err(|error| {
            StageError::new(format_args!(
                "cannot keep {} in {}: {error}; set TMPDIR to a writable folder with room",
                self.what,
                std::env::temp_dir().display()
            ))
        })
    }

    /// Reads it from the start.
    pub fn reader(&mut self) -> io::Result<impl Read> {
        self.file.rewind()?;
        Ok(&mut self.file)
    }

    /// Its last `bytes` at most, and whether that is all of it.
    pub fn tail(&mut self, bytes: usize) -> io::Result<(Vec<u8>, bool)> {
        let start = self.length.saturating_sub(bytes);
        self.file.seek(SeekFrom::Start(start as u64))?;
        let mut tail = vec![];
        self.file.read_to_end(&mut tail)?;
        Ok((tail, start == 0))
    }

    /// Waits until the host has memory for it, and reads it.
    pub async fn load(&mut self, context: &Context) -> StageResult<String> {
        context.make_room_for_output(self.length).await;
        let what = self.what;
        crate::text::read(self.reader()?, what, limits::PAYLOAD_BYTES).map_err(invalid)
    }
}

/// The failure of a stage whose output cannot be used.
pub(super) fn invalid(cause: impl Display) -> StageError {
    StageError::permanent(cause).code(Failure::INVALID_OUTPUT)
}

/// `text` as JSON. Nothing is `null`.
pub(super) fn parse(text: &str, secrets: &Secrets) -> Result<Json, String> {
    match text.trim() {
        "" => Ok(Json::null()),
        text => Json::parse(text).map_err(|error| {
            let start = &text[..text.floor_char_boundary(80)];
            let start = secrets.redact(start, start.len() < text.len());
            format!("{error}; it starts with {start:?}")
        }),
    }
}
