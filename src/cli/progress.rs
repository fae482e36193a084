//! Progress on stderr. It is drawn on a terminal only, and cleared when it is dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar for `total` things.
pub(super) fn bar(doing: &'static str, total: usize) -> ProgressBar {
    start(
        ProgressBar::new(total as u64).with_message(doing),
        "{msg} {wide_bar:.cyan/dim} {human_pos}/{human_len}, {eta} left",
    )
}

/// A count whose end is not known.
pub(super) fn counter(doing: &'static str) -> ProgressBar {
    start(
        ProgressBar::no_length().with_message(doing),
        "{spinner:.cyan} {msg} {human_pos} ({elapsed})",
    )
}

/// A message, of several lines perhaps, that changes while something goes on.
pub(super) fn live() -> ProgressBar {
    start(ProgressBar::no_length(), "{msg}\n{spinner:.cyan} {elapsed}")
}

fn start(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        // The ticking thread may not get its first turn before short work is over.
        bar.tick();
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}
