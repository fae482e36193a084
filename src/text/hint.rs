//! Help with a mistyped name.

/// A hint that names the candidate nearest to a mistyped `name`, to append to a message.
pub(crate) fn did_you_mean<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> String {
    let scored = candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(name, candidate), candidate));
    match scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
    {
        Some((_, nearest)) => format!("; did you mean {nearest}?"),
        None => String::new(),
    }
}
