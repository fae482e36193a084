//! A command that is written as one string.

const USE_A_SHELL: &str = "no shell runs the command, so quote it, or write [sh, -c, SCRIPT]";

/// The words of `line`, as a shell would split them. What only a shell could carry out is refused,
/// since it would otherwise reach the program as an argument.
pub(crate) fn split_command_line(line: &str) -> Result<Vec<String>, String> {
    let line = as_plain_line(line.trim())?;
    let words = shlex::split(&line).ok_or("`exec` has a quote that is never closed")?;
    if let Some((name, _)) = words.first().and_then(|word| word.split_once('='))
        && !name.contains('/')
    {
        return Err(format!(
            "`exec` starts by setting {name}; put that in `env`"
        ));
    }
    Ok(words)
}

/// `text` with its continued lines joined, unless it has something that a shell would act on.
fn as_plain_line(text: &str) -> Result<String, String> {
    let mut line = String::new();
    let mut quote = None;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None | Some('"'), '\\') => {
                match characters.next() {
                    Some('\n') | None => {}
                    Some(escaped) => line.extend(['\\', escaped]),
                }
                continue;
            }
            (None, '\'' | '"') => quote = Some(character),
            (None, '\n') => return Err(format!("`exec` has several lines; {USE_A_SHELL}")),
            (None, '|' | '&' | ';' | '<' | '>' | '(' | ')' | '$' | '`' | '*') => {
                return Err(format!("`exec` has a {character}; {USE_A_SHELL}"));
            }
            _ => {}
        }
        line.push(character);
    }
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_split_as_a_shell_would() {
        let cases: [(&str, &[&str]); 4] = [
            ("python3  x.py --n=1\n", &["python3", "x.py", "--n=1"]),
            (
                r#"a 'b | c' "d \" $e" f\ \; ''"#,
                &["a", "b | c", "d \" $e", "f ;", ""],
            ),
            ("a \\\n  b", &["a", "b"]),
            (r"./a=b '\' c", &["./a=b", "\\", "c"]),
        ];
        for (line, words) in cases {
            assert_eq!(split_command_line(line).unwrap(), words);
        }
    }

    #[test]
    fn what_needs_a_shell_is_refused() {
        for (line, cause) in [
            ("a | b", "has a |"),
            ("a 'x' >out", "has a >"),
            ("a $HOME", "has a $"),
            ("rm *.tmp", "has a *"),
            ("a\nb", "several lines"),
            ("A=1 b", "put that in `env`"),
            ("a 'b", "never closed"),
        ] {
            assert!(
                split_command_line(line).unwrap_err().contains(cause),
                "{line}"
            );
        }
    }
}
