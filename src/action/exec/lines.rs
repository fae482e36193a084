//! What a command prints, as the lines that a terminal would show.

use std::collections::VecDeque;

use super::report::MARKER_START;
use crate::Context;
use crate::model::limits;

/// A longer line is split. This leaves room for the longest report.
const LONGEST_LINE: usize = 4 * limits::CONFIG_BYTES;
/// How much of a command's last words goes into its error: enough for a message and its trace.
const LAST_LINES: usize = 20;
const LAST_BYTES: usize = 4096;

/// Splits bytes into lines that are not blank. Of a line that is redrawn after `\r`, as a progress
/// bar is, only some states count.
#[derive(Default)]
pub(super) struct Lines {
    /// The bytes since the last `\r` or `\n`.
    current: Vec<u8>,
    /// What the last `\r` has left on this line.
    drawn: Vec<u8>,
    is_redrawn: bool,
    /// The state of this line that was given out last.
    shown: String,
}

impl Lines {
    /// The lines that `bytes` complete.
    pub fn split(&mut self, bytes: &[u8]) -> Vec<String> {
        let mut lines = vec![];
        for byte in bytes {
            match byte {
                b'\n' => lines.extend(self.finish()),
                b'\r' => lines.extend(self.carriage_return()),
                _ => self.current.push(*byte),
            }
        }
        if self.current.len() > LONGEST_LINE {
            // The second half stays, since a report may have begun in it.
            let is_continuation = |at: &usize| self.current[*at] & 0xc0 == 0x80;
            let half = LONGEST_LINE / 2;
            let cut = (half..half + 3).find(|at| !is_continuation(at));
            let rest = self.current.split_off(cut.unwrap_or(half + 3));
            lines.extend(self.finish());
            self.current = rest;
        }
        lines
    }

    fn carriage_return(&mut self) -> Option<String> {
        self.is_redrawn = true;
        let state = std::mem::take(&mut self.current);
        let text = text_of(&state)?;
        // No report may be drawn over.
        if text.contains(MARKER_START) {
            return Some(text);
        }
        self.drawn = state;
        None
    }

    /// Ends the line. The state before its last is kept too, because a message may have been
    /// printed over a bar.
    pub fn finish(&mut self) -> impl Iterator<Item = String> + use<> {
        let drawn = text_of(&self.drawn).filter(|text| *text != self.shown);
        let current = text_of(&self.current).filter(|text| *text != self.shown);
        self.current.clear();
        self.drawn.clear();
        self.shown.clear();
        self.is_redrawn = false;
        drawn.into_iter().chain(current)
    }

    /// Whether the line is being redrawn.
    pub fn is_redrawn(&self) -> bool {
        self.is_redrawn
    }

    /// The state of a line that is being redrawn, if it is new.
    pub fn latest_state(&mut self) -> Option<String> {
        let current = text_of(&self.current).filter(|text| !text.contains(MARKER_START));
        let state = current.or_else(|| text_of(&self.drawn))?;
        self.drawn.clear();
        if state == self.shown {
            return None;
        }
        self.shown.clone_from(&state);
        Some(state)
    }
}

fn text_of(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_end();
    (!text.is_empty()).then(|| text.to_owned())
}

/// Logs all of `line`, in pieces if it is longer than a message may be.
pub(super) fn log_line(mut line: &str, context: &Context) {
    while !line.is_empty() {
        let (piece, rest) = line.split_at(line.floor_char_boundary(limits::MESSAGE_BYTES));
        context.log(piece);
        line = rest;
    }
}

/// The end of what a command has printed.
#[derive(Default)]
pub(super) struct LastLines(VecDeque<String>);

impl LastLines {
    pub fn push(&mut self, line: &str) {
        if self.0.len() == LAST_LINES {
            self.0.pop_front();
        }
        self.0.push_back(end_of(line).to_owned());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn join(self) -> String {
        end_of(&Vec::from(self.0).join("\n")).to_owned()
    }
}

fn end_of(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(LAST_BYTES))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(text: &str, piece_bytes: usize) -> Vec<String> {
        let mut splitter = Lines::default();
        let pieces = text.as_bytes().chunks(piece_bytes);
        let mut lines: Vec<_> = pieces.flat_map(|piece| splitter.split(piece)).collect();
        lines.extend(splitter.finish());
        lines
    }

    #[test]
    fn lines_are_the_same_however_the_bytes_arrive() {
        let cases: [(&str, &[&str]); 6] = [
            ("a\n\n  é \nc", &["a", "  é", "c"]),
            ("a\r\na\r\n\r\nb\r\r\n", &["a", "a", "b"]),
            ("1%\r2%\r3%\r\nend\n", &["3%", "end"]),
            ("1%\r2%\rno space\n", &["2%", "no space"]),
            ("\r1%\r2%\r   \r", &["2%"]),
            ("::hostpool-1 a\r1%\r2%\r", &["::hostpool-1 a", "2%"]),
        ];
        for (text, lines) in cases {
            for piece_bytes in [1, 2, 100] {
                assert_eq!(lines_of(text, piece_bytes), lines, "{text:?}");
            }
        }
    }

    #[test]
    fn a_state_is_given_out_once() {
        let mut splitter = Lines::default();
        splitter.split(b"\r1%\r2%");
        assert_eq!(splitter.latest_state().as_deref(), Some("2%"));
        assert_eq!(splitter.latest_state(), None);
        assert_eq!(splitter.split(b"\rdone\n"), ["done"]);
    }

    #[test]
    fn an_endless_line_is_split_between_characters() {
        let text = "€".repeat(LONGEST_LINE);
        let lines = lines_of(&text, 4096);
        assert!(lines.iter().all(|line| line.len() <= LONGEST_LINE));
        assert!(lines.concat() == text);
    }
}
