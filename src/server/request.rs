//! What the guard, the API and the console all need to know of a request.

use axum::http::HeaderMap;

/// Whether a path is the API's, which answers in JSON. All others are the console's.
pub(super) fn is_api_path(path: &str) -> bool {
    path.starts_with("/v1/")
}

/// A header's value, if it is there and is ASCII text.
pub(super) fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
