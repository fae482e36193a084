//! Results on stdout, as a table or as JSON, and notes on stderr. Users' text never reaches a
//! terminal raw.

use std::fmt::Display;
use std::io::Write;

use comfy_table::{Attribute, Cell, Color, Table, presets};
use serde::Serialize;

use crate::text::escape::{printable, printable_json};
use crate::{Error, Result};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(super) enum Output {
    #[default]
    Table,
    Json,
}

impl Output {
    /// Prints `value` as JSON, or what `draw` makes of it.
    pub fn print<T: Serialize + ?Sized>(
        self,
        value: &T,
        draw: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        let text = match self {
            Self::Table => draw(value),
            Self::Json => printable_json(
                &serde_json::to_string(value).expect("results have string keys only"),
            )
            .into_owned(),
        };
        if text.is_empty() {
            Ok(())
        } else {
            write((text + "\n").as_bytes())
        }
    }

    /// Prints a list, with a row for each item. If there is none, a table gives way to the note
    /// `none`.
    pub fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        none: &str,
        header: [&str; N],
        row: impl Fn(&T) -> [Cell; N],
    ) -> Result<()> {
        if items.is_empty() && self == Self::Table {
            note(none);
            return Ok(());
        }
        self.print(items, |items| table(header, items.iter().map(row)))
    }
}

pub(super) fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout
        .write_all(bytes)
        .and_then(|()| stdout.flush())
        .map_err(Error::io("cannot print"))
}

/// Says something on stderr. Unlike `eprintln!`, it does not panic if that is closed.
pub(super) fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [Cell; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).style_text_only();
    table
        .set_header(header.map(|name| Cell::new(name).add_attribute(Attribute::Bold)))
        .add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

pub(super) fn cell(text: impl Display) -> Cell {
    Cell::new(printable(&text.to_string()))
}

pub(super) fn optional(text: Option<impl Display>) -> Cell {
    text.map_or_else(|| Cell::new("-"), cell)
}

/// A cell for text of any length.
pub(super) fn clipped(text: Option<impl Display>) -> Cell {
    optional(text.map(|text| crate::readable::shorten(&text.to_string(), 80).into_owned()))
}

/// A cell for the status of a run, a stage or a sink, coloured on a terminal.
pub(super) fn status(status: impl Display) -> Cell {
    let cell = cell(status);
    match cell.content().to_ascii_lowercase().as_str() {
        "completed" | "healthy" => cell.fg(Color::Green),
        "failed" | "degraded" => cell.fg(Color::Red),
        "running" => cell.fg(Color::Cyan),
        "suspended" | "cancelled" | "undone" => cell.fg(Color::Yellow),
        _ => cell,
    }
}
