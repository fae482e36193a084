//! Lays out JSON text. Parsing and writing it again would round long numbers and reorder keys.

use crate::model::Json;

impl Json {
    /// The value on one line, or `indented`. It ends with a mark after `limit` characters.
    pub(crate) fn reformat(&self, indented: bool, limit: usize) -> String {
        let mut text = String::new();
        let mut written = 0;
        let mut depth = 0;
        let mut in_string = false;
        let mut escaped = false;
        // The last character outside a string.
        let mut last = ' ';
        for c in self.as_str().chars() {
            if !in_string && c.is_ascii_whitespace() {
                continue;
            } else if written >= limit {
                return text + "…";
            }
            if in_string {
                in_string = escaped || c != '"';
                escaped = !escaped && c == '\\';
            } else {
                let opened = matches!(last, '[' | '{');
                let closes = matches!(c, ']' | '}');
                depth = depth + usize::from(opened) - usize::from(closes);
                // An empty array or object stays on its line.
                if indented && (opened != closes || last == ',') {
                    text = text + "\n" + &"  ".repeat(depth);
                    written += 2 * depth;
                } else if matches!(last, ':' | ',') {
                    text.push(' ');
                }
                in_string = c == '"';
                last = c;
            }
            text.push(c);
            written += 1;
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_white_space_between_tokens_changes() {
        let json = Json::parse("{ \"z\":[1.50,{ }],\r\n\"a\":\"x, \\\\\\\" [y\\\\\"}").unwrap();
        assert_eq!(
            json.reformat(false, 100),
            r#"{"z": [1.50, {}], "a": "x, \\\" [y\\"}"#
        );
        assert_eq!(
            json.reformat(true, 100),
            "{\n  \"z\": [\n    1.50,\n    {}\n  ],\n  \"a\": \"x, \\\\\\\" [y\\\\\"\n}"
        );
        assert_eq!(json.reformat(false, 4), r#"{"z"…"#);
    }
}
