//! One run of a command: feeds it, reads it, and stops what is left of it.

use std::process::ExitStatus;
use std::time::Duration;

use bytes::Buf;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::lines::{LastLines, Lines, log_line};
use super::report::{Artifact, Reports};
use super::stderr::Stderr;
use crate::action::output::Spool;
use crate::action::supervisor::{Pipe, Pipes, Supervised};
use crate::model::Json;
use crate::{Context, Level, StageResult};

/// How long the pipes may stay open once the command has ended, held by what it has left running.
const LINGER: Duration = Duration::from_secs(2);
/// How long they may if that is a filter, which has yet to print the command's output.
const FILTER_LINGER: Duration = Duration::from_secs(60);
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
    input: Json,
    reports: Reports,
    context: &Context,
    aborted: impl Future<Output = ()>,
) -> StageResult<Option<Finished>> {
    let pipes_closed = CancellationToken::new();
    let reading_failed = CancellationToken::new();
    let stopped = CancellationToken::new();
    let mut stdout = Spool::new("its output");
    let mut stderr = Stderr::new(reports, context);

    let read = async {
        let stop_on_error = |read: StageResult<()>| read.inspect_err(|_| reading_failed.cancel());
        let (collected, relayed) = tokio::join!(
            async { stop_on_error(collect(pipes.stdout, &mut stdout, &stopped).await) },
            async { stop_on_error(stderr.relay(pipes.stderr, &stopped).await) },
        );
        pipes_closed.cancel();
        collected.and(relayed)
    };
    let supervise = async {
        let status = tokio::select! {
            status = wait(&mut process, &pipes_closed, context) => Some(status),
            () = reading_failed.cancelled() => None,
            () = aborted => None,
        };
        process.stop().await;
        stopped.cancel();
        status
    };
    let feed = stopped.run_until_cancelled(feed(pipes.stdin, input));
    let (_, read, status) = tokio::join!(feed, read, supervise);

    match (read, status) {
        (Ok(()), Some(status)) => Ok(Some(Finished {
            status: status?,
            stdout,
            artifacts: stderr.reports.artifacts,
            last_of_stderr: stderr.last_lines,
        })),
        (read, _) => {
            log_stdout(&mut stdout, context);
            read.map(|()| None)
        }
    }
}

async fn feed(mut stdin: ChildStdin, input: Json) {
    let mut line = Buf::chain(input.as_str().as_bytes(), &b"\n"[..]);
    // A command need not read its input.
    let _ = stdin.write_all_buf(&mut line).await;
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

/// Waits for the command, and then for the output that is still on its way, as through `tee`.
async fn wait(
    process: &mut Supervised,
    pipes_closed: &CancellationToken,
    context: &Context,
) -> std::io::Result<ExitStatus> {
    let status = process.wait().await?;
    let ended_at = Instant::now();
    while timeout(LINGER, pipes_closed.cancelled()).await.is_err() {
        if ended_at.elapsed() < FILTER_LINGER && process.has_unfinished_filter().await {
            continue;
        }
        if process.is_running().await {
            context.log_at(
                Level::Warn,
                "the command has ended, so what it left running in the background is stopped",
            );
        }
        break;
    }
    Ok(status)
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
