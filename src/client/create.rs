//! Creating runs.

use std::sync::Arc;

use serde::Serialize;
use sqlx::PgConnection;

use super::new_run::RunsRequest;
use super::{Client, ManyInputs, NewRun};
use crate::model::{Definition, DefinitionId, Json, RunId};
use crate::store::{Session, create::NewRuns};
use crate::{Error, Result};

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

/// The inputs of one statement, each with its idempotency key.
type Page<'a> = &'a [(Json, Option<String>)];

/// What came of writing a request's runs.
enum Written {
    All(Vec<Created>),
    /// The inputs must be checked against this definition first.
    Nothing {
        unchecked: DefinitionId,
    },
}

/// The transaction that runs are written in.
enum Within<'a> {
    /// One that is committed at once.
    Own,
    /// One of the client's, which is left here, open.
    Kept(&'a mut Option<Session>),
    Callers(&'a mut PgConnection),
}

/// One statement takes at most this many runs, or about this many bytes.
const PAGE_RUNS: usize = 2000;
const PAGE_BYTES: usize = 8 << 20;
/// Checking more bytes than this would hold up the other tasks of a thread.
const QUICK_CHECK_BYTES: usize = 256 << 10;

impl Client {
    /// Creates a run, after checking its input and config against its version's schemas.
    pub async fn create(&self, run: NewRun) -> Result<Created> {
        self.create_one(run, Within::Own).await
    }

    /// Creates a run inside the caller's own transaction, so that it exists only if that commits.
    /// No notification is sent there: hosts find the run at their next poll.
    pub async fn create_in(&self, transaction: &mut PgConnection, run: NewRun) -> Result<Created> {
        self.create_one(run, Within::Callers(transaction)).await
    }

    /// Creates a [batch](NewRun::batch) of runs, all or none. `progress` is told how many are
    /// written so far. If the route changes meanwhile, the count starts again.
    pub async fn create_batch(
        &self,
        runs: NewRun<ManyInputs>,
        mut progress: impl FnMut(usize) + Send,
    ) -> Result<Vec<Created>> {
        self.create_pages(runs.request, Within::Own, &mut progress)
            .await
    }

    /// Creates a run in a transaction that is yet to be committed.
    pub(super) async fn begin_with_run(&self, run: NewRun) -> Result<(Session, Created)> {
        let mut tx = None;
        let created = self.create_one(run, Within::Kept(&mut tx)).await?;
        Ok((tx.expect("it was kept"), created))
    }

    async fn create_one(&self, run: NewRun, within: Within<'_>) -> Result<Created> {
        let mut created = self.create_pages(run.request, within, &mut |_| ()).await?;
        Ok(created.pop().expect("each input gives a run"))
    }

    async fn create_pages(
        &self,
        run: RunsRequest,
        mut within: Within<'_>,
        progress: &mut (dyn FnMut(usize) + Send),
    ) -> Result<Vec<Created>> {
        run.check_limits()?;
        let run = Arc::new(run);
        let items = run.keyed_inputs();
        let pages = paginate(&items);
        // A check can take longer than a transaction may be idle, so none is open during one.
        let mut checked = self.check_likely_versions(&run).await;
        loop {
            let written = self.write_pages(&run, &pages, &checked, &mut within, progress);
            match written.await {
                Ok(Written::All(created)) => return Ok(created),
                Ok(Written::Nothing { unchecked }) => {
                    let definition = self.store.definition(unchecked).await?;
                    self.remember_route(definition.clone());
                    check_fit(&run, &definition).await?;
                    checked.push(definition.id);
                }
                Err(Error::UnknownWorkflow(_)) => {
                    return Err(self.store.unknown_workflow(&run.workflow).await);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Writes all pages or none. While it holds one of the client's connections it must not wait
    /// for another, since other batches may hold all the rest.
    async fn write_pages(
        &self,
        run: &RunsRequest,
        pages: &[Page<'_>],
        checked: &[DefinitionId],
        within: &mut Within<'_>,
        progress: &mut (dyn FnMut(usize) + Send),
    ) -> Result<Written> {
        let mut own = match within {
            Within::Own if pages.len() <= 1 => None,
            Within::Own | Within::Kept(_) => Some(self.store.transaction().await?),
            Within::Callers(_) => None,
        };
        let mut created = Vec::with_capacity(run.inputs.len());
        for items in pages {
            let runs = NewRuns {
                workflow: &run.workflow,
                version: run.version.as_deref(),
                items,
                config: run.config.as_ref(),
                labels: Some(&run.labels).filter(|labels| !labels.is_empty()),
                priority: run.priority,
                start_at: run.start_at,
                traceparent: run.traceparent.as_deref(),
                checked: Some(checked),
                gate_of_revision: None,
            };
            let rows = match (&mut *within, &mut own) {
                (Within::Callers(connection), _) => {
                    self.store.create_runs_on(connection, &runs).await?
                }
                (_, Some(tx)) => tx.create_runs(&runs).await?,
                _ => self.store.create_runs(&runs).await?,
            };
            for row in rows {
                let Some(run_id) = row.run_id else {
                    // Dropping a transaction undoes it, but costs its connection.
                    if let Some(tx) = own
                        && created.is_empty()
                    {
                        tx.commit().await?;
                    }
                    return Ok(Written::Nothing {
                        unchecked: row.definition_id,
                    });
                };
                let definition = match &mut own {
                    Some(tx) => tx.definition(row.definition_id).await?,
                    None => self.store.definition(row.definition_id).await?,
                };
                created.push(Created {
                    run_id,
                    version: definition.pair.version.clone(),
                    is_new: row.created,
                });
            }
            progress(created.len());
        }
        if let Within::Kept(kept) = within {
            **kept = own;
        } else if let Some(tx) = own {
            tx.commit().await?;
            self.store
                .notify(crate::store::Notice::Work(run.workflow.clone()));
        }
        Ok(Written::All(created))
    }

    /// The route is known only to the statement, so this tries the versions that it gave before,
    /// and returns those that `run` fits.
    async fn check_likely_versions(&self, run: &Arc<RunsRequest>) -> Vec<DefinitionId> {
        let likely = self.shared.routed.lock().get(&run.workflow).cloned();
        let mut fitting = vec![];
        for definition in likely.unwrap_or_default() {
            if check_fit(run, &definition).await.is_ok() {
                fitting.push(definition.id);
            }
        }
        fitting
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

async fn check_fit(run: &Arc<RunsRequest>, definition: &Arc<Definition>) -> Result<()> {
    let bytes: usize = run.inputs.iter().map(|input| input.as_str().len()).sum();
    if bytes <= QUICK_CHECK_BYTES {
        return run.check_fit(definition);
    }
    let run = run.clone();
    let definition = definition.clone();
    let checked = tokio::task::spawn_blocking(move || run.check_fit(&definition)).await;
    checked.expect("a check does not panic")
}

fn paginate(mut items: &[(Json, Option<String>)]) -> Vec<Page<'_>> {
    let mut pages = vec![];
    while !items.is_empty() {
        let mut size = 0;
        let mut bytes = 0;
        while size < items.len().min(PAGE_RUNS) && bytes < PAGE_BYTES {
            bytes += items[size].0.as_str().len();
            size += 1;
        }
        let (page, rest) = items.split_at(size);
        pages.push(page);
        items = rest;
    }
    pages
}
