//! What a command printed or a server replied, as a stage's output.

use crate::model::{Json, limits};
use crate::{StageError, StageResult};

/// So many bytes are past the limit of an output, whatever its byte-order mark and line ending.
pub(super) const MOST_READ: usize = limits::PAYLOAD_BYTES + 6;

/// What a command printed or a server replied, as a stage's output. Nothing is `null`.
pub(super) fn read_output(bytes: &[u8], what: &str) -> StageResult<Json> {
    let invalid = |wrong: String| StageError::permanent(wrong).code(crate::Failure::INVALID_OUTPUT);
    if bytes.len() >= MOST_READ {
        return Err(invalid(limits::too_large(what, limits::PAYLOAD_BYTES)));
    }
    match crate::text::read(bytes, what, limits::PAYLOAD_BYTES)
        .map_err(|error| invalid(error.to_string()))?
        .trim()
    {
        "" => Ok(Json::null()),
        text => Json::parse(text).map_err(|error| {
            invalid(format!(
                "{what}: {error}; it starts with {:?}",
                &text[..text.floor_char_boundary(80)]
            ))
        }),
    }
}
