//! Finds out what a pool's references lead to: its wanted revision, its credentials and its
//! database.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Patch, PatchParams};

use super::reader::{LookupError, Reader, split_problem};
use super::secrets::{KnownSecrets, digest_of_keys};
use crate::DatabaseConfig;
use crate::operator::cluster::{Cluster, ReconcileError};
use crate::operator::crd::{ConditionReason, Explanation, Launch, PoolSpec, RevisionSpec};
use crate::operator::plan::{self, Revision, SecretsDigest};
use crate::operator::resources::deployment::Settings;
use crate::operator::resources::revision::Files;
use crate::operator::resources::{MANAGER, Owner, common_metadata, deployment, revision};

/// What a pool's references led to, when they were last read.
pub(crate) struct Resolved {
    /// The name of the revision that the spec describes.
    pub wanted: Result<String, Explanation>,
    /// Its record, if it has none yet.
    pub new_record: Option<Box<RevisionSpec>>,
    /// For each revision, the digest of its Secret values, or what is missing.
    pub secrets: BTreeMap<String, Result<SecretsDigest, Explanation>>,
    pub database: Result<DatabaseConfig, Explanation>,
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
    known_secrets: &mut KnownSecrets,
) -> Result<Resolved, ReconcileError> {
    let mut reader = Reader::new(cluster, &owner.namespace);
    if let Some(url) = spec.event_sink.as_ref().and_then(|sink| sink.url.as_ref()) {
        reader.note_credential(url);
    }
    known_secrets.keep_only(revisions);
    let mut secrets = BTreeMap::new();
    for revision in revisions {
        secrets.insert(
            revision.name.clone(),
            split_problem(secrets_digest(&mut reader, revision, known_secrets).await)?,
        );
    }
    let mut database = split_problem(reader.address(&spec.database).await)?;
    let mut wanted = split_problem(wanted(&mut reader, owner, spec, revisions).await)?;
    // A spec with the wrong Secret, or a wrong URL in it, must not leave the revisions that work
    // without their operator.
    let current = plan::current(revisions)
        .map(|index| &revisions[index])
        .filter(|current| !current.state.is_inherited(&owner.uid))
        .map(|current| &current.profile.database);
    let mut fallback = match current {
        Some(current) => split_problem(reader.address(current).await)?.ok(),
        None => None,
    };
    if let Err(problem) = &database {
        wanted = Err(problem.clone());
        database = fallback.take().map_or(database, Ok);
    }
    // No rollout would find out that the operator's own URL is wrong, so that must show at once.
    let own_url = &spec.database.operator_secret_key_ref;
    if current.is_some_and(|current| current.operator_secret_key_ref != *own_url) {
        fallback = None;
    }
    Ok(Resolved {
        new_record: wanted
            .as_mut()
            .ok()
            .and_then(|wanted| wanted.new_record.take()),
        wanted: wanted.map(|wanted| wanted.name),
        secrets,
        database,
        fallback,
        credentials: reader.into_credentials(),
    })
}

async fn secrets_digest(
    reader: &mut Reader<'_>,
    revision: &Revision,
    known: &mut KnownSecrets,
) -> Result<SecretsDigest, LookupError> {
    let keys = reader.secret_values(&revision.references()).await?;
    let whole = reader.whole_secrets(&revision.env_secrets).await?;
    let mut digest = known.digest(&revision.name, &keys, &whole);
    // Release 0.1 may have started the pods, and an upgrade restarts none.
    digest.equivalents.push(digest_of_keys(&keys));
    Ok(digest)
}

struct WantedRevision {
    name: String,
    new_record: Option<Box<RevisionSpec>>,
}

async fn wanted(
    reader: &mut Reader<'_>,
    owner: &Owner,
    spec: &PoolSpec,
    revisions: &[Revision],
) -> Result<WantedRevision, LookupError> {
    let files = match &spec.workflows {
        Some(workflows) => reader.files(&workflows.config_map_ref.name).await?,
        None => Files::new(),
    };
    let (name, record) = revision::describe(owner, spec, files)?;
    reader.secret_values(&record.profile.references).await?;
    let new_record = match revisions.iter().find(|revision| revision.name == name) {
        Some(known) if known.profile.digest == record.profile.digest => None,
        Some(_) => {
            let message =
                format!("another template has the name {name}: change any field of the template");
            return Err(ConditionReason::InvalidSpec.because(message).into());
        }
        None => {
            dry_run_template(reader.cluster, owner, &name, spec, &record).await?;
            Some(Box::new(record))
        }
    };
    Ok(WantedRevision { name, new_record })
}

/// Has the API server judge a template, before anything is made of it. Whatever it answers, the
/// other revisions go on.
async fn dry_run_template(
    cluster: &Cluster,
    owner: &Owner,
    name: &str,
    spec: &PoolSpec,
    record: &RevisionSpec,
) -> Result<(), Explanation> {
    let mut deployment = deployment::build(
        owner,
        name,
        &record.template,
        &Settings::new(1, Launch::default(), &spec.rollout, None),
    );
    common_metadata::add(&mut deployment, &spec.common_metadata);
    let dry_run = PatchParams::apply(MANAGER).force().dry_run();
    let api = cluster.api::<Deployment>(&owner.namespace);
    match cluster
        .read(api.patch(&owner.child_name(name), &dry_run, &Patch::Apply(deployment)))
        .await
    {
        // An admission policy answers 403, and an unknown field comes back as a 500.
        Err(ReconcileError::Api(kube::Error::Api(status)))
            if matches!(status.code, 400 | 403 | 422) || status.message.contains("typed patch") =>
        {
            Err(ConditionReason::InvalidSpec.because(format!(
                "the API server refuses the pod template: {}",
                status.message
            )))
        }
        Err(error) => Err(ConditionReason::ReconcileFailed
            .because(format!("cannot check the pod template: {error}"))),
        Ok(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_last_words_lose_the_url_and_its_password() {
        let credentials = vec!["postgres://u:hunter2@db/x".into(), "hunter2".into()];
        let problem = ConditionReason::Other.because("");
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
