//! The manual's examples.

use std::path::Path;

/// The code blocks of a page that are in `language`. A relative path starts at the checkout.
pub fn blocks(page: impl AsRef<Path>, language: &str) -> Vec<String> {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join(page);
    let text = std::fs::read_to_string(&page).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    let blocks: Vec<_> = fenced
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect();
    assert!(!blocks.is_empty(), "{page:?} has no example in {language}");
    blocks
}
