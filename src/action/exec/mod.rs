//! The `exec` stage: a command with JSON on stdin and stdout.

#[cfg(feature = "cli")]
mod check;
mod command_line;
mod lines;
mod program;
mod report;
mod run;
mod stderr;
mod stdin;

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;

use tokio::process::Command;
use tokio::sync::oneshot;

pub(crate) use self::command_line::split_command_line;
pub(crate) use self::program::Program;
use self::report::{Artifact, Reports};
use self::run::Finished;
use self::stdin::Stdin;
use super::output::{invalid, parse};
use super::supervisor::{Folder, Supervised};
use super::variables::Secrets;
use crate::model::{Json, limits};
use crate::{Context, StageError, StageResult};

const EXIT_PERMANENT: i32 = 65;
const EXIT_NOT_READY: i32 = 75;

pub(crate) struct Exec {
    pub program: Arc<Program>,
    pub needs: Vec<Need>,
}

/// What a command gets as a file.
pub(crate) enum Need {
    /// That of the earlier stage with this id.
    Output(String),
    RunInput,
}

impl Need {
    /// The name of the run's input, in `needs` and as a file.
    pub const INPUT: &str = "input";
}

impl Exec {
    pub async fn call(
        &self,
        input: &Json,
        context: &Context,
        is_poll: bool,
    ) -> StageResult<Option<Json>> {
        let reports = Reports::new();
        let mut command = self.command(context, reports.marker())?;
        let folder = self.write_outputs(context).await?;
        if let Some(folder) = &folder {
            command.env("HOSTPOOL_OUTPUTS", folder.path());
        }
        let (mut finished, _folder) = self.run(command, input, reports, folder, context).await?;
        let outcome = self.outcome(&mut finished, context, is_poll).await;
        if outcome.is_err() {
            run::log_stdout(&mut finished.stdout, context);
        }
        outcome
    }

    /// The host drops a stage's future to abort it, but stopping a command takes time. So the
    /// command runs in a task that the host waits for, and its folder lasts as long as that.
    async fn run(
        &self,
        command: Command,
        input: &Json,
        reports: Reports,
        folder: Option<Folder>,
        context: &Context,
    ) -> StageResult<(Finished, Option<Folder>)> {
        let (mut sender, receiver) = oneshot::channel();
        let (stdin, reader) = Stdin::open(input.clone())
            .map_err(|error| StageError::new(self.program.cannot_run(&error)))?;
        let (program, its_context) = (self.program.clone(), context.clone());
        context.spawn_cleanup(async move {
            let context = its_context;
            let finished = match Supervised::start(command, reader).await {
                Ok((process, pipes)) => {
                    let aborted = async {
                        tokio::select! {
                            () = sender.closed() => {}
                            () = context.aborted() => {}
                        }
                    };
                    run::run(process, pipes, stdin, reports, &context, aborted).await
                }
                Err(error) => Err(StageError::new(program.cannot_run(&error))),
            };
            if let Some(finished) = finished.transpose() {
                let _ = sender.send(finished.map(|finished| (finished, folder)));
            }
        });
        receiver
            .await
            .unwrap_or_else(|_| Err(StageError::new("the command was aborted")))
    }

    fn command(&self, context: &Context, marker: &str) -> StageResult<Command> {
        let mut command = self.program.command().map_err(StageError::new)?;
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

    async fn outcome(
        &self,
        finished: &mut Finished,
        context: &Context,
        is_poll: bool,
    ) -> StageResult<Option<Json>> {
        let stored = self.store_artifacts(&finished.artifacts, context).await;
        let name = self.program.name();
        let ending =
            match finished.status.code() {
                Some(0) => {
                    stored?;
                    let text = finished.stdout.load(context).await?;
                    return parse(&text, &Secrets::default()).map(Some).map_err(|cause| {
                    invalid(format_args!(
                        "its output: {cause}; print one JSON value on stdout, and log to stderr"
                    ))
                });
                }
                Some(EXIT_NOT_READY) if is_poll => return stored.map(|()| None),
                Some(code) => format!("{name} exited with status {code}"),
                None => {
                    let signal = finished.status.signal().unwrap_or_default();
                    format!("{name} was killed by signal {signal}")
                }
            };
        // The command's own failure is the cause, and must not be hidden by its missing files.
        if let Err(error) = stored {
            context.log_at(crate::Level::Warn, error.to_string());
        }
        let message = match finished.last_words() {
            words if words.is_empty() => ending,
            words => format!("{ending}: {words}"),
        };
        Err(match finished.status.code() {
            Some(EXIT_PERMANENT) => StageError::permanent(message),
            _ => StageError::new(message),
        })
    }

    /// A folder with a file for each of the stage's needs.
    async fn write_outputs(&self, context: &Context) -> StageResult<Option<Folder>> {
        if self.needs.is_empty() {
            return Ok(None);
        }
        let unwritable =
            |error| StageError::new(format_args!("cannot write the outputs it needs: {error}"));
        let folder = Folder::new().map_err(unwritable)?;
        for need in &self.needs {
            let (name, value) = match need {
                Need::Output(id) => (id.as_str(), context.output_if_any(id).await?),
                Need::RunInput => (Need::INPUT, Some(context.run_input_json().await?)),
            };
            // In `finally`, a stage may not have got as far as an output.
            let Some(value) = value else { continue };
            let file = folder.path().join(format!("{name}.json"));
            tokio::task::spawn_blocking(move || std::fs::write(file, value.as_str()))
                .await?
                .map_err(unwritable)?;
        }
        Ok(Some(folder))
    }

    async fn store_artifacts(&self, artifacts: &[Artifact], context: &Context) -> StageResult<()> {
        for Artifact { name, file } in artifacts {
            let unreadable =
                |error| StageError::new(format_args!("cannot read the artifact {file}: {error}"));
            let path = self.program.working_folder().join(file);
            let opened = tokio::fs::File::open(path).await.map_err(unreadable)?;
            let size = opened.metadata().await.map_err(unreadable)?.len();
            let most = limits::PAYLOAD_BYTES as u64 + 1;
            context.make_room_for_output(size.min(most) as usize).await;
            let mut source = opened.into_std().await.take(most);
            let mut content = Vec::with_capacity(size.min(most) as usize);
            let read = move || source.read_to_end(&mut content).map(|_| content);
            let content = tokio::task::spawn_blocking(read)
                .await?
                .map_err(unreadable)?;
            context.artifact(name, content).await?;
        }
        Ok(())
    }
}
