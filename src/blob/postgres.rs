//! The default blob store: a column of the index itself.

use async_trait::async_trait;

use super::BlobStore;
use crate::{BoxError, store::Store};

pub(super) struct PostgresBlobs(pub Store);

#[async_trait]
impl BlobStore for PostgresBlobs {
    fn name(&self) -> &str {
        "postgres"
    }

    async fn put(&self, key: &str, data: &[u8]) -> Result<(), BoxError> {
        Ok(self.0.write_blob(key, data).await?)
    }

    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, BoxError> {
        Ok(self.0.read_blob(key).await?)
    }

    async fn delete(&self, keys: &[String]) -> Result<(), BoxError> {
        Ok(self.0.forget_blobs(keys).await?)
    }
}
