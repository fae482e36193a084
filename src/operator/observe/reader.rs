//! Reads the Secrets and ConfigMaps that a pool and its revisions name.
//!
//! Secrets are fetched by name and polled, because watching them would take the right to read them
//! all.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::secrets::SecretValue;
use crate::DatabaseConfig;
use crate::operator::cluster::{Cluster, ReconcileError};
use crate::operator::crd::{
    ConditionReason, DatabaseSpec, Explanation, Reference, ReferenceKind, SecretKeyRef,
};
use crate::operator::resources::revision::{Files, files_of};

/// A shorter value would be found in any text.
const SHORTEST_CREDENTIAL: usize = 4;

/// Either something is wrong with the pool, or it could not be found out.
pub(super) enum LookupError {
    Problem(Explanation),
    Error(ReconcileError),
}

impl From<Explanation> for LookupError {
    fn from(problem: Explanation) -> Self {
        Self::Problem(problem)
    }
}

impl From<ReconcileError> for LookupError {
    fn from(error: ReconcileError) -> Self {
        Self::Error(error)
    }
}

/// Separates what is wrong with the pool, which its status shows, from what fails the pass.
pub(super) fn split_problem<T>(
    result: Result<T, LookupError>,
) -> Result<Result<T, Explanation>, ReconcileError> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(LookupError::Problem(problem)) => Ok(Err(problem)),
        Err(LookupError::Error(error)) => Err(error),
    }
}

/// A Secret or a ConfigMap.
struct Object {
    uid: String,
    entries: Files,
}

/// Fetches each object once.
pub(super) struct Reader<'a> {
    pub cluster: &'a Cluster,
    namespace: &'a str,
    objects: BTreeMap<(ReferenceKind, String), Option<Object>>,
    credentials: Vec<String>,
}

fn missing(kind: ReferenceKind, message: String) -> LookupError {
    let reason = if kind == ReferenceKind::Secret {
        ConditionReason::SecretMissing
    } else {
        ConditionReason::ConfigMapMissing
    };
    reason.because(message).into()
}

impl<'a> Reader<'a> {
    pub fn new(cluster: &'a Cluster, namespace: &'a str) -> Self {
        Self {
            cluster,
            namespace,
            objects: BTreeMap::new(),
            credentials: Vec::new(),
        }
    }

    /// The secret values that were read, longest first, so that a URL is redacted before its
    /// password.
    pub fn into_credentials(mut self) -> Vec<String> {
        self.credentials
            .sort_by_key(|credential| std::cmp::Reverse(credential.len()));
        self.credentials
    }

    pub async fn files(&mut self, config_map: &str) -> Result<Files, LookupError> {
        let object = self.object(ReferenceKind::ConfigMap, config_map).await?;
        Ok(object.entries.clone())
    }

    async fn object(&mut self, kind: ReferenceKind, name: &str) -> Result<&Object, LookupError> {
        let key = (kind, name.to_owned());
        if !self.objects.contains_key(&key) {
            let object = self.fetch(kind, name).await?;
            self.objects.insert(key.clone(), object);
        }
        self.objects[&key].as_ref().ok_or_else(|| {
            let namespace = self.namespace;
            missing(
                kind,
                format!("{kind:?} {name} does not exist in namespace {namespace}"),
            )
        })
    }

    async fn fetch(
        &self,
        kind: ReferenceKind,
        name: &str,
    ) -> Result<Option<Object>, ReconcileError> {
        // A template may name anything, and these cannot stand in a request's path.
        if ["", ".", ".."].contains(&name) || name.contains(['/', '%']) {
            return Ok(None);
        }
        match kind {
            ReferenceKind::Secret => {
                let api = self.cluster.api::<Secret>(self.namespace);
                let secret = self.cluster.read(api.get_opt(name)).await?;
                Ok(secret.map(|secret| Object {
                    uid: secret.metadata.uid.unwrap_or_default(),
                    entries: secret.data.unwrap_or_default(),
                }))
            }
            ReferenceKind::ConfigMap => {
                let api = self.cluster.api::<ConfigMap>(self.namespace);
                let map = self.cluster.read(api.get_opt(name)).await?;
                Ok(map.map(|map| Object {
                    uid: map.metadata.uid.clone().unwrap_or_default(),
                    entries: files_of(map),
                }))
            }
        }
    }

    async fn value(
        &mut self,
        kind: ReferenceKind,
        name: &str,
        key: &str,
    ) -> Result<String, LookupError> {
        let entry = self.object(kind, name).await?.entries.get(key);
        let entry =
            entry.ok_or_else(|| missing(kind, format!("{kind:?} {name} has no key {key}")))?;
        let value = crate::text::trim_setting(&String::from_utf8_lossy(&entry.0)).to_owned();
        if kind == ReferenceKind::Secret {
            self.note_credential(&value);
        }
        Ok(value)
    }

    async fn secret(&mut self, key: &SecretKeyRef) -> Result<String, LookupError> {
        self.value(ReferenceKind::Secret, &key.name, &key.key).await
    }

    pub fn note_credential(&mut self, value: &str) {
        for credential in [Some(value), password_of(value)].into_iter().flatten() {
            if credential.len() >= SHORTEST_CREDENTIAL
                && !self.credentials.iter().any(|known| known == credential)
            {
                self.credentials.push(credential.to_owned());
            }
        }
    }

    /// Checks that all `references` exist. Returns the values of the Secret keys among them.
    pub async fn secret_values(
        &mut self,
        references: &[Reference],
    ) -> Result<Vec<SecretValue>, LookupError> {
        let mut values = Vec::new();
        for Reference { kind, name, key } in references {
            let uid = self.object(*kind, name).await?.uid.clone();
            if let Some(key) = key {
                let text = self.value(*kind, name, key).await?;
                if *kind == ReferenceKind::Secret {
                    values.push(SecretValue { uid, text });
                }
            }
        }
        Ok(values)
    }

    /// Each entry of these Secrets, as `KEY=VALUE`. One that is missing may be optional, and has
    /// none.
    pub async fn whole_secrets(
        &mut self,
        names: &[String],
    ) -> Result<Vec<SecretValue>, LookupError> {
        let mut values = Vec::new();
        for name in names {
            // So that a Secret without entries is told from one that is not followed.
            values.push(SecretValue {
                uid: String::new(),
                text: name.clone(),
            });
            let Ok(secret) = split_problem(self.object(ReferenceKind::Secret, name).await)? else {
                continue;
            };
            let uid = secret.uid.clone();
            let keys: Vec<_> = secret.entries.keys().cloned().collect();
            for key in keys {
                let value = self.value(ReferenceKind::Secret, name, &key).await?;
                values.push(SecretValue {
                    uid: uid.clone(),
                    text: format!("{key}={value}"),
                });
            }
        }
        Ok(values)
    }

    async fn workers_url(&mut self, database: &DatabaseSpec) -> Result<String, LookupError> {
        let url = self.secret(&database.secret_key_ref).await?;
        let Some(key) = &database.password_secret_key_ref else {
            return Ok(url);
        };
        let password = self.secret(key).await?;
        let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
        // The parameter takes the place of a password before the host.
        let separator = if url.contains('?') { '&' } else { '?' };
        Ok(format!("{url}{separator}password={encoded}"))
    }

    pub async fn address(
        &mut self,
        database: &DatabaseSpec,
    ) -> Result<DatabaseConfig, LookupError> {
        let url = match &database.operator_secret_key_ref {
            Some(own) => self.secret(own).await?,
            None => self.workers_url(database).await?,
        };
        let ca = match &database.ca_secret_key_ref {
            Some(key) => Some(self.secret(key).await?),
            None => None,
        };
        // A Service's short name works in the pool's namespace, but not in the operator's.
        let short_host_domain =
            may_have_short_host(&url).then(|| format!("{}.svc", self.namespace));
        let config = DatabaseConfig::new(url);
        Ok(DatabaseConfig {
            ca,
            short_host_domain,
            schema: database.schema.clone().unwrap_or(config.schema),
            ..config
        })
    }
}

/// Any other URL means the same in every namespace, so pools of several can share a connection.
fn may_have_short_host(url: &str) -> bool {
    let Ok(url) = Url::parse(url) else {
        return true;
    };
    let host = url.host_str().unwrap_or_default();
    !host.contains('.') || host.contains(',') || url.query_pairs().any(|(key, _)| key == "host")
}

/// By hand, because a URL with several hosts is none to `Url`.
fn password_of(url: &str) -> Option<&str> {
    let (_, rest) = url.split_once("://")?;
    let authority = rest.split(['/', '?']).next()?;
    let (user_and_password, _) = authority.rsplit_once('@')?;
    Some(user_and_password.split_once(':')?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_hosts_and_passwords_are_found_among_several_hosts() {
        for (url, is_short) in [
            ("postgres://u:p%40@db:5432/x?a=b", true),
            ("postgres://u:p%40@a.shop:5432,b:5432/x", true),
            ("postgres://u:p%40@a.shop,b/x", true),
            ("postgres://u:p%40@a.shop/x?host=b", true),
            ("postgres://u:p%40@db.shop/x?user=a@b", false),
        ] {
            assert_eq!(may_have_short_host(url), is_short, "{url}");
            assert_eq!(password_of(url), Some("p%40"), "{url}");
        }
    }
}
