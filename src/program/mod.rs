//! What each of the programs needs of its machine: a runtime, an exit status, signals, and a
//! PostgreSQL of its own.

pub(crate) mod private_postgres;
pub(crate) mod processes;
mod signal;

use std::process::ExitCode;

use tokio::runtime::Builder;

pub(crate) use self::signal::ShutdownSignal;

use crate::text::escape::printable_lines;
use crate::{Error, Result};

/// Runs `program` to its end, prints its error if it has one, and gives the exit status.
pub(crate) fn run(mut runtime: Builder, program: impl Future<Output = Result<()>>) -> ExitCode {
    crate::memory::return_large_blocks();
    let result = runtime
        .enable_all()
        .build()
        .map_err(Error::io("cannot start"))
        .and_then(|runtime| {
            let result = runtime.block_on(program);
            // A stage that blocks its thread has been handed back, and must not keep the process.
            runtime.shutdown_background();
            result
        });
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {}", printable_lines(&error.to_string()));
    ExitCode::from(if matches!(error, Error::InvalidConfig(_)) {
        2
    } else {
        1
    })
}

pub(crate) fn host_name() -> String {
    nix::unistd::gethostname().map_or_else(
        |_| "unnamed".into(),
        |name| name.to_string_lossy().into_owned(),
    )
}
