//! The stated limits. Past one, input is refused before it is read to its end.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Bytes in a run's or a stage's input, an output, a step's result, a signal's payload or an
/// artifact.
pub const PAYLOAD_BYTES: usize = 32 * MIB;
/// Arrays and objects within one another in a payload.
pub const NESTING: usize = 100;
/// Bytes in a run's config, or in one annotation.
pub const CONFIG_BYTES: usize = 64 * KIB;
/// Bytes in the id of a workflow or stage, a version label, or the name of a step, signal or
/// artifact.
pub const NAME_BYTES: usize = 200;
/// Bytes in an idempotency key.
pub const KEY_BYTES: usize = 255;
/// Labels on a run.
pub const LABELS: usize = 32;
/// Bytes in a label's name.
pub const LABEL_NAME_BYTES: usize = 63;
/// Bytes in a label's value.
pub const LABEL_VALUE_BYTES: usize = 255;
/// Stages in a workflow.
pub const STAGES: usize = 10_000;
/// Durable steps in a stage.
pub const STEPS: usize = 100_000;
/// Children of one step. `check_recursion` in `migrations/` has the limits of depth.
pub const CHILDREN: usize = 200_000;
/// Bytes in a log line or an error message. The rest is cut off.
pub const MESSAGE_BYTES: usize = 16 * KIB;
/// Bytes of logs kept from one execution of a stage, and again of annotations.
pub const LOG_BYTES: usize = 8 * MIB;

/// A larger output or step result goes to the blob store.
pub const INLINE_BYTES: usize = 64 * KIB;
/// A larger value goes into an event by reference.
pub const EVENT_VALUE_BYTES: usize = 16 * KIB;

/// `text` within [`MESSAGE_BYTES`].
pub fn clip(mut text: String) -> String {
    if text.len() > MESSAGE_BYTES {
        text.truncate(text.floor_char_boundary(MESSAGE_BYTES - '…'.len_utf8()));
        text.push('…');
    }
    text
}

/// The message for something past a limit in bytes.
pub fn too_large(what: &str, limit: usize) -> String {
    let size = if limit >= MIB {
        format!("{} MiB", limit / MIB)
    } else {
        format!("{} KiB", limit / KIB)
    };
    format!("{what} is larger than the limit of {size}")
}
