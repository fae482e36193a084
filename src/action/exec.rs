//! The `exec` stage: a command with JSON on stdin and stdout.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use super::output::{MOST_READ, read_output};
use super::spawn::spawn;
use crate::model::{Json, limits};
use crate::{Context, StageError, StageResult};

const EXIT_PERMANENT: i32 = 65;
const EXIT_NOT_READY: i32 = 75;
/// How long the pipes may stay open after the command has ended, held by a process that left its group.
const PIPE_GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Exec {
    command: Vec<String>,
    needs: Vec<String>,
    folder: PathBuf,
}

/// Ends a process group when it is dropped, which an abort does too.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

impl Exec {
    pub fn new(command: Vec<String>, needs: Vec<String>, folder: &Path) -> Self {
        Self {
            command,
            needs,
            folder: folder.into(),
        }
    }

    pub async fn call(
        &self,
        input: &Json,
        context: &Context,
        is_poll: bool,
    ) -> StageResult<Option<Json>> {
        // Unguessable, so that no text that the command merely passes on can be taken for a report.
        let marker = format!("::hostpool-{:032x}", rand::random::<u128>());
        let mut command = self.command(context, &marker)?;
        let outputs = self.write_outputs(context).await?;
        if let Some(folder) = &outputs {
            command.env("HOSTPOOL_OUTPUTS", folder.path());
        }
        let program = &self.command[0];
        let mut child = spawn(command).map_err(|error| self.cannot_run(&error))?;
        let group = child.id().map(|id| Group(Pid::from_raw(id as i32)));
        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (mut printed, mut said, mut status) = (vec![], Said::default(), None);

        let feed = async {
            // A command need not read its input.
            let _ = stdin
                .expect("piped")
                .write_all(&[input.as_str().as_bytes(), b"\n"].concat())
                .await;
            Ok(())
        };
        let collect = async {
            stdout
                .expect("piped")
                .take(MOST_READ as u64)
                .read_to_end(&mut printed)
                .await?;
            if printed.len() == MOST_READ {
                read_output(&printed, "its output").map(drop)
            } else {
                Ok(())
            }
        };
        let relay = said.relay(stderr.expect("piped"), &marker, context);
        let (exited, on_exit) = tokio::sync::oneshot::channel();
        let wait = async {
            status = Some(child.wait().await?);
            drop(group);
            let _ = exited.send(());
            Ok(())
        };
        let pipes = async {
            tokio::select! {
                closed = async { tokio::try_join!(feed, collect, relay) } => closed.map(drop),
                _ = async { (on_exit.await, tokio::time::sleep(PIPE_GRACE).await) } => Ok::<_, StageError>(()),
            }
        };
        tokio::try_join!(wait, pipes)?;
        let Said {
            last_line,
            artifacts,
        } = said;
        for (name, file) in artifacts {
            self.store_artifact(&name, &file, context).await?;
        }

        let status = status.expect("waited for");
        let how = match (status.code(), status.signal()) {
            (Some(0), _) => return read_output(&printed, "its output").map(Some),
            (Some(EXIT_NOT_READY), _) if is_poll => return Ok(None),
            (Some(code), _) => format!("{program} exited with status {code}"),
            (None, signal) => format!(
                "{program} was killed by signal {}",
                signal.unwrap_or_default()
            ),
        };
        let message = if last_line.is_empty() {
            how
        } else {
            format!("{how}: {last_line}")
        };
        Err(if status.code() == Some(EXIT_PERMANENT) {
            StageError::permanent(message)
        } else {
            StageError::new(message)
        })
    }

    fn command(&self, context: &Context, marker: &str) -> StageResult<Command> {
        let mut command = Command::new(&self.command[0]);
        command
            .args(&self.command[1..])
            .current_dir(&self.folder)
            .process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
            .env("HOSTPOOL_RUN_ID", context.run_id().to_string())
            .env("HOSTPOOL_STAGE_ID", context.stage_id())
            .env("HOSTPOOL_ATTEMPT", context.attempt().to_string())
            .env("HOSTPOOL_IDEMPOTENCY_KEY", context.idempotency_key(""))
            .env("HOSTPOOL_CONFIG", context.config::<Json>()?.as_str())
            .env("HOSTPOOL_REPORT", marker)
            .envs(crate::telemetry::traceparent().map(|context| ("TRACEPARENT", context)));
        Ok(command)
    }

    fn cannot_run(&self, error: &std::io::Error) -> StageError {
        let program = &self.command[0];
        let is_there =
            error.kind() == std::io::ErrorKind::NotFound && self.folder.join(program).is_file();
        let hint = match (is_there, program.contains('/')) {
            (false, _) => String::new(),
            (true, false) => format!("; for the file beside the workflow, write ./{program}"),
            (true, true) => {
                "; the file is there, so check its `#!` line, which must not end in CRLF".into()
            }
        };
        StageError::new(format_args!("cannot run {program}: {error}{hint}"))
    }

    /// A folder with a file for each earlier output that the stage needs.
    async fn write_outputs(&self, context: &Context) -> StageResult<Option<tempfile::TempDir>> {
        if self.needs.is_empty() {
            return Ok(None);
        }
        let folder = tempfile::tempdir()?;
        for stage_id in &self.needs {
            let output: Json = context.output(stage_id).await?;
            tokio::fs::write(
                folder.path().join(format!("{stage_id}.json")),
                output.as_str(),
            )
            .await?;
        }
        Ok(Some(folder))
    }

    async fn store_artifact(&self, name: &str, file: &str, context: &Context) -> StageResult<()> {
        let mut content = vec![];
        let unreadable =
            |error| StageError::new(format_args!("cannot read the artifact {file}: {error}"));
        let opened = tokio::fs::File::open(self.folder.join(file))
            .await
            .map_err(unreadable)?;
        opened
            .take(limits::PAYLOAD_BYTES as u64 + 1)
            .read_to_end(&mut content)
            .await
            .map_err(unreadable)?;
        context.artifact(name, content).await
    }
}

/// What a command has said on stderr.
#[derive(Default)]
struct Said {
    last_line: String,
    /// The name and file of each, to be stored once the command has ended.
    artifacts: Vec<(String, String)>,
}

impl Said {
    /// Turns stderr into the stage's log, and its marked lines into reports.
    async fn relay(
        &mut self,
        stderr: impl AsyncRead + Unpin,
        marker: &str,
        context: &Context,
    ) -> StageResult<()> {
        let (mut stderr, mut bytes) = (BufReader::new(stderr), vec![]);
        while (&mut stderr)
            .take(2 * limits::CONFIG_BYTES as u64)
            .read_until(b'\n', &mut bytes)
            .await?
            > 0
        {
            let line = String::from_utf8_lossy(&bytes);
            let (text, report) = split_report(&line, marker);
            if !text.trim().is_empty() {
                text.trim_end().clone_into(&mut self.last_line);
                context.log(text.trim_end());
            }
            report.map_or(Ok(()), |report| self.report(report.trim(), context))?;
            bytes.clear();
        }
        Ok(())
    }

    fn report(&mut self, report: &str, context: &Context) -> StageResult<()> {
        let wrong = || {
            let forms = "cost N, tokens N, progress FRACTION [TEXT], annotate KEY JSON and artifact NAME FILE";
            StageError::permanent(format_args!("the report {report:?} is none of {forms}"))
        };
        let mut words = report.splitn(3, ' ');
        match (words.next(), words.next(), words.next()) {
            (Some("cost"), Some(cost), None) => {
                context.add_cost(cost.parse().map_err(|_| wrong())?)
            }
            (Some("tokens"), Some(tokens), None) => {
                context.add_tokens(tokens.parse().map_err(|_| wrong())?)
            }
            (Some("progress"), Some(fraction), text) => context.progress(
                fraction.parse().map_err(|_| wrong())?,
                text.unwrap_or_default(),
            ),
            (Some("annotate"), _, Some(value)) if value.len() > limits::CONFIG_BYTES => {
                return Err(StageError::permanent(limits::too_large(
                    "an annotation",
                    limits::CONFIG_BYTES,
                )));
            }
            (Some("annotate"), Some(key), Some(value)) => {
                context.annotate(key, Json::parse(value).map_err(|_| wrong())?)?
            }
            (Some("artifact"), ..) if self.artifacts.len() == limits::ARTIFACTS => {
                return Err(StageError::permanent(format_args!(
                    "a command may report at most {} artifacts",
                    limits::ARTIFACTS
                )));
            }
            (Some("artifact"), Some(name), Some(file)) => {
                self.artifacts.push((name.into(), file.into()))
            }
            _ => return Err(wrong()),
        }
        Ok(())
    }
}

/// A line's text and its report, which may follow text that was left unfinished, as a progress bar's is.
/// A shell's trace (`set -x`) and a listing of the environment only mention the marker.
fn split_report<'a>(line: &'a str, marker: &str) -> (&'a str, Option<&'a str>) {
    match line.split_once(marker) {
        Some((text, report)) if report.starts_with(' ') && !text.starts_with('+') => {
            (text, Some(report))
        }
        _ => (line, None),
    }
}
