//! Calls to other servers, for `http` stages and the webhook sink.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, ClientBuilder, Response, redirect::Policy};

use crate::error::with_sources;

/// The shared client for `url`. Plain HTTP has its own, so that it works in an image without root
/// certificates.
pub(crate) fn client_for(url: &url::Url) -> Result<&'static Client, String> {
    static PLAIN: LazyLock<Result<Client, String>> =
        LazyLock::new(|| build(Client::builder().tls_certs_only([])));
    static SECURE: LazyLock<Result<Client, String>> = LazyLock::new(|| build(Client::builder()));
    let client = match url.scheme() {
        "https" => &SECURE,
        _ => &PLAIN,
    };
    client.as_ref().map_err(String::clone)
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

/// The pause that a reply's `Retry-After` asks for, in seconds or as a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |text| httpdate::parse_http_date(text).ok();
    let asked = header(RETRY_AFTER)?;
    if let Some(until) = date(asked) {
        // The date is by the server's clock, which need not agree with ours.
        let now = header(DATE).and_then(date).unwrap_or_else(SystemTime::now);
        return Some(until.duration_since(now).unwrap_or_default());
    }
    // Some servers send fractions, although the standard has none.
    let seconds = asked.parse::<f64>().ok().filter(|it| it.is_finite())?;
    Duration::try_from_secs_f64(seconds.min(f64::from(u32::MAX))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_by_the_servers_clock() {
        for (value, millis) in [
            ("15", Some(15_000)),
            ("0.5", Some(500)),
            ("99999999999999999999999", Some(u128::from(u32::MAX) * 1000)),
            ("Sun, 06 Nov 1994 08:50:07 GMT", Some(30_000)),
            ("Sunday, 06-Nov-94 08:50:07 GMT", Some(30_000)),
            ("Sun Nov  6 08:50:07 1994", Some(30_000)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
            ("-1", None),
            ("NaN", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([
                (DATE, "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap()),
                (RETRY_AFTER, value.parse().unwrap()),
            ]);
            let pause = retry_after(&headers);
            assert_eq!(pause.map(|pause| pause.as_millis()), millis, "{value}");
        }
    }
}
