//! Reads the Secrets and ConfigMaps that a pool and its revisions name.
//!
//! Secrets are fetched by name and polled, because watching them would take the right to read them all.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams};
use sha2::{Digest, Sha256};
use url::Url;

use crate::DatabaseConfig;
use crate::operator::cluster::{Cluster, Error};
use crate::operator::crd::{
    Database, Launch, PoolSpec, Problem, Reason, Reference, ReferenceKind, RevisionSpec,
    SecretKeyRef,
};
use crate::operator::plan::{self, Revision};
use crate::operator::resources::deployment::Settings;
use crate::operator::resources::revision::Files;
use crate::operator::resources::{MANAGER, Owner, deployment, revision};

/// A shorter value would be found in any text.
const SHORTEST_CREDENTIAL: usize = 4;

/// What a pool's references led to, when they were last read.
pub(crate) struct Resolved {
    /// The name of the revision that the spec describes.
    pub wanted: Result<String, Problem>,
    /// Its record, if it has none yet.
    pub new_record: Option<Box<RevisionSpec>>,
    /// For each revision, the digest of its Secret values, or what is missing.
    pub secrets: BTreeMap<String, Result<String, Problem>>,
    pub database: Result<DatabaseConfig, Problem>,
    /// The current revision's way to the database.
    pub fallback: Option<DatabaseConfig>,
    credentials: Vec<String>,
}

impl Resolved {
    /// `text`, which a pod wrote, without any of the pool's credentials.
    pub fn redact(&self, text: &str) -> String {
        self.credentials
            .iter()
            .fold(text.to_owned(), |text, credential| {
                text.replace(credential, "***")
            })
    }
}

pub(crate) async fn resolve(
    cluster: &Cluster,
    owner: &Owner,
    spec: &PoolSpec,
    revisions: &[Revision],
) -> Result<Resolved, Error> {
    let mut reader = Reader {
        cluster,
        namespace: &owner.namespace,
        objects: BTreeMap::new(),
        credentials: Vec::new(),
    };
    reader.note_credential(
        spec.event_sink
            .as_ref()
            .and_then(|sink| sink.url.as_deref())
            .unwrap_or_default(),
    );
    let mut secrets = BTreeMap::new();
    for revision in revisions {
        secrets.insert(
            revision.name.clone(),
            settle(reader.digest(&revision.profile.references).await)?,
        );
    }
    let mut database = settle(reader.address(&spec.database).await)?;
    let mut wanted = settle(wanted(&mut reader, owner, spec, revisions).await)?;
    // A spec with the wrong Secret, or a wrong URL in it, must not leave the revisions that work without their operator.
    let mut fallback = match plan::current(revisions) {
        Some(index) => settle(reader.address(&revisions[index].profile.database).await)?.ok(),
        None => None,
    };
    if let Err(problem) = &database {
        wanted = Err(problem.clone());
        database = fallback.take().map_or(database, Ok);
    }
    // No rollout would find out that the operator's own URL is wrong, so that must show at once.
    let own_url = |index: usize| &revisions[index].profile.database.operator_secret_key_ref;
    fallback.take_if(|_| {
        plan::current(revisions).map(own_url) != Some(&spec.database.operator_secret_key_ref)
    });
    let new_record = wanted.as_mut().ok().and_then(|(_, record)| record.take());
    reader
        .credentials
        .sort_by_key(|credential| std::cmp::Reverse(credential.len()));
    Ok(Resolved {
        wanted: wanted.map(|(name, _)| name),
        new_record,
        secrets,
        database,
        fallback,
        credentials: reader.credentials,
    })
}

async fn wanted(
    reader: &mut Reader<'_>,
    owner: &Owner,
    spec: &PoolSpec,
    revisions: &[Revision],
) -> Result<(String, Option<Box<RevisionSpec>>), Setback> {
    let files = match &spec.workflows {
        Some(workflows) => reader
            .object(ReferenceKind::ConfigMap, &workflows.config_map_ref.name)
            .await?
            .entries
            .clone(),
        None => Files::new(),
    };
    let (name, record) = revision::describe(owner, spec, files)?;
    reader.digest(&record.profile.references).await?;
    match revisions.iter().find(|revision| revision.name == name) {
        Some(known) if known.profile.digest == record.profile.digest => Ok((name, None)),
        Some(_) => Err(Reason::InvalidSpec
            .because(format!(
                "another template has the name {name}: change any field of the template"
            ))
            .into()),
        None => {
            try_out(reader.cluster, owner, &name, spec, &record).await?;
            Ok((name, Some(Box::new(record))))
        }
    }
}

/// Has the API server judge a template, before anything is made of it. Whatever it answers, the other revisions go on.
async fn try_out(
    cluster: &Cluster,
    owner: &Owner,
    name: &str,
    spec: &PoolSpec,
    record: &RevisionSpec,
) -> Result<(), Problem> {
    let deployment = deployment::build(
        owner,
        name,
        &record.template,
        &Settings::new(1, Launch::default(), &spec.rollout, None),
    );
    let dry_run = PatchParams::apply(MANAGER).force().dry_run();
    let api = cluster.api::<Deployment>(&owner.namespace);
    match cluster
        .read(api.patch(&owner.child_name(name), &dry_run, &Patch::Apply(deployment)))
        .await
    {
        // An admission policy answers 403, and an unknown field comes back as a 500.
        Err(Error::Api(kube::Error::Api(status)))
            if matches!(status.code, 400 | 403 | 422) || status.message.contains("typed patch") =>
        {
            Err(Reason::InvalidSpec.because(format!(
                "the API server refuses the pod template: {}",
                status.message
            )))
        }
        Err(error) => {
            Err(Reason::ReconcileFailed.because(format!("cannot check the pod template: {error}")))
        }
        Ok(_) => Ok(()),
    }
}

/// Either something is wrong with the pool, or it could not be found out.
enum Setback {
    Problem(Problem),
    Error(Error),
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

fn settle<T>(result: Result<T, Setback>) -> Result<Result<T, Problem>, Error> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Setback::Problem(problem)) => Ok(Err(problem)),
        Err(Setback::Error(error)) => Err(error),
    }
}

/// A Secret or a ConfigMap.
struct Object {
    uid: String,
    entries: Files,
}

/// Fetches each object once.
struct Reader<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    objects: BTreeMap<(ReferenceKind, String), Option<Object>>,
    credentials: Vec<String>,
}

fn missing(kind: ReferenceKind, message: String) -> Setback {
    let reason = if kind == ReferenceKind::Secret {
        Reason::SecretMissing
    } else {
        Reason::ConfigMapMissing
    };
    reason.because(message).into()
}

impl Reader<'_> {
    async fn object(&mut self, kind: ReferenceKind, name: &str) -> Result<&Object, Setback> {
        let (cluster, namespace) = (self.cluster, self.namespace);
        let object = match self.objects.entry((kind, name.to_owned())) {
            Entry::Occupied(known) => known.into_mut(),
            // A template may name anything, and these cannot stand in a request's path.
            Entry::Vacant(slot) if ["", ".", ".."].contains(&name) || name.contains(['/', '%']) => {
                slot.insert(None)
            }
            Entry::Vacant(slot) => slot.insert(match kind {
                ReferenceKind::Secret => (cluster
                    .read(cluster.api::<Secret>(namespace).get_opt(name))
                    .await?)
                    .map(|secret| Object {
                        uid: secret.metadata.uid.unwrap_or_default(),
                        entries: secret.data.unwrap_or_default(),
                    }),
                ReferenceKind::ConfigMap => cluster
                    .read(cluster.api::<ConfigMap>(namespace).get_opt(name))
                    .await?
                    .map(|map| {
                        let texts = map
                            .data
                            .into_iter()
                            .flatten()
                            .map(|(key, text)| (key, ByteString(text.into())));
                        Object {
                            uid: map.metadata.uid.unwrap_or_default(),
                            entries: texts.chain(map.binary_data.into_iter().flatten()).collect(),
                        }
                    }),
            }),
        };
        object.as_ref().ok_or_else(|| {
            missing(
                kind,
                format!("{kind:?} {name} does not exist in namespace {namespace}"),
            )
        })
    }

    async fn value(
        &mut self,
        kind: ReferenceKind,
        name: &str,
        key: &str,
    ) -> Result<String, Setback> {
        let entry = self.object(kind, name).await?.entries.get(key);
        let entry =
            entry.ok_or_else(|| missing(kind, format!("{kind:?} {name} has no key {key}")))?;
        let value = crate::text::trim_setting(&String::from_utf8_lossy(&entry.0)).to_owned();
        if kind == ReferenceKind::Secret {
            self.note_credential(&value);
        }
        Ok(value)
    }

    async fn secret(&mut self, key: &SecretKeyRef) -> Result<String, Setback> {
        self.value(ReferenceKind::Secret, &key.name, &key.key).await
    }

    fn note_credential(&mut self, value: &str) {
        let url = Url::parse(value).ok();
        for credential in [Some(value), url.as_ref().and_then(Url::password)]
            .into_iter()
            .flatten()
        {
            if credential.len() >= SHORTEST_CREDENTIAL
                && !self.credentials.iter().any(|known| known == credential)
            {
                self.credentials.push(credential.to_owned());
            }
        }
    }

    /// Checks that all `references` exist, and hashes the Secret keys among them, which a pod reads only as it starts.
    async fn digest(&mut self, references: &[Reference]) -> Result<String, Setback> {
        let mut hash = Sha256::new();
        for Reference { kind, name, key } in references {
            // Salted with what only a reader of the Secret knows, so that a password cannot be guessed from it.
            let salt = self.object(*kind, name).await?.uid.clone();
            if let Some(key) = key {
                let value = self.value(*kind, name, key).await?;
                if *kind == ReferenceKind::Secret {
                    hash.update(format!("{salt}\0{value}\0"));
                }
            }
        }
        Ok(hex::encode(&hash.finalize()[..8]))
    }

    async fn address(&mut self, database: &Database) -> Result<DatabaseConfig, Setback> {
        let url = self
            .secret(
                database
                    .operator_secret_key_ref
                    .as_ref()
                    .unwrap_or(&database.secret_key_ref),
            )
            .await?;
        let ca = match &database.ca_secret_key_ref {
            Some(key) => Some(self.secret(key).await?),
            None => None,
        };
        let config = DatabaseConfig::new(qualify(url, self.namespace));
        Ok(DatabaseConfig {
            ca,
            schema: database.schema.clone().unwrap_or(config.schema),
            ..config
        })
    }
}

/// Makes a Service's short name, which works in the pool's namespace, work in the operator's.
fn qualify(url: String, namespace: &str) -> String {
    let Ok(mut parsed) = Url::parse(&url) else {
        return url;
    };
    let is_short =
        |host: &&str| !host.contains(['.', ':', '%']) && !["", "localhost"].contains(host);
    let qualified = parsed
        .host_str()
        .filter(is_short)
        .map(|host| format!("{host}.{namespace}.svc"));
    match qualified.map(|host| parsed.set_host(Some(&host))) {
        Some(Ok(())) => parsed.into(),
        _ => url,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dotless_host_is_taken_as_a_service_of_the_pools_namespace() {
        assert_eq!(
            qualify("postgres://u:p%40@db:5432/x?a=b".into(), "shop"),
            "postgres://u:p%40@db.shop.svc:5432/x?a=b"
        );
        for url in [
            "postgres://db.shop/x",
            "postgres://localhost/x",
            "postgres://[::1]/x",
            "postgres:///x",
            "nonsense",
        ] {
            assert_eq!(qualify(url.into(), "shop"), url);
        }
    }

    #[test]
    fn a_pods_last_words_lose_the_url_and_its_password() {
        let credentials = vec!["postgres://u:hunter2@db/x".into(), "hunter2".into()];
        let problem = Reason::Other.because("");
        let resolved = Resolved {
            wanted: Err(problem.clone()),
            new_record: None,
            secrets: [].into(),
            database: Err(problem),
            fallback: None,
            credentials,
        };
        assert_eq!(
            resolved.redact("postgres://u:hunter2@db/x refused hunter2"),
            "*** refused ***"
        );
    }
}
