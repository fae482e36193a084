//! Definitions, and the routes and owners of workflows.

use std::sync::Arc;

use super::{Notice, Session, Store};
use crate::model::{Definition, DefinitionId, Json, Pair, Queue};
use crate::{Conflict, Error, Result, text::did_you_mean};

impl Session {
    /// Refuses a version that nothing could run, and keeps it from being retired until the commit.
    pub(super) async fn require_open(&mut self, id: DefinitionId) -> Result<()> {
        self.execute(sql!("SELECT require_open($id)").bind("id", id))
            .await
    }

    pub async fn definition(&mut self, id: DefinitionId) -> Result<Arc<Definition>> {
        if let Some(known) = self.store.known_definition(id) {
            return Ok(known);
        }
        let read =
            sql!("SELECT workflow, version, queue, structure FROM definition WHERE id = $id");
        let (workflow, version, queue, structure): (_, _, Queue, Json) =
            self.one(read.bind("id", id)).await?;
        // Schemas nest deeper than payloads may, but never past what the parser itself allows.
        let structure = structure.decode()?;
        let definition = Arc::new(Definition::new(
            id,
            queue,
            Pair { workflow, version },
            structure,
        ));
        let mut known = self.store.0.definitions.write();
        known.insert(id, definition.clone());
        Ok(definition)
    }
}

impl Store {
    pub(super) fn known_definition(&self, id: DefinitionId) -> Option<Arc<Definition>> {
        self.0.definitions.read().get(&id).cloned()
    }

    pub async fn definition(&self, id: DefinitionId) -> Result<Arc<Definition>> {
        if let Some(known) = self.known_definition(id) {
            return Ok(known);
        }
        // Boxed, because every slot would otherwise carry the size of a statement.
        Box::pin(async {
            let mut session = self.session().await?;
            let definition = session.definition(id).await?;
            session.commit().await.map(|()| definition)
        })
        .await
    }

    /// The definitions of `workflow`, or of every workflow, narrowed to `version` if one is given.
    /// A name that matches nothing is an error.
    pub async fn find_definitions(
        &self,
        workflow: Option<&str>,
        version: Option<&str>,
    ) -> Result<Vec<DefinitionId>> {
        let find = sql!(
            "SELECT id, version FROM definition
             WHERE $workflow IS NULL OR workflow = $workflow ORDER BY id"
        )
        .bind("workflow", workflow);
        let all: Vec<(DefinitionId, String)> = self.all(find).await?;
        let found: Vec<_> = all
            .iter()
            .filter(|(_, label)| version.is_none_or(|version| version == label))
            .map(|(id, _)| *id)
            .collect();
        match (workflow, version) {
            (Some(workflow), _) if all.is_empty() => Err(self.unknown_workflow(workflow).await),
            (Some(workflow), Some(version)) if found.is_empty() => {
                let known: Vec<_> = all
                    .iter()
                    .rev()
                    .take(10)
                    .map(|(_, label)| label.as_str())
                    .collect();
                Err(Error::UnknownVersion(
                    format!(
                        "workflow {workflow} has no version {version}; its latest are {}",
                        known.join(", ")
                    )
                    .into(),
                ))
            }
            _ => Ok(found),
        }
    }

    pub async fn find_definition(&self, workflow: &str, version: &str) -> Result<Arc<Definition>> {
        let found = self.find_definitions(Some(workflow), Some(version)).await?;
        self.definition(found[0]).await
    }

    /// The error for a workflow that does not exist, with the nearest that does.
    pub async fn unknown_workflow(&self, workflow: &str) -> Error {
        let known: Vec<(String,)> = self
            .all(sql!("SELECT name FROM workflow"))
            .await
            .unwrap_or_default();
        let hint = did_you_mean(workflow, known.iter().map(|(name,)| name.as_str()));
        Error::UnknownWorkflow(
            format!("unknown workflow {workflow}: no worker has registered it{hint}").into(),
        )
    }

    /// Routes an unowned workflow to `version` until a new one is introduced, or with `None` lets its live hosts decide.
    pub async fn pin_route(&self, workflow: &str, version: Option<&str>) -> Result<()> {
        let mut found = self.find_definitions(Some(workflow), version).await?;
        let target = if version.is_some() { found.pop() } else { None };
        let mut tx = self.transaction().await?;
        let lock = sql!("SELECT owner FROM workflow WHERE name = $workflow FOR UPDATE");
        if let (Some(pool),) = tx.one(lock.bind("workflow", workflow)).await? {
            let workflow = workflow.into();
            return Err(Conflict::RoutedByPool { workflow, pool }.into());
        }
        let pin = sql!(
            "UPDATE workflow SET route = coalesce($target, route), pinned = $target IS NOT NULL
             WHERE name = $workflow"
        );
        tx.execute(pin.bind("workflow", workflow).bind("target", target))
            .await?;
        if let Some(target) = target {
            tx.require_open(target).await?;
        }
        tx.reroute(&[workflow.to_owned()]).await?;
        tx.commit().await
    }

    /// Makes `pool` the owner of `workflow`, or leaves it with none. Returns the owner that it had.
    pub async fn set_owner(&self, workflow: &str, pool: Option<&str>) -> Result<Option<String>> {
        let take = sql_file!("workflow_set_owner")
            .bind("workflow", workflow)
            .bind("pool", pool);
        let Some((previous,)) = self.optional(take).await? else {
            return Err(self.unknown_workflow(workflow).await);
        };
        self.notify(Notice::Fleet);
        Ok(previous)
    }
}
