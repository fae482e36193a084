//! Calls to other servers, for `http` stages and the webhook sink.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response, redirect::Policy};

use crate::error::with_sources;

/// The shared client for `url`. Plain HTTP has its own, so that it works in an image without root certificates.
pub(crate) fn client_for(url: &url::Url) -> Result<&'static Client, String> {
    static PLAIN: LazyLock<Result<Client, String>> =
        LazyLock::new(|| build(Client::builder().tls_certs_only([])));
    static SECURE: LazyLock<Result<Client, String>> = LazyLock::new(|| build(Client::builder()));
    if url.scheme() == "https" {
        &SECURE
    } else {
        &PLAIN
    }
    .as_ref()
    .map_err(String::clone)
}

/// A redirect is not followed: it would turn the POST into a GET, and a failure into a success.
fn build(builder: ClientBuilder) -> Result<Client, String> {
    let builder = builder
        .redirect(Policy::none())
        .connect_timeout(Duration::from_secs(10));
    builder
        .user_agent(concat!("hostpool/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(|error| with_sources(&error))
}

/// The first `limit` bytes of a reply.
pub(crate) async fn read_up_to(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = vec![];
    while body.len() < limit {
        let Some(chunk) = response
            .chunk()
            .await
            .map_err(reqwest::Error::without_url)?
        else {
            break;
        };
        body.extend_from_slice(&chunk[..chunk.len().min(limit - body.len())]);
    }
    Ok(body)
}
