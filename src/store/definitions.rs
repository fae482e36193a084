//! Definitions, and the routes and owners of workflows.

use std::sync::Arc;

use sqlx::query;

use super::{Notice, Session, Store};
use crate::model::{Definition, DefinitionId, Json, Pair};
use crate::{Error, Result, text::did_you_mean};

impl Session {
    pub(super) async fn definition(&mut self, id: DefinitionId) -> Result<Arc<Definition>> {
        if let Some(known) = self.store.known_definition(id) {
            return Ok(known);
        }
        let (workflow, version, structure): (_, _, Json) = self
            .one(
                query("SELECT workflow, version, structure FROM definition WHERE id = $1").bind(id),
            )
            .await?;
        // Schemas nest deeper than payloads may, but never past what the parser itself allows.
        let definition = Arc::new(Definition::new(
            id,
            Pair { workflow, version },
            structure.decode()?,
        ));
        self.store
            .0
            .definitions
            .write()
            .insert(id, definition.clone());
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
        // Boxed, because every slot would otherwise carry the size of a connection being made.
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
        let find = query("SELECT id, version FROM definition WHERE $1::text IS NULL OR workflow = $1 ORDER BY id").bind(workflow);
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
        self.definition(self.find_definitions(Some(workflow), Some(version)).await?[0])
            .await
    }

    /// The error for a workflow that does not exist, with the nearest that does.
    pub async fn unknown_workflow(&self, workflow: &str) -> Error {
        let known: Vec<(String,)> = self
            .all(query("SELECT name FROM workflow"))
            .await
            .unwrap_or_default();
        let hint = did_you_mean(workflow, known.iter().map(|(name,)| name.as_str()));
        Error::UnknownWorkflow(
            format!("unknown workflow {workflow}: no worker has registered it{hint}").into(),
        )
    }

    /// Routes an unowned workflow to `version` until a new one is introduced, or with `None` lets its live hosts decide.
    pub async fn pin_route(&self, workflow: &str, version: Option<&str>) -> Result<()> {
        let target = self
            .find_definitions(Some(workflow), version)
            .await?
            .pop()
            .filter(|_| version.is_some());
        let mut tx = self.transaction().await?;
        if let (Some(owner),) = tx
            .one::<(Option<String>,)>(
                query("SELECT owner FROM workflow WHERE name = $1 FOR UPDATE").bind(workflow),
            )
            .await?
        {
            return Err(Error::Conflict(crate::Conflict::RoutedByPool {
                workflow: workflow.into(),
                pool: owner,
            }));
        }
        let pin = "UPDATE workflow SET route = coalesce($2, route), pinned = $2 IS NOT NULL WHERE name = $1";
        tx.execute(query(pin).bind(workflow).bind(target)).await?;
        if target.is_some() {
            tx.execute(query("SELECT require_open($1)").bind(target))
                .await?;
        }
        tx.reroute(&[workflow.to_owned()]).await?;
        tx.commit().await
    }

    /// Makes `pool` the owner of `workflow`, or leaves it with none. Returns the owner that it had.
    pub async fn set_owner(&self, workflow: &str, pool: Option<&str>) -> Result<Option<String>> {
        let take = query(
            "UPDATE workflow new SET owner = $2, closed = false, pinned = false, ramp_route = NULL, ramp_percent = 0
             FROM workflow old WHERE new.name = $1 AND old.name = $1 RETURNING old.owner",
        );
        let Some((previous,)) = self.optional(take.bind(workflow).bind(pool)).await? else {
            return Err(self.unknown_workflow(workflow).await);
        };
        self.notify(Notice::Fleet);
        Ok(previous)
    }
}
