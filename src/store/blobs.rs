//! The index of all blobs, and the data of those that PostgreSQL itself holds.

use sqlx::query;

use super::{Store, jobs::ClaimKey};
use crate::Result;

impl Store {
    /// Notes a blob that is about to be stored, if `claim` still holds. Says whether it does.
    pub async fn register_blob(&self, claim: ClaimKey, key: &str, store: &str) -> Result<bool> {
        let register = query(
            "INSERT INTO blob (key, run_id, store) SELECT $1, run_id, $2 FROM job WHERE run_id = $3 AND branch = $4 AND token = $5
             RETURNING true",
        );
        Ok(!self
            .all::<()>(
                register
                    .bind(key)
                    .bind(store)
                    .bind(claim.run_id)
                    .bind(claim.branch)
                    .bind(claim.token),
            )
            .await?
            .is_empty())
    }

    /// The name of the store that holds a blob.
    pub async fn blob_store_of(&self, key: &str) -> Result<Option<String>> {
        Ok(self
            .optional(query("SELECT store FROM blob WHERE key = $1").bind(key))
            .await?
            .map(|(store,)| store))
    }

    pub async fn write_blob(&self, key: &str, data: &[u8]) -> Result<()> {
        self.execute(
            query("UPDATE blob SET data = $2 WHERE key = $1")
                .bind(key)
                .bind(data),
        )
        .await
    }

    pub async fn read_blob(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self
            .optional(query("SELECT data FROM blob WHERE key = $1").bind(key))
            .await?
            .and_then(|(data,)| data))
    }

    /// A page of the blobs in `store` whose runs have been purged.
    pub async fn orphaned_blobs(&self, store: &str) -> Result<Vec<String>> {
        let keys = self
            .all(query("SELECT key FROM blob WHERE orphaned AND store = $1 LIMIT 100").bind(store))
            .await?;
        Ok(keys.into_iter().map(|(key,)| key).collect())
    }

    pub async fn forget_blobs(&self, keys: &[String]) -> Result<()> {
        self.execute(query("DELETE FROM blob WHERE key = ANY ($1)").bind(keys))
            .await
    }
}
