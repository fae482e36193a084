//! The worker's variables in a stage's settings, as in `${SCORER_URL}/score`.

use crate::text::trim_setting;

/// The variables that may hold the host's credentials.
pub(super) const CREDENTIAL_VARIABLES: [&str; 7] = [
    "DATABASE_URL",
    "PGPASSWORD",
    "HOSTPOOL_DATABASE_DIRECT_URL",
    "HOSTPOOL_DATABASE_PASSWORD_FILE",
    "HOSTPOOL_EVENT_SINK",
    "HOSTPOOL_EVENT_SINK_SECRET",
    "HOSTPOOL_API_TOKEN",
];

/// A shorter piece of a value gives nothing away, and hiding it would garble messages.
const SHORTEST_SECRET: usize = 4;

/// Text in which `${NAME}` and `${NAME:-default}` stand for variables, and `$${` for `${`.
pub(super) struct Template(Vec<Part>);

enum Part {
    Text(String),
    Variable {
        name: String,
        default: Option<String>,
    },
}

impl Part {
    fn variable(name: &str, default: Option<&str>) -> Result<Self, String> {
        if CREDENTIAL_VARIABLES.contains(&name) {
            return Err(format!(
                "{name} is the host's own credential, and a stage cannot use it"
            ));
        }
        Ok(Self::Variable {
            name: name.into(),
            default: default.map(String::from),
        })
    }
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        let malformed =
            || "write a variable as ${NAME} or ${NAME:-default}, and a plain ${ as $${".to_owned();
        let mut parts = vec![];
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            if before.ends_with('$') {
                parts.push(Part::Text(format!("{before}{{")));
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('}').ok_or_else(malformed)?;
            let (name, default) = match inside.split_once(":-") {
                Some((name, default)) => (name, Some(default)),
                None => (inside, None),
            };
            let is_name =
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !is_name || inside.contains("${") {
                return Err(malformed());
            }
            parts.push(Part::Text(before.into()));
            parts.push(Part::variable(name, default)?);
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        Ok(Self(parts))
    }

    /// The whole value of one variable.
    pub fn variable(name: &str) -> Result<Self, String> {
        Ok(Self(vec![Part::variable(name, None)?]))
    }

    /// The names of its variables.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Variable { name, .. } => Some(name.as_str()),
        })
    }

    /// The text, with the values that the variables have now.
    pub fn fill(&self) -> Result<String, String> {
        let mut filled = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => filled += text,
                Part::Variable { name, default } => match (value_of(name), default) {
                    (Some(value), Some(default)) if value.is_empty() => filled += default,
                    (Some(value), _) => filled += &value,
                    (None, Some(default)) => filled += default,
                    (None, None) => return Err(format!("the variable {name} is not set")),
                },
            }
        }
        Ok(filled)
    }
}

fn value_of(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(trim_setting(&value).to_owned())
}

/// The values of variables, which no error may show.
#[derive(Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub fn of_variables<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self::new(names.filter_map(value_of))
    }

    /// A server may quote just the path of a URL, or encode it, so each word is hidden by itself.
    fn new(values: impl Iterator<Item = String>) -> Self {
        let mut secrets = vec![];
        for value in values {
            for word in value.split(|c: char| !c.is_ascii_alphanumeric()) {
                secrets.push(word.to_owned());
                // This is how a host's name is sent.
                secrets.push(word.to_ascii_lowercase());
            }
            secrets.push(value);
        }
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        Self(secrets)
    }

    /// `text` with `***` for each secret. If it `is_cut`, it may end in the middle of one.
    pub fn redact(&self, text: &str, is_cut: bool) -> String {
        let mut redacted = String::new();
        let mut hidden_until = 0;
        for (at, character) in text.char_indices() {
            let rest = &text[at..];
            let starts_here = |secret: &&String| {
                rest.starts_with(*secret) || (is_cut && secret.starts_with(rest))
            };
            let longest = self.0.iter().filter(starts_here).map(String::len).max();
            if at >= hidden_until {
                match longest {
                    Some(_) => redacted += "***",
                    None => redacted.push(character),
                }
            }
            hidden_until = hidden_until.max(at + longest.unwrap_or(0));
        }
        redacted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_shows_wherever_the_text_is_cut() {
        for secret in ["hunter2", "ab-cd-éf", "abab-abab.x"] {
            let secrets = Secrets::new([secret.to_owned()].into_iter());
            for (at, character) in secret.char_indices() {
                let text = format!("<{secret}> <{}{character}", &secret[..at]);
                assert_eq!(secrets.redact(&text, true), "<***> <***");
            }
            assert_eq!(secrets.redact("a rash idea", false), "a rash idea");
        }
    }

    #[test]
    fn variables_are_filled_in_and_other_dollars_stay() {
        // Cargo gives its tests the variable CARGO_PKG_NAME.
        for (text, filled) in [
            ("a/${CARGO_PKG_NAME}/b", Ok("a/hostpool/b")),
            ("${CARGO_PKG_NAME:-x}${UNSET_:-y:-z}", Ok("hostpooly:-z")),
            ("/$batch?$top=1&a=$${b}$", Ok("/$batch?$top=1&a=${b}$")),
            ("${UNSET_}", Err("UNSET_ is not set")),
            ("${DATABASE_URL:-x}", Err("own credential")),
            ("${", Err("write a variable as")),
            ("${}", Err("write a variable as")),
            ("${input.id}", Err("write a variable as")),
            ("${A:-${B}}", Err("write a variable as")),
        ] {
            let result = Template::parse(text).and_then(|template| template.fill());
            match filled {
                Ok(filled) => assert_eq!(result.unwrap(), filled),
                Err(cause) => assert!(result.unwrap_err().contains(cause), "{text}"),
            }
        }
    }
}
