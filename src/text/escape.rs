//! Spells out the characters that would steer a terminal, or reorder the text around them.

use std::borrow::Cow;

fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    replace(text, steers, |c| c.escape_default().to_string())
}

/// `text` with its line breaks and tabs.
pub(crate) fn printable_lines(text: &str) -> Cow<'_, str> {
    replace(
        text,
        |c| steers(c) && c != '\n' && c != '\t',
        |c| c.escape_default().to_string(),
    )
}

/// JSON text for the same value, on one line. Below a space, JSON allows only white space between
/// tokens.
pub(crate) fn printable_json(json: &str) -> Cow<'_, str> {
    replace(json, steers, |c| {
        if c < ' ' {
            " ".into()
        } else {
            format!("\\u{:04x}", u32::from(c))
        }
    })
}

fn replace(
    text: &str,
    is_unsafe: impl Fn(char) -> bool,
    spell: impl Fn(char) -> String,
) -> Cow<'_, str> {
    if !text.contains(&is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        if is_unsafe(c) {
            safe.push_str(&spell(c))
        } else {
            safe.push(c)
        }
    }
    safe.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_steers_a_terminal_is_spelt_out() {
        let text = "é\x1b[2J\u{9b}\r\n\u{202e}";
        assert_eq!(printable(text), r"é\u{1b}[2J\u{9b}\r\n\u{202e}");
        assert_eq!(printable_lines(text), "é\\u{1b}[2J\\u{9b}\\r\n\\u{202e}");
        let json = printable_json(&serde_json::to_string_pretty(&[text]).unwrap()).into_owned();
        assert!(!json.contains(steers), "{json}");
        assert_eq!(serde_json::from_str::<[String; 1]>(&json).unwrap(), [text]);
    }
}
