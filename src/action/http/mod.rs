//! The `http` stage: the input is the request's body, and the reply is the output.

mod reply;

use std::collections::BTreeMap;

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use serde::Deserialize;
use url::Url;

use super::variables::{Secrets, Template};
use crate::model::Json;
use crate::net::outbound;
use crate::{Context, StageError, StageResult};

const METHODS: [Method; 6] = [
    Method::GET,
    Method::HEAD,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
];

/// A request, as a workflow file gives it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Request {
    pub url: String,
    pub method: Option<String>,
    pub headers: Option<BTreeMap<String, String>>,
    /// Headers whose values are secret, each with the variable that holds it.
    pub headers_from_env: Option<BTreeMap<String, String>>,
}

pub(crate) struct Http {
    method: Method,
    url: Template,
    headers: Vec<(HeaderName, Template)>,
}

/// Lets a request send the input without copying it.
struct SharedInput(Json);

impl AsRef<[u8]> for SharedInput {
    fn as_ref(&self) -> &[u8] {
        self.0.as_str().as_bytes()
    }
}

impl Http {
    pub fn new(request: Request) -> Result<Self, String> {
        let method = request.method.as_deref().unwrap_or("POST");
        let method = METHODS
            .into_iter()
            .find(|known| known.as_str().eq_ignore_ascii_case(method))
            .ok_or("`method` must be GET, HEAD, POST, PUT, PATCH or DELETE")?;
        let name = |name: &str| {
            HeaderName::try_from(name).map_err(|_| format!("{name:?} is not a header's name"))
        };
        let mut headers = vec![];
        for (key, value) in request.headers.unwrap_or_default() {
            let key = name(&key)?;
            header_value(&key, &value)?;
            headers.push((key, Template::parse(&value)?));
        }
        for (key, variable) in request.headers_from_env.unwrap_or_default() {
            headers.push((name(&key)?, Template::variable(&variable)?));
        }
        let http = Self {
            method,
            url: Template::parse(&request.url)?,
            headers,
        };
        if http.url.names().next().is_none() {
            http.url()?;
        }
        Ok(http)
    }

    /// Whether this machine's variables make a request of it.
    #[cfg(feature = "cli")]
    pub fn check(&self) -> Result<(), String> {
        self.url()?;
        self.headers().map(drop)
    }

    fn url(&self) -> Result<Url, String> {
        match Url::parse(&self.url.fill()?) {
            Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(url),
            _ => {
                let mut message =
                    "the `url` of `http` must be an http:// or https:// URL".to_owned();
                for name in self.url.names() {
                    message += &format!("; check the variable {name}");
                }
                Err(message)
            }
        }
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            headers.insert(name, header_value(name, &value.fill()?)?);
        }
        Ok(headers)
    }

    pub async fn call(
        &self,
        input: &Json,
        context: &Context,
        is_poll: bool,
    ) -> StageResult<Option<Json>> {
        let url = self.url().map_err(StageError::new)?;
        let mut request = outbound::client_for(&url)?
            .request(self.method.clone(), url)
            .header("Hostpool-Run-Id", context.run_id().to_string())
            .header("Hostpool-Attempt", context.attempt());
        if !self.method.is_safe() {
            request = request
                .header(CONTENT_TYPE, "application/json")
                .body(Bytes::from_owner(SharedInput(input.clone())));
        }
        // A server that honours the key would answer every poll as it did the first.
        if !is_poll {
            request = request.header("Idempotency-Key", context.idempotency_key(""));
        }
        if let Some(context) = crate::telemetry::traceparent() {
            request = request.header("traceparent", context);
        }
        // These replace any of the same name above.
        let request = request.headers(self.headers().map_err(StageError::new)?);

        let secrets = self.secrets();
        let exchange = async {
            let response = request.send().await.map_err(reqwest::Error::without_url)?;
            match response.status() {
                StatusCode::ACCEPTED if is_poll => {
                    // A connection is used again only once its reply has been read.
                    reply::excerpt(response, &Secrets::default()).await;
                    Ok(None)
                }
                status if status.is_success() => {
                    reply::output(response, &secrets, context).await.map(Some)
                }
                _ => Err(refusal(response, &secrets).await),
            }
        };
        exchange.await.map_err(|mut error| {
            error.failure.message = secrets.redact(&error.failure.message, false);
            error
        })
    }

    fn secrets(&self) -> Secrets {
        let in_headers = self.headers.iter().flat_map(|(_, value)| value.names());
        Secrets::of_variables(self.url.names().chain(in_headers))
    }
}

fn header_value(name: &HeaderName, value: &str) -> Result<HeaderValue, String> {
    value
        .parse()
        .map_err(|_| format!("the value of the header {name} holds a control character"))
}

/// The failure that a reply other than 2xx stands for.
async fn refusal(response: Response, secrets: &Secrets) -> StageError {
    let status = response.status();
    let pause = outbound::retry_after(response.headers());
    let message = match reply::excerpt(response, secrets).await.trim_end() {
        "" => format!("HTTP {}", status.as_u16()),
        text => format!("HTTP {}: {text}", status.as_u16()),
    };
    // 409 is what a server says while it is still working on the same idempotency key.
    if status.is_server_error() || [408, 409, 425, 429].contains(&status.as_u16()) {
        StageError::new(message).retry_after(pause.unwrap_or_default())
    } else {
        StageError::permanent(message)
    }
}
