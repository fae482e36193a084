//! Text on its way in from people, and on its way out to terminals.

pub(crate) mod escape;
mod hint;
#[cfg(feature = "yaml")]
mod read;

pub(crate) use hint::did_you_mean;
#[cfg(feature = "yaml")]
pub(crate) use read::*;

/// A setting without the byte-order mark and the line ending that it keeps if its Secret was made
/// from a file.
pub(crate) fn trim_setting(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}
