//! One check of one value: finding its parts in the text, and knowing when to stop.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use crate::model::json::quoted_length;

/// The length of a value this long is remembered, or each level around it would scan it again.
const REMEMBERED_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Pass {
    /// Of the long values, by the address of their first byte.
    lengths: RefCell<HashMap<*const u8, usize>>,
    progress: Cell<Search>,
}

/// How far the search for an error has come.
///
/// The validator backs up an error at an `anyOf` or a `oneOf` with every error in every option,
/// which may double at each level. Only the first is shown, so once that is found, all arrays and
/// objects look empty.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Search {
    #[default]
    NotBegun,
    Begun,
    Found,
    GivenUp,
}

impl Pass {
    pub fn begin_search_for_error(&self) {
        self.progress.set(Search::Begun);
    }

    pub fn gave_up(&self) -> bool {
        self.progress.get() == Search::GivenUp
    }

    pub fn end_search(&self, outcome: Search) {
        if self.progress.get() == Search::Begun {
            self.progress.set(outcome);
        }
    }

    /// The value that `text` starts with, after any separator, and the text that follows it.
    pub fn next_value<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        if matches!(self.progress.get(), Search::Found | Search::GivenUp) {
            return None;
        }
        let text = text.trim_ascii_start();
        let text = text
            .strip_prefix([',', ':'])
            .unwrap_or(text)
            .trim_ascii_start();
        let length = match text.as_bytes().first()? {
            b']' | b'}' => return None,
            b'"' => quoted_length(text),
            b'[' | b'{' => self.container_length(text),
            _ => text.find([',', ']', '}', ' ', '\n', '\r', '\t'])?,
        };
        Some(text.split_at(length))
    }

    fn container_length(&self, text: &str) -> usize {
        let mut lengths = self.lengths.borrow_mut();
        if let Some(length) = lengths.get(&text.as_ptr()) {
            return *length;
        }
        let bytes = text.as_bytes();
        let mut open = vec![];
        let mut at = 0;
        while at < bytes.len() {
            match bytes[at] {
                b'"' => at += quoted_length(&text[at..]) - 1,
                b'[' | b'{' => open.push(at),
                b']' | b'}' => {
                    let start = open.pop().unwrap_or_default();
                    if at - start >= REMEMBERED_BYTES {
                        lengths.insert(text[start..].as_ptr(), at + 1 - start);
                    }
                    if open.is_empty() {
                        return at + 1;
                    }
                }
                _ => {}
            }
            at += 1;
        }
        text.len()
    }
}
