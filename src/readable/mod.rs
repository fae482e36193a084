//! Text for people, shared by the CLI and the console.

mod json;
mod views;

use std::borrow::Cow;
use std::fmt::Display;

/// `text` cut to `chars` characters, with a mark if it was longer.
pub(crate) fn shorten(text: &str, chars: usize) -> Cow<'_, str> {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// A whole number that is not negative, in groups of three digits.
pub(crate) fn number(number: impl Display) -> String {
    let mut digits = number.to_string();
    for gap in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(gap, ',');
    }
    digits
}

/// `1 run`, `2,000 runs`.
pub(crate) fn count(how_many: impl Display, noun: &str) -> String {
    let how_many = number(how_many);
    format!(
        "{how_many} {noun}{}",
        if how_many == "1" { "" } else { "s" }
    )
}

/// A duration, to the precision that matters at its size.
pub(crate) fn millis(millis: u64) -> String {
    let seconds = millis / 1000;
    match seconds {
        0 => format!("{millis}ms"),
        1..60 => format!("{seconds}.{}s", millis % 1000 / 100),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_durations_read_well() {
        assert_eq!(
            [0, 1, 999, 1000, 1_234_567].map(|n| count(n, "run")),
            [
                "0 runs",
                "1 run",
                "999 runs",
                "1,000 runs",
                "1,234,567 runs"
            ]
        );
        assert_eq!(
            [7, 1999, 61_000, 3_660_000, 90_000_000].map(millis),
            ["7ms", "1.9s", "1m 1s", "1h 1m", "1d 1h"]
        );
        assert_eq!([shorten("añb", 2), shorten("añb", 3)], ["añ…", "añb"]);
    }
}
