//! A cache of one kind of child, which keeps a small summary of each object in place of the object.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use parking_lot::Mutex;

use crate::operator::crd::{CommonMetadata, POOL_LABEL, REVISION_LABEL};
use crate::operator::resources::{Owner, common_metadata};

#[derive(Clone, Debug)]
pub(crate) struct Child<V> {
    pub revision: String,
    pub uid: String,
    pub generation: i64,
    /// Its controller's uid. An orphan has none.
    pub owner_uid: Option<String>,
    pub common_metadata: CommonMetadata,
    pub summary: V,
    pool: String,
    /// It has not been seen since a new listing began.
    awaits_relisting: bool,
}

impl<V> Child<V> {
    /// Whether it is the pool's or an orphan, rather than left over from an earlier pool of the
    /// same name.
    pub fn belongs_to(&self, owner: &Owner) -> bool {
        self.owner_uid.as_ref().is_none_or(|uid| *uid == owner.uid)
    }
}

/// Children by namespace and name.
pub(crate) struct Index<V>(Mutex<BTreeMap<(String, String), Child<V>>>);

impl<V> Default for Index<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

fn key(metadata: &ObjectMeta) -> (String, String) {
    (
        metadata.namespace.clone().unwrap_or_default(),
        metadata.name.clone().unwrap_or_default(),
    )
}

impl<V: Clone> Index<V> {
    /// The children that carry a pool's label. The name of each starts with the pool's.
    pub fn of(&self, owner: &Owner) -> Vec<Child<V>> {
        // `.` is the character after `-`.
        let bound = |after: char| (owner.namespace.clone(), format!("{}{after}", owner.name));
        let children = self.0.lock();
        children
            .range(bound('-')..bound('.'))
            .map(|(_, child)| child)
            .filter(|child| child.pool == owner.name)
            .cloned()
            .collect()
    }

    /// Takes in an object from a watch, unless the answer to a later write of ours came first.
    pub fn watched(&self, metadata: &ObjectMeta, summary: V) {
        self.put(metadata, summary, 0);
    }

    /// Takes in the answer to a write, so that the next pass does not see the world from before it.
    pub fn written(&self, metadata: &ObjectMeta, summary: V) {
        self.put(metadata, summary, 1);
    }

    /// Replaces what is known of the same object only if its generation is at least `lead` ahead.
    fn put(&self, metadata: &ObjectMeta, summary: V, lead: i64) {
        let label = |name: &str| metadata.labels.as_ref()?.get(name).cloned();
        let (Some(pool), Some(revision)) = (label(POOL_LABEL), label(REVISION_LABEL)) else {
            self.remove(metadata);
            return;
        };
        let controller = metadata
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true));
        let child = Child {
            revision,
            uid: metadata.uid.clone().unwrap_or_default(),
            generation: metadata.generation.unwrap_or(0),
            owner_uid: controller.map(|owner| owner.uid.clone()),
            common_metadata: common_metadata::applied_to(metadata),
            summary,
            pool,
            awaits_relisting: false,
        };
        let mut children = self.0.lock();
        match children.get_mut(&key(metadata)) {
            Some(known) if known.uid == child.uid && child.generation < known.generation + lead => {
                known.awaits_relisting = false
            }
            _ => {
                children.insert(key(metadata), child);
            }
        }
    }

    pub fn remove(&self, metadata: &ObjectMeta) {
        self.0.lock().remove(&key(metadata));
    }

    /// Called when a watch of one namespace, or of all, starts over.
    pub fn begin_listing(&self, namespace: Option<&str>) {
        for ((of, _), child) in self.0.lock().iter_mut() {
            if namespace.is_none_or(|listed| listed == of) {
                child.awaits_relisting = true;
            }
        }
    }

    pub fn end_listing(&self, namespace: Option<&str>) {
        self.0.lock().retain(|(of, _), child| {
            !(child.awaits_relisting && namespace.is_none_or(|n| n == of))
        });
    }
}
