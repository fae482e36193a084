//! What the guard, the API and the console all need to know of a request.

use axum::http::HeaderMap;

/// It tells nothing and needs nothing, so that the kubelet can ask.
pub(super) const HEALTH_PATH: &str = "/healthz";

/// Whether a path needs no token, because signing in needs it.
pub(super) fn is_public(path: &str) -> bool {
    path == "/sign-in" || path.starts_with("/assets/")
}

/// Whether a path is the API's, which answers in JSON. All others are the console's.
pub(super) fn is_api_path(path: &str) -> bool {
    path.starts_with("/v1/")
}

/// A header's value, if it is there and is ASCII text.
pub(super) fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
