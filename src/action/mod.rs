//! What a stage can call outside its host: a command, or an HTTP server.

mod exec;
mod http;
mod output;
mod spawn;

use std::{path::Path, sync::Arc};

pub(crate) use self::http::Request;
use crate::{Context, Json, StageResult};

pub(crate) enum Call {
    Exec(Vec<String>),
    Http(Request),
}

/// Something outside the host that a stage calls.
pub(crate) enum Target {
    Exec(exec::Exec),
    Http(http::Http),
}

impl Target {
    pub fn new(call: Call, needs: Vec<String>, folder: &Path) -> Result<Arc<Self>, String> {
        Ok(Arc::new(match call {
            Call::Exec(command) => Self::Exec(exec::Exec::new(command, needs, folder)),
            Call::Http(request) => Self::Http(http::Http::new(request)?),
        }))
    }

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
}
