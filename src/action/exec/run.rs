//! One run of a command: feeds it, reads it, and stops what is left of it.

use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::process::ChildStdout;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::lines::{LastLines, Lines, log_line};
use super::report::{Artifact, Reports};
use super::stderr::Stderr;
use super::stdin::Stdin;
use crate::action::output::Spool;
use crate::action::supervisor::{Pipe, Pipes, Supervised};
use crate::{Context, Level, StageError, StageResult};

/// How long the pipes may stay open once the command has ended, held by what it has left running.
const LINGER: Duration = Duration::from_secs(2);
/// How long they may if that is a filter, which has yet to print the command's output.
const FILTER_LINGER: Duration = Duration::from_secs(60);
const FILTER_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How much of the stdout of a command that has failed goes into the log.
const LOGGED_STDOUT_BYTES: usize = 64 * 1024;
const STDOUT_PIECE_BYTES: usize = 32 * 1024;

/// What a command that ended by itself has left.
pub(super) struct Finished {
    pub status: ExitStatus,
    pub stdout: Spool,
    pub artifacts: Vec<Artifact>,
    last_of_stderr: LastLines,
}

impl Finished {
    /// The last lines of stderr or, if that has none, of stdout.
    pub fn last_words(&mut self) -> String {
        let mut lines = std::mem::take(&mut self.last_of_stderr);
        if lines.is_empty() {
            for line in end_of(&mut self.stdout) {
                lines.push(&line);
            }
        }
        lines.join()
    }
}

/// Runs the command until it ends or is `aborted`, which gives `None`. Either way, nothing of it
/// is running afterwards, and all that it printed has been read.
pub(super) async fn run(
    mut process: Supervised,
    pipes: Pipes,
    stdin: Stdin,
    reports: Reports,
    context: &Context,
    aborted: impl Future<Output = ()>,
) -> StageResult<Option<Finished>> {
    let pipes_closed = CancellationToken::new();
    // Cancelling `pipes_closed` cancels this too.
    let stdout_closed = pipes_closed.child_token();
    let reading_failed = CancellationToken::new();
    let stopped = CancellationToken::new();
    let mut stdout = Spool::new("its output");
    let mut stderr = Stderr::new(reports, context);

    let read = async {
        let stop_on_error = |read: StageResult<()>| read.inspect_err(|_| reading_failed.cancel());
        let (collected, relayed) = tokio::join!(
            async {
                let collected = stop_on_error(collect(pipes.stdout, &mut stdout, &stopped).await);
                stdout_closed.cancel();
                collected
            },
            async { stop_on_error(stderr.relay(pipes.stderr, &stopped).await) },
        );
        pipes_closed.cancel();
        collected.and(relayed)
    };
    let supervise = async {
        let _stopped = stopped.drop_guard_ref();
        let mut interrupted = pin!(reading_failed.run_until_cancelled(aborted));
        let status = tokio::select! {
            status = process.wait() => status,
            _ = &mut interrupted => {
                process.stop().await;
                return Ok(None);
            }
        };
        let finish = async {
            let status = status?;
            let ending = tokio::select! {
                () = linger(&mut process, &pipes_closed, context) => Some(status),
                _ = interrupted => None,
            };
            let is_output_cut = ending.is_some_and(|status| status.success())
                && !stdout_closed.is_cancelled()
                && process.has_filter().await;
            process.stop().await;
            if is_output_cut {
                return Err(unfinished_output());
            }
            Ok(ending)
        };
        context.outside_timeout(finish).await
    };
    let feed = stopped.run_until_cancelled(stdin.feed());
    let (_, read, status) = tokio::join!(feed, read, supervise);

    match read.and(status) {
        Ok(Some(status)) => Ok(Some(Finished {
            status,
            stdout,
            artifacts: stderr.reports.artifacts,
            last_of_stderr: stderr.last_lines,
        })),
        unfinished => {
            log_stdout(&mut stdout, context);
            unfinished.map(|_| None)
        }
    }
}

async fn collect(
    stdout: ChildStdout,
    spool: &mut Spool,
    stopped: &CancellationToken,
) -> StageResult<()> {
    let mut pipe = Pipe::new(stdout, STDOUT_PIECE_BYTES, stopped.clone());
    while let Some(bytes) = pipe.next().await? {
        spool.push(bytes)?;
    }
    Ok(())
}

/// Once the command has ended, waits for the output that is still on its way, as through `tee`.
async fn linger(process: &mut Supervised, pipes_closed: &CancellationToken, context: &Context) {
    let ended_at = Instant::now();
    let close_within = async |time| timeout(time, pipes_closed.cancelled()).await.is_ok();
    if close_within(LINGER).await {
        return;
    }
    // A filter such as `sort` prints nothing while another process keeps its input open.
    if process.stop_all_but_filters().await {
        context.log_at(
            Level::Warn,
            "the command has ended, so what it left running in the background is stopped",
        );
    }
    while !close_within(FILTER_CHECK_INTERVAL).await && process.has_filter().await {
        if ended_at.elapsed() > FILTER_LINGER {
            context.log_at(
                Level::Warn,
                "the command has ended, and a filter that is taking too long is stopped",
            );
            return;
        }
    }
}

fn unfinished_output() -> StageError {
    StageError::new(format_args!(
        "its output may be incomplete: {} seconds after the command ended, a process that reads \
         from a pipe still had its stdout open; make the command wait for that process, or \
         redirect that process's stdout",
        FILTER_LINGER.as_secs()
    ))
}

/// Puts what a failed command has printed into the log, since it will be no output.
pub(super) fn log_stdout(stdout: &mut Spool, context: &Context) {
    for line in end_of(stdout) {
        log_line(&line, context);
    }
}

fn end_of(stdout: &mut Spool) -> Vec<String> {
    let (tail, is_whole) = stdout.tail(LOGGED_STDOUT_BYTES).unwrap_or_default();
    let mut splitter = Lines::default();
    let mut lines = splitter.split(&tail);
    lines.extend(splitter.finish());
    if !is_whole && let Some(first) = lines.first_mut() {
        first.insert(0, '…');
    }
    lines
}
