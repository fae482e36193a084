//! Takes a URL apart into libpq's parameters.
//!
//! Such a URL is no web URL: it may have several hosts or none, and `+` is not a space. A message
//! from here quotes no value, because a mistyped URL can have a part of its password anywhere.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;

use crate::text::trim_setting;

/// The parameters that hostpool acts on, each with the variable that stands in for it.
const KNOWN: [(&str, Option<&str>); 28] = [
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("application_name", Some("PGAPPNAME")),
    // The driver reads `PGOPTIONS`.
    ("options", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("service", None),
    ("sslmode", Some("PGSSLMODE")),
    ("ssl", None),
    ("requiressl", Some("PGREQUIRESSL")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslpassword", None),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("sslaccept", None),
];

/// A parameter with one of these in its name is taken to ask for security, whoever's it is.
const SECURITY_WORDS: [&str; 10] = [
    "ssl", "tls", "auth", "cert", "gss", "krb", "binding", "crypt", "secur", "verif",
];
/// libpq's parameters that have such a word, and yet ask for no protection.
const HARMLESS: [&str; 6] = [
    "sslcompression",
    "sslsni",
    "ssl_max_protocol_version",
    "krbsrvname",
    "gsslib",
    "gssdelegation",
];

const ENCODE: &str = "if its password has any of @ / ? # & %, \
                      percent-encode them as %40 %2F %3F %23 %26 %25";

/// What is wrong with a URL, as the rest of a sentence that starts with "the database URL".
pub(super) type Problem = String;

#[derive(Default)]
pub(super) struct Parameters {
    of_url: HashMap<&'static str, String>,
    of_environment: HashMap<&'static str, String>,
}

impl Parameters {
    pub fn parse(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, Problem> {
        let (_, rest) = trim_setting(url)
            .split_once("://")
            .filter(|(scheme, _)| ["postgres", "postgresql"].contains(&&*scheme.to_lowercase()))
            .ok_or("must start with postgres://")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        if database.contains('@') {
            return Err(format!("has an @ after its host: {ENCODE}"));
        }

        let mut parameters = Self::default();
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        for (name, value) in [("user", user), ("password", password), ("dbname", database)] {
            if !value.is_empty() {
                parameters.of_url.insert(name, decode(value)?);
            }
        }
        parameters.add_hosts(hosts)?;
        parameters.add_query(query)?;
        for (name, variable_name) in KNOWN {
            if let Some(value) = variable_name.and_then(&variable) {
                parameters.of_environment.insert(name, value);
            }
        }
        Ok(parameters)
    }

    /// An empty value counts as none, and in the URL it also hides the variable.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.of_url.get(name).or(self.of_environment.get(name))?;
        (!value.is_empty()).then_some(value)
    }

    pub fn is_in_url(&self, name: &str) -> bool {
        self.of_url.contains_key(name)
    }

    /// Says what is wrong with a parameter, and names its variable if it came from there.
    pub fn problem(&self, name: &str, what: &str) -> Problem {
        let variable = KNOWN.iter().find(|(known, _)| *known == name);
        match variable.and_then(|(_, variable)| *variable) {
            Some(variable) if !self.is_in_url(name) => {
                format!("takes {name} from {variable}, which {what}")
            }
            _ => format!("has the parameter {name}, which {what}"),
        }
    }

    /// The meaning of a parameter that has a fixed set of values.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Problem> {
        let Some(value) = self.get(name) else {
            return Ok(None);
        };
        for (choice, meaning) in choices {
            if choice.eq_ignore_ascii_case(value) {
                return Ok(Some(*meaning));
            }
        }
        let names: Vec<_> = choices.iter().map(|(choice, _)| *choice).collect();
        Err(self.problem(name, &format!("must be one of {}", names.join(", "))))
    }

    /// Turns `a:1,[::1],b:2` into the lists `host` and `port`.
    fn add_hosts(&mut self, text: &str) -> Result<(), Problem> {
        let mut hosts = vec![];
        let mut ports = vec![];
        for item in text.split(',') {
            let (host, port) = match item.rsplit_once(':') {
                Some(parts) if !item.ends_with(']') => parts,
                _ => (item, ""),
            };
            hosts.push(decode(host.trim_matches(['[', ']']))?);
            ports.push(port);
        }
        if ports.iter().any(|port| parse_port(port).is_none()) {
            return Err(format!("has a port that is not a number: {ENCODE}"));
        }
        for (name, list) in [("host", hosts.join(",")), ("port", ports.join(","))] {
            if !list.is_empty() {
                self.of_url.insert(name, list);
            }
        }
        Ok(())
    }

    fn add_query(&mut self, query: &str) -> Result<(), Problem> {
        let mut ignored = vec![];
        let mut follows_password = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair
                .split_once('=')
                .ok_or_else(|| format!("has a parameter without a value: {ENCODE}"))?;
            let name = decode(name)?;
            if let Some(name) = known_name(&name) {
                follows_password |= name.ends_with("password");
                self.of_url.insert(name, decode(value)?);
            } else if pair.contains('@') {
                return Err(format!("has an @ after its host: {ENCODE}"));
            } else if follows_password {
                // It may be the rest of a password with an `&`.
                ignored.push((asks_for_security(&name), "after the password".to_owned()));
            } else {
                ignored.push((asks_for_security(&name), name));
            }
        }
        if let Some((_, name)) = ignored.iter().find(|(is_security, _)| *is_security) {
            return Err(format!(
                "has a parameter ({name}) that seems to ask for security, and that hostpool does \
                 not know: ask with sslmode and sslrootcert instead"
            ));
        }
        for (_, name) in ignored {
            tracing::warn!("the database URL's parameter {name} has no effect");
        }
        Ok(())
    }
}

/// An empty port is PostgreSQL's usual one.
pub(super) fn parse_port(text: &str) -> Option<u16> {
    if text.is_empty() {
        return Some(5432);
    }
    text.parse().ok()
}

fn known_name(name: &str) -> Option<&'static str> {
    // sqlx's and JDBC's names for libpq's parameters.
    let name = match name {
        "ssl-mode" => "sslmode",
        "ssl-cert" => "sslcert",
        "ssl-key" => "sslkey",
        "ssl-root-cert" | "ssl-ca" => "sslrootcert",
        "channelBinding" => "channel_binding",
        name => name,
    };
    let mut names = KNOWN.iter().map(|(known, _)| *known);
    names.find(|known| *known == name)
}

fn asks_for_security(name: &str) -> bool {
    let name = name.to_lowercase();
    SECURITY_WORDS.iter().any(|word| name.contains(word)) && !HARMLESS.contains(&&*name)
}

fn decode(text: &str) -> Result<String, Problem> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(format!("has a wrong percent-encoding: {ENCODE}")),
    }
}
