//! Progress on stderr. It is drawn on a terminal only, and cleared when it is dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar for `total` things.
pub(super) fn bar(doing: &'static str, total: usize) -> ProgressBar {
    start(ProgressBar::new(total as u64), "{msg} {wide_bar:.cyan/dim} {human_pos}/{human_len}, {eta} left").with_message(doing)
}

/// A count whose end is not known.
pub(super) fn counter(doing: &'static str) -> ProgressBar {
    start(ProgressBar::no_length(), "{spinner:.cyan} {msg} {human_pos} ({elapsed})").with_message(doing)
}

/// A message, of several lines perhaps, that changes while something goes on.
pub(super) fn live() -> ProgressBar {
    start(ProgressBar::no_length(), "{msg}\n{spinner:.cyan} {elapsed}")
}

fn start(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}
