//! Creating runs.

use std::sync::Arc;

use chrono::Datelike;
use serde::Serialize;
use sqlx::PgConnection;

use super::Client;
use crate::model::{Definition, Json, RunId, Timestamp, limits};
use crate::store::create::NewRuns;
use crate::{Error, Result};

/// A run to create, or many that differ only in their inputs.
#[derive(Clone, Debug)]
pub struct NewRun {
    workflow: String,
    /// An error waits here, so that the methods can be chained.
    inputs: Result<Vec<Json>, String>,
    config: Result<Option<Json>, String>,
    is_batch: bool,
    idempotency_key: Option<String>,
    version: Option<String>,
    priority: i16,
    start_at: Option<Timestamp>,
    traceparent: Option<String>,
}

impl NewRun {
    /// A run of `workflow` on `input`.
    pub fn new(workflow: impl Into<String>, input: impl Serialize) -> Self {
        let input = Json::encode(&input)
            .map(|input| vec![input])
            .map_err(|error| format!("the input: {error}"));
        Self {
            inputs: input,
            is_batch: false,
            ..Self::batch(workflow, [])
        }
    }

    /// A run for each of `inputs`, for [`Client::create_batch`].
    pub fn batch(workflow: impl Into<String>, inputs: impl IntoIterator<Item = Json>) -> Self {
        Self {
            workflow: workflow.into(),
            inputs: Ok(inputs.into_iter().collect()),
            config: Ok(None),
            is_batch: true,
            idempotency_key: None,
            version: None,
            priority: 5,
            start_at: None,
            traceparent: None,
        }
    }

    /// Makes a repeat of the call give the same run. In a batch, input `n` (from 1) has the key `<key>/<n>`.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self {
            idempotency_key: Some(key.into()),
            ..self
        }
    }

    /// The stages' config, as an object keyed by stage id.
    pub fn config(self, config: impl Serialize) -> Self {
        Self {
            config: Json::encode(&config)
                .map(Some)
                .map_err(|error| format!("the config: {error}")),
            ..self
        }
    }

    /// Pins it to this version instead of the routed one.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self {
            version: Some(version.into()),
            ..self
        }
    }

    /// Higher runs first. The default is 5.
    pub fn priority(self, priority: i16) -> Self {
        Self { priority, ..self }
    }

    /// Holds it back until then.
    pub fn start_at(self, time: Timestamp) -> Self {
        Self {
            start_at: Some(time),
            ..self
        }
    }

    /// The W3C trace context that its stages continue. One that is not well formed is ignored, as that standard asks.
    pub fn traceparent(self, traceparent: impl Into<String>) -> Self {
        let well_formed = |text: &String| {
            text.len() == 55
                && text
                    .bytes()
                    .all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
        };
        Self {
            traceparent: Some(traceparent.into()).filter(well_formed),
            ..self
        }
    }

    /// Applies one of the methods above, if there is a value for it.
    #[cfg(feature = "cli")]
    pub(crate) fn with<T>(self, value: Option<T>, method: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => method(self, value),
            None => self,
        }
    }

    fn items(&self) -> Result<Vec<(Json, Option<String>)>, String> {
        if self
            .idempotency_key
            .as_ref()
            .is_some_and(|key| key.is_empty() || key.len() > limits::KEY_BYTES)
        {
            return Err(format!(
                "an idempotency key is 1 to {} bytes long",
                limits::KEY_BYTES
            ));
        }
        if self
            .config
            .as_ref()?
            .as_ref()
            .is_some_and(|config| config.as_str().len() > limits::CONFIG_BYTES)
        {
            return Err(limits::too_large("the config", limits::CONFIG_BYTES));
        }
        if self
            .start_at
            .is_some_and(|at| !(1..=9999).contains(&at.0.year()))
        {
            return Err("a start time must be in the years 1 to 9999, in UTC".into());
        }
        let key = |n: usize| {
            self.idempotency_key.as_ref().map(|key| {
                if self.is_batch {
                    format!("{key}/{n}")
                } else {
                    key.clone()
                }
            })
        };
        Ok(self
            .inputs
            .as_ref()?
            .iter()
            .zip(1..)
            .map(|(input, n)| (input.clone(), key(n)))
            .collect())
    }

    fn check(&self, definition: &Definition) -> Result<(), String> {
        for (input, n) in self.inputs.iter().flatten().zip(1..) {
            definition.check_input(input).map_err(|misfit| {
                if self.is_batch {
                    format!("input {n}: {misfit}")
                } else {
                    misfit
                }
            })?;
        }
        self.config
            .iter()
            .flatten()
            .try_for_each(|config| definition.check_config(config))
    }
}

/// A run that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Created {
    /// Its id.
    pub run_id: RunId,
    /// The version that it is pinned to.
    pub version: String,
    /// False if its idempotency key already had a run, which this is.
    pub is_new: bool,
}

/// One statement takes at most this many runs, or about this many bytes.
const PAGE_RUNS: usize = 2000;
const PAGE_BYTES: usize = 8 << 20;

impl Client {
    /// Creates a run, after checking its input and config against its version's schemas.
    pub async fn create(&self, run: NewRun) -> Result<Created> {
        only(self.create_pages(&run, None, &mut |_| ()).await?)
    }

    /// Creates a run inside the caller's own transaction, so that it exists only if that commits.
    /// No notification is sent there: hosts find the run at their next poll.
    pub async fn create_in(&self, transaction: &mut PgConnection, run: NewRun) -> Result<Created> {
        only(
            self.create_pages(&run, Some(transaction), &mut |_| ())
                .await?,
        )
    }

    /// Creates a [batch](NewRun::batch) of runs, all or none. `progress` is told how many are written so far.
    pub async fn create_batch(
        &self,
        runs: NewRun,
        mut progress: impl FnMut(usize) + Send,
    ) -> Result<Vec<Created>> {
        self.create_pages(&runs, None, &mut progress).await
    }

    async fn create_pages(
        &self,
        run: &NewRun,
        mut caller: Option<&mut PgConnection>,
        progress: &mut (dyn FnMut(usize) + Send),
    ) -> Result<Vec<Created>> {
        let items = run.items().map_err(Error::invalid_input)?;
        let pages = paginate(&items);
        let mut own = if pages.len() > 1 && caller.is_none() {
            Some(self.store.transaction().await?)
        } else {
            None
        };
        // The route is known only to the statement, so the guess is the versions that it gave before.
        let guessed = self
            .shared
            .routed
            .lock()
            .get(&run.workflow)
            .cloned()
            .unwrap_or_default();
        let mut checked: Vec<_> = guessed
            .iter()
            .filter(|definition| run.check(definition).is_ok())
            .map(|definition| definition.id)
            .collect();
        let mut created = Vec::with_capacity(items.len());
        for items in pages {
            let rows = loop {
                let runs = NewRuns {
                    workflow: &run.workflow,
                    version: run.version.as_deref(),
                    items,
                    config: run.config.iter().flatten().next(),
                    priority: run.priority,
                    start_at: run.start_at,
                    traceparent: run.traceparent.as_deref(),
                    checked: Some(&checked),
                    gate_of_revision: None,
                };
                let rows = match (&mut caller, &mut own) {
                    (Some(connection), _) => self.store.create_runs_on(connection, &runs).await,
                    (_, Some(tx)) => tx.create_runs(&runs).await,
                    _ => self.store.create_runs(&runs).await,
                };
                let rows = match rows {
                    Err(Error::UnknownWorkflow(_)) => {
                        return Err(self.store.unknown_workflow(&run.workflow).await);
                    }
                    rows => rows?,
                };
                let Some(unchecked) = rows.iter().find(|row| row.run_id.is_none()) else {
                    break rows;
                };
                let definition = self.store.definition(unchecked.definition_id).await?;
                self.remember_route(definition.clone());
                run.check(&definition).map_err(Error::invalid_input)?;
                checked.push(definition.id);
            };
            for row in rows {
                let version = self
                    .store
                    .definition(row.definition_id)
                    .await?
                    .pair
                    .version
                    .clone();
                created.extend(row.run_id.map(|run_id| Created {
                    run_id,
                    version,
                    is_new: row.created,
                }));
            }
            progress(created.len());
        }
        if let Some(tx) = own {
            tx.commit().await?;
            self.store
                .notify(crate::store::Notice::Work(run.workflow.clone()));
        }
        Ok(created)
    }

    /// Keeps the last two, which is how many a ramp has.
    fn remember_route(&self, definition: Arc<Definition>) {
        let mut routed = self.shared.routed.lock();
        let recent = routed.entry(definition.pair.workflow.clone()).or_default();
        recent.retain(|known| known.id != definition.id);
        recent.insert(0, definition);
        recent.truncate(2);
    }
}

fn only(created: Vec<Created>) -> Result<Created> {
    let [created] = created
        .try_into()
        .map_err(|_| Error::invalid_input("a batch of runs needs `create_batch`"))?;
    Ok(created)
}

fn paginate(mut items: &[(Json, Option<String>)]) -> Vec<&[(Json, Option<String>)]> {
    let mut pages = vec![];
    while !items.is_empty() {
        let (mut size, mut bytes) = (0, 0);
        while size < items.len().min(PAGE_RUNS) && bytes < PAGE_BYTES {
            bytes += items[size].0.as_str().len();
            size += 1;
        }
        pages.extend(items.split_off(..size));
    }
    pages
}
