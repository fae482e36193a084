//! A search in a URL's query.

use axum::extract::Query;
use axum::http::Uri;

use super::problem::Problem;
use crate::client::{Label, SearchTerms};

/// Takes the parameters that `is_wanted` picks, by their name and value, out of `uri`, and returns
/// a URI with only those. One struct cannot read them all: a flattened one takes unknown names.
pub(super) fn take_parameters(uri: &mut Uri, is_wanted: impl Fn(&str, &str) -> bool) -> Uri {
    let parameters = uri.query().unwrap_or_default().split('&');
    let (taken, left): (Vec<_>, Vec<_>) = parameters.partition(|parameter| {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        is_wanted(name, value)
    });
    let with = |parameters: Vec<&str>| {
        let text = format!("{}?{}", uri.path(), parameters.join("&"));
        text.parse::<Uri>().expect("its parts are those of a URI")
    };
    let (taken, left) = (with(taken), with(left));
    *uri = left;
    taken
}

/// Reads a query that has nothing but the terms of a search.
pub(super) fn read_terms(mut uri: Uri) -> Result<SearchTerms, Problem> {
    let labels = take_parameters(&mut uri, |name, _| name == "label");
    let Query(labels): Query<Vec<(String, Label)>> = Query::try_from_uri(&labels)?;
    Ok(SearchTerms {
        label: labels.into_iter().map(|(_, label)| label).collect(),
        ..Query::try_from_uri(&uri)?.0
    })
}
