//! What a stage can call outside its host: a command, or an HTTP server.

mod exec;
mod http;
mod output;
mod supervisor;
mod variables;

pub(crate) use self::exec::{Exec, Need, Program, split_command_line};
pub(crate) use self::http::{Http, Request};
use crate::{Context, Json, StageResult};

/// Something outside the host that a stage calls.
pub(crate) enum Callee {
    Exec(Exec),
    Http(Http),
}

/// Why a call would fail, found without making it.
#[cfg(feature = "cli")]
pub(crate) enum Obstacle {
    /// It is in the workflow or the files beside it, so every worker would meet it.
    Everywhere(String),
    /// It is in this machine's programs or variables, and a worker may have others.
    OnThisMachine(String),
}

impl Callee {
    /// `None` is "not ready yet", which only a poll may answer.
    pub async fn call(
        &self,
        input: &Json,
        context: &Context,
        is_poll: bool,
    ) -> StageResult<Option<Json>> {
        match self {
            Self::Exec(exec) => exec.call(input, context, is_poll).await,
            Self::Http(http) => http.call(input, context, is_poll).await,
        }
    }

    #[cfg(feature = "cli")]
    pub fn check(&self) -> Result<(), Obstacle> {
        match self {
            Self::Exec(exec) => exec.program.check(),
            Self::Http(http) => http.check().map_err(Obstacle::OnThisMachine),
        }
    }
}
