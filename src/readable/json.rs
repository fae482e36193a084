//! Lays out JSON text. Parsing and writing it again would round long numbers and reorder keys.

use crate::model::Json;

impl Json {
    /// The value on one line, or `indented`. It ends with a mark after `limit` characters.
    pub(crate) fn reformat(&self, indented: bool, limit: usize) -> String {
        let (mut text, mut depth, mut in_string, mut escaped, mut last) =
            (String::new(), 0usize, false, false, ' ');
        let mut written = 0;
        for c in self.as_str().chars() {
            if !in_string && c.is_ascii_whitespace() {
                continue;
            } else if written >= limit {
                return text + "…";
            }
            if in_string {
                (in_string, escaped) = (escaped || c != '"', !escaped && c == '\\');
            } else {
                let (opened, closes) = (matches!(last, '[' | '{'), matches!(c, ']' | '}'));
                depth = depth + usize::from(opened) - usize::from(closes);
                if indented && (opened != closes || last == ',') {
                    text = text + "\n" + &"  ".repeat(depth);
                    written += 2 * depth;
                } else if matches!(last, ':' | ',') {
                    text.push(' ');
                }
                (in_string, last) = (c == '"', c);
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
