//! The index of all blobs, and the data of those that PostgreSQL itself holds.

use super::Store;
use crate::Result;
use crate::model::job::ClaimKey;

/// A blob's row in the index.
#[derive(sqlx::FromRow)]
pub(crate) struct BlobEntry {
    /// The name of the store that holds it.
    pub store: String,
    /// Not known of one that 0.1 put in another store than PostgreSQL.
    pub bytes: Option<i32>,
}

impl Store {
    /// Notes a blob that is about to be stored, if `claim` still holds. Says whether it does.
    pub async fn register_blob(
        &self,
        claim: ClaimKey,
        key: &str,
        store: &str,
        bytes: usize,
    ) -> Result<bool> {
        let register = sql!(
            "INSERT INTO blob (key, run_id, store, size)
             SELECT $key, run_id, $store, $size FROM job WHERE run_id = $run AND branch = $branch AND token = $token
             RETURNING true"
        )
        .bind("key", key)
        .bind("store", store)
        .bind("size", bytes as i32)
        .bind("run", claim.run_id)
        .bind("branch", claim.branch)
        .bind("token", claim.token);
        Ok(self.optional::<()>(register).await?.is_some())
    }

    pub async fn blob_entry(&self, key: &str) -> Result<Option<BlobEntry>> {
        let read = sql!(
            "SELECT store, coalesce(size, octet_length(data)) AS bytes FROM blob WHERE key = $key"
        );
        self.optional(read.bind("key", key)).await
    }

    pub async fn write_blob(&self, key: &str, data: &[u8]) -> Result<()> {
        let write = sql!("UPDATE blob SET data = $data WHERE key = $key");
        self.execute(write.bind("key", key).bind("data", data))
            .await
    }

    pub async fn read_blob(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let read = sql!("SELECT data FROM blob WHERE key = $key").bind("key", key);
        Ok(self.optional(read).await?.and_then(|(data,)| data))
    }

    /// A page of the blobs in `store` whose runs have been purged.
    pub async fn orphaned_blobs(&self, store: &str) -> Result<Vec<String>> {
        let list = sql!("SELECT key FROM blob WHERE orphaned AND store = $store LIMIT 100");
        let keys = self.all(list.bind("store", store)).await?;
        Ok(keys.into_iter().map(|(key,)| key).collect())
    }

    pub async fn forget_blobs(&self, keys: &[String]) -> Result<()> {
        self.execute(sql!("DELETE FROM blob WHERE key = ANY ($keys)").bind("keys", keys))
            .await
    }
}
