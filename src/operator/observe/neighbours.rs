//! Finds out whether the other pools of a namespace that own workflows still exist.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kube::api::PartialObjectMeta;

use crate::model::fleet::Snapshot;
use crate::operator::cluster::{Cluster, ReconcileError};
use crate::operator::crd::WorkflowHostPool;
use crate::operator::plan::PoolPresence;
use crate::operator::resources::Owner;

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(15);

/// The watch shows only the pools of this operator's class, so the API server is asked for the
/// rest.
#[derive(Default)]
pub(crate) struct Neighbours(BTreeMap<String, Lookup>);

struct Lookup {
    at: Instant,
    presence: PoolPresence,
}

impl Neighbours {
    pub fn presence_of(&self, pool: &str) -> PoolPresence {
        self.0
            .get(pool)
            .map_or(PoolPresence::Unknown, |lookup| lookup.presence)
    }

    /// Looks up the owners of the workflows that `pool` offers, but for those that are watched.
    pub async fn refresh(
        &mut self,
        cluster: &Cluster,
        pool: &Owner,
        snapshot: &Snapshot,
        is_watched: impl Fn(&str) -> bool,
    ) -> Result<(), ReconcileError> {
        // Only a fresh answer may take a workflow from its owner.
        self.0.retain(|_, lookup| {
            lookup.presence == PoolPresence::Exists && lookup.at.elapsed() < ASK_AGAIN_AFTER
        });
        let api = cluster.api::<PartialObjectMeta<WorkflowHostPool>>(&pool.namespace);
        let rows = snapshot.revisions_of(&pool.key());
        for id in rows
            .iter()
            .filter(|row| row.is_current)
            .flat_map(|row| &row.registration.offers)
        {
            if let Some(owner) = &snapshot.workflow_of(*id).owner
                && let Some((namespace, name)) = owner.split_once('/')
                && namespace == pool.namespace
                && is_object_name(name)
                && !is_watched(owner)
                && !self.0.contains_key(owner)
            {
                let presence = match cluster.read(api.get_opt(name)).await? {
                    Some(_) => PoolPresence::Exists,
                    None => PoolPresence::Deleted,
                };
                self.0.insert(
                    owner.clone(),
                    Lookup {
                        at: Instant::now(),
                        presence,
                    },
                );
            }
        }
        Ok(())
    }
}

/// An owner is any text that someone gave to `hostpool workflow take-over`.
fn is_object_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}
