//! What is registered, and who serves it.

use super::Store;
use crate::Result;
use crate::model::{HostInfo, VersionInfo, WorkflowInfo};

impl Store {
    pub async fn workflows(&self) -> Result<Vec<WorkflowInfo>> {
        self.all(sql_file!("workflow_list")).await
    }

    pub async fn versions(&self, definitions: &[i32]) -> Result<Vec<VersionInfo>> {
        self.all(sql_file!("definition_list").bind("definitions", definitions))
            .await
    }

    /// The structure registered under a version's label, if there is one.
    #[cfg(feature = "cli")]
    pub async fn registered_structure(
        &self,
        workflow: &str,
        version: &str,
    ) -> Result<Option<crate::model::Structure>> {
        let read = sql!(
            "SELECT structure FROM definition WHERE workflow = $workflow AND version = $version"
        )
        .bind("workflow", workflow)
        .bind("version", version);
        self.optional::<(crate::Json,)>(read)
            .await?
            .map(|(structure,)| structure.decode())
            .transpose()
    }

    pub async fn hosts(&self, with_gone: bool) -> Result<Vec<HostInfo>> {
        self.all(sql_file!("host_list").bind("with_gone", with_gone))
            .await
    }
}
