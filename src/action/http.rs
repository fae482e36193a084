//! The `http` stage: the input is POSTed, and the reply is the output.

use std::collections::BTreeMap;

use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use super::output::{MOST_READ, read_output};
use super::spawn::CREDENTIAL_VARIABLES;
use crate::model::Json;
use crate::{Context, StageError, StageResult, net::outbound};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Request {
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Headers whose values are secret, each with the variable that holds it.
    #[serde(default)]
    pub headers_from_env: BTreeMap<String, String>,
}

impl Request {
    pub fn checked_url(&self) -> Result<url::Url, String> {
        let url = url::Url::parse(&self.url)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        url.ok_or_else(|| "the `url` of `http` must be an http:// or https:// URL".into())
    }
}

pub(crate) struct Http {
    url: url::Url,
    headers: HeaderMap,
    headers_from_env: Vec<(HeaderName, String)>,
}

impl Http {
    pub fn new(request: Request) -> Result<Self, String> {
        let url = request.checked_url()?;
        let name = |name: &str| {
            HeaderName::try_from(name).map_err(|_| format!("{name:?} is not a header's name"))
        };
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (key, value) in &request.headers {
            headers.insert(
                name(key)?,
                value.parse().map_err(|_| {
                    format!("the value of the header {key} holds a control character")
                })?,
            );
        }
        let mut headers_from_env = vec![];
        for (key, variable) in request.headers_from_env {
            if CREDENTIAL_VARIABLES.contains(&variable.as_str()) {
                return Err(format!(
                    "{variable} is the host's own credential, and cannot be sent in a header"
                ));
            }
            headers_from_env.push((name(&key)?, variable));
        }
        Ok(Self {
            url,
            headers,
            headers_from_env,
        })
    }

    pub async fn call(
        &self,
        input: &Json,
        context: &Context,
        is_poll: bool,
    ) -> StageResult<Option<Json>> {
        let mut request = outbound::client_for(&self.url)?
            .post(self.url.clone())
            .headers(self.headers.clone())
            .header("Hostpool-Run-Id", context.run_id().to_string())
            .header("Hostpool-Attempt", context.attempt())
            .body(input.as_str().to_owned());
        // A server that honours the key would answer every poll as it did the first.
        if !is_poll {
            request = request.header("Idempotency-Key", context.idempotency_key(""));
        }
        if let Some(context) = crate::telemetry::traceparent() {
            request = request.header("traceparent", context);
        }
        for (name, variable) in &self.headers_from_env {
            let value = std::env::var(variable)
                .map_err(|_| StageError::new(format_args!("the variable {variable} is not set")))?;
            request = request.header(name, crate::text::trim_setting(&value));
        }
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        let limit = if status.is_success() { MOST_READ } else { 1024 };
        let body = outbound::read_up_to(response, limit).await?;
        match status {
            StatusCode::ACCEPTED if is_poll => Ok(None),
            _ if status.is_success() => read_output(&body, "the reply").map(Some),
            _ => {
                let message = format!(
                    "HTTP {}: {}",
                    status.as_u16(),
                    String::from_utf8_lossy(&body)
                );
                let message = message.trim_end_matches([':', ' ', '\n', '\r']);
                // 409 is what a server says while it is still working on the same idempotency key.
                let may_pass =
                    status.is_server_error() || [408, 409, 425, 429].contains(&status.as_u16());
                Err(if may_pass {
                    StageError::new(message)
                } else {
                    StageError::permanent(message)
                })
            }
        }
    }
}
