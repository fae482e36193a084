//! Turns a command's stderr into the stage's log, and its marked lines into reports.

use std::time::Duration;

use tokio::process::ChildStderr;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::lines::{LastLines, Lines, log_line};
use super::report::Reports;
use crate::action::supervisor::Pipe;
use crate::{Context, StageResult};

/// Small, so that a flood of short lines does not keep its thread for long.
const PIECE_BYTES: usize = 2048;
/// While more than this waits to be stored, the command is not read, and so has to wait as well.
const BACKLOG_BYTES: usize = 64 * 1024;
/// After an abort nothing is stored until the command is gone, so it cannot be made to wait.
/// Lines past this are dropped.
const ABORTED_BACKLOG_BYTES: usize = 4 * BACKLOG_BYTES;

/// How often the state of a progress bar is logged.
const REDRAW_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Stderr<'a> {
    pub reports: Reports,
    pub last_lines: LastLines,
    context: &'a Context,
}

impl<'a> Stderr<'a> {
    pub fn new(reports: Reports, context: &'a Context) -> Self {
        Self {
            reports,
            last_lines: LastLines::default(),
            context,
        }
    }

    pub async fn relay(
        &mut self,
        stderr: ChildStderr,
        stopped: &CancellationToken,
    ) -> StageResult<()> {
        let mut pipe = Pipe::new(stderr, PIECE_BYTES, stopped.clone());
        let mut lines = Lines::default();
        let mut next_redraw = Instant::now() + REDRAW_INTERVAL;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(next_redraw), if lines.is_redrawn() => {
                    next_redraw = Instant::now() + REDRAW_INTERVAL;
                    self.take(lines.latest_state())?;
                }
                bytes = pipe.next() => match bytes? {
                    Some(bytes) => self.take(lines.split(bytes))?,
                    None => return self.take(lines.finish()),
                },
            }
            let written = self.context.wait_until_written(BACKLOG_BYTES);
            stopped.run_until_cancelled(written).await;
            tokio::task::yield_now().await;
        }
    }

    fn take(&mut self, lines: impl IntoIterator<Item = String>) -> StageResult<()> {
        let is_log_full =
            self.context.is_aborted() && self.context.unwritten_bytes() > ABORTED_BACKLOG_BYTES;
        for line in lines {
            let (text, report) = self.reports.split(&line);
            if !text.is_empty() && !is_log_full {
                self.last_lines.push(text);
                log_line(text, self.context);
            }
            if let Some(report) = report {
                self.reports.apply(report, self.context)?;
            }
        }
        Ok(())
    }
}
