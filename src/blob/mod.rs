//! Where large outputs, large step results and artifacts are kept.

mod postgres;

use std::sync::Arc;

use async_trait::async_trait;

use crate::model::{Json, Payload, job::ClaimKey};
use crate::store::Store;
use crate::{BlobError, BoxError, Error, Result};

/// A place for bytes. The default is the database itself.
///
/// Each key is written once. Every host and client that reads a workflow's payloads must be given
/// the same store.
///
/// Return a [`BlobFault`] to say whether an error is an outage or a refusal. After any other error
/// a stage keeps trying for 30 s, and then its attempt fails.
#[async_trait]
pub trait BlobStore: Send + Sync + 'static {
    /// A name that stays the same for as long as the store holds blobs, such as `s3:my-bucket`.
    fn name(&self) -> &str;
    /// Stores `data` under `key`, which is of the form `<run id>/<uuid>`.
    async fn put(&self, key: &str, data: &[u8]) -> Result<(), BoxError>;
    /// What is stored under `key`.
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, BoxError>;
    /// Deletes those of `keys` that exist.
    async fn delete(&self, keys: &[String]) -> Result<(), BoxError>;
}

/// What kind of error a [`BlobStore`] has met.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BlobFault {
    /// The store is down. A stage waits for it, at no cost in attempts.
    #[error(transparent)]
    Unavailable(BoxError),
    /// The store has said no, as with a 403. The stage's attempt fails at once, with this cause.
    #[error(transparent)]
    Refused(BoxError),
}

/// A [`BlobStore`] together with the database's index of it.
#[derive(Clone)]
pub(crate) struct Blobs {
    store: Store,
    /// Where new blobs go; and PostgreSQL, which may hold those from before another store was
    /// given.
    writing: Arc<dyn BlobStore>,
    postgres: Arc<dyn BlobStore>,
}

fn failed(error: BoxError) -> Error {
    // The store in PostgreSQL returns our own errors, which know whether they pass.
    let error = match error.downcast::<Error>() {
        Ok(ours) => return *ours,
        Err(error) => error,
    };
    match error.downcast::<BlobFault>().map(|fault| *fault) {
        Ok(BlobFault::Unavailable(cause)) => BlobError::Unavailable(cause),
        Ok(BlobFault::Refused(cause)) => BlobError::Refused(cause),
        Err(cause) => BlobError::Store(cause),
    }
    .into()
}

impl Blobs {
    pub fn new(store: Store, custom: Option<Arc<dyn BlobStore>>) -> Self {
        let postgres: Arc<dyn BlobStore> = Arc::new(postgres::PostgresBlobs(store.clone()));
        Self {
            store,
            writing: custom.unwrap_or_else(|| postgres.clone()),
            postgres,
        }
    }

    /// Stores `data` under a new key, so that no write can replace another's. `None` if `claim` no
    /// longer holds.
    pub async fn put(&self, claim: ClaimKey, data: &[u8]) -> Result<Option<String>> {
        let key = format!("{}/{}", claim.run_id, uuid::Uuid::now_v7());
        if !self
            .store
            .register_blob(claim, &key, self.writing.name(), data.len())
            .await?
        {
            return Ok(None);
        }
        self.writing.put(&key, data).await.map_err(failed)?;
        Ok(Some(key))
    }

    pub async fn get(&self, key: &str) -> Result<Vec<u8>> {
        let missing = || Error::Blob(BlobError::Missing { key: key.into() });
        let name = self.store.blob_entry(key).await?.ok_or_else(missing)?.store;
        let Some(holder) = [&self.writing, &self.postgres]
            .into_iter()
            .find(|store| store.name() == name)
        else {
            return Err(BlobError::InAnotherStore {
                key: key.into(),
                store: name,
            }
            .into());
        };
        holder.get(key).await.map_err(failed)?.ok_or_else(missing)
    }

    pub async fn resolve(&self, payload: &Payload) -> Result<Json> {
        match payload {
            Payload::Inline(value) => Ok(value.clone()),
            Payload::Blob(key) => match String::from_utf8(self.get(key).await?) {
                Ok(text) => Ok(Json::trusted(text)),
                Err(_) => Err(BlobError::Damaged { key: key.clone() }.into()),
            },
        }
    }

    pub async fn resolve_all(&self, payloads: &[Payload]) -> Result<Vec<Json>> {
        let mut values = Vec::with_capacity(payloads.len());
        for payload in payloads {
            values.push(self.resolve(payload).await?);
        }
        Ok(values)
    }

    /// Deletes the blobs of purged runs. Each stays in the index until its data is gone, so a crash
    /// leaks nothing.
    pub async fn sweep(&self) -> Result<()> {
        let mut stores = vec![&self.postgres];
        if !Arc::ptr_eq(&self.writing, &self.postgres) {
            stores.push(&self.writing);
        }
        for holder in stores {
            loop {
                let keys = self.store.orphaned_blobs(holder.name()).await?;
                if keys.is_empty() {
                    break;
                }
                holder.delete(&keys).await.map_err(failed)?;
                self.store.forget_blobs(&keys).await?;
            }
        }
        Ok(())
    }
}
