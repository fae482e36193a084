//! The one run that a command is about.

use crate::Result;
use crate::cli::Invocation;
use crate::model::RunId;

#[derive(clap::Args)]
pub(in crate::cli) struct RunChoice {
    /// The run's id, or its idempotency key.
    #[arg(required_unless_present = "key")]
    pub id: Option<String>,
    /// The run's idempotency key, in place of ID.
    #[arg(long)]
    pub key: Option<String>,
    /// The workflow whose key it is, if several have it.
    #[arg(long)]
    pub workflow: Option<String>,
}

impl RunChoice {
    pub async fn find(&self, invocation: &Invocation) -> Result<RunId> {
        let client = invocation.client()?;
        let workflow = self.workflow.as_deref();
        match (&self.id, &self.key) {
            (Some(name), None) => client.find_run(name, workflow).await,
            (None, Some(key)) => client.find_by_key(key, workflow).await,
            _ => Err(crate::Error::invalid_config(
                "name the run by its ID or by --key, and not by both",
            )),
        }
    }
}
