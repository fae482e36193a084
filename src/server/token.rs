//! The API token, and the console's sessions, which are signed with it.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::model::Timestamp;
use crate::{Error, Result};

const SHORTEST: usize = 16;
pub(super) const SESSION_COOKIE: &str = "hostpool_session";
pub(super) const SESSION_LENGTH: Duration = Duration::from_secs(12 * 3600);

/// The token, kept only as a key: every comparison is of a MAC, in constant time.
#[derive(Clone)]
pub(super) struct Token(Hmac<Sha256>);

impl Token {
    pub fn new(token: &str) -> Result<Self> {
        let token = crate::text::trim_setting(token);
        if token.len() < SHORTEST || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid_config(format!(
                "the API token must be at least {SHORTEST} ASCII characters with no space; \
                 `openssl rand -hex 32` makes one"
            )));
        }
        Ok(Self(
            Hmac::new_from_slice(token.as_bytes()).expect("HMAC takes a key of any length"),
        ))
    }

    pub fn matches(&self, offered: &str) -> bool {
        Self::new(offered).is_ok_and(|offered| self.has_signed("token", &offered.sign("token")))
    }

    /// A cookie's value. Any replica with this token accepts it, and another token ends it.
    pub fn new_session(&self, now: Timestamp) -> String {
        let end = (now + SESSION_LENGTH).micros().to_string();
        format!("{end}.{}", self.sign(&end))
    }

    pub fn has_session(&self, session: &str, now: Timestamp) -> bool {
        let is_ahead = |end: &str| end.parse().is_ok_and(|end: i64| end > now.micros());
        session
            .split_once('.')
            .is_some_and(|(end, signature)| is_ahead(end) && self.has_signed(end, signature))
    }

    fn sign(&self, text: &str) -> String {
        hex::encode(self.0.clone().chain_update(text).finalize().into_bytes())
    }

    fn has_signed(&self, text: &str, signature: &str) -> bool {
        hex::decode(signature).is_ok_and(|signature| {
            self.0
                .clone()
                .chain_update(text)
                .verify_slice(&signature)
                .is_ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_with_its_time_or_its_token() {
        let (token, now) = (Token::new("0123456789abcdef").unwrap(), Timestamp::now());
        let session = token.new_session(now);
        assert!(token.has_session(&session, now + SESSION_LENGTH / 2));
        assert!(!token.has_session(&session, now + SESSION_LENGTH));
        assert!(!token.has_session(&format!("1{session}"), now));
        assert!(
            !Token::new("0123456789abcdeg")
                .unwrap()
                .has_session(&session, now)
        );
    }
}
