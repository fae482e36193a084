//! Digests of the Secret values that pods read only as they start, by which a rotation is noticed.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::operator::plan::{Revision, SecretsDigest};

pub(super) struct SecretValue {
    /// The uid of its Secret.
    pub uid: String,
    pub text: String,
}

/// The digest that is stored. It is salted with what only a reader of the Secret knows, so that a
/// password cannot be guessed from it.
fn salted<'a>(values: impl IntoIterator<Item = &'a SecretValue>) -> String {
    let mut hash = Sha256::new();
    for SecretValue { uid, text } in values {
        hash.update(format!("{uid}\0{text}\0"));
    }
    hex::encode(&hash.finalize()[..8])
}

/// What each revision's pods were started with, by which a Secret that was made anew is told from
/// one that changed. It has no salt, so it never leaves this process.
#[derive(Default)]
pub(crate) struct KnownSecrets(BTreeMap<String, KnownValues>);

struct KnownValues {
    unsalted: Vec<u8>,
    digests: Vec<String>,
}

impl KnownSecrets {
    pub(super) fn keep_only(&mut self, revisions: &[Revision]) {
        self.0
            .retain(|name, _| revisions.iter().any(|revision| revision.name == *name));
    }

    /// `keys` are read one by one, and `whole` through `envFrom`.
    pub(super) fn digest(
        &mut self,
        revision: &str,
        keys: &[SecretValue],
        whole: &[SecretValue],
    ) -> SecretsDigest {
        let digest = salted(keys.iter().chain(whole));
        let mut hash = Sha256::new();
        for value in keys.iter().chain(whole) {
            hash.update(format!("{}\0", value.text));
        }
        let unsalted = hash.finalize().to_vec();

        let mut equivalents = match self.0.remove(revision) {
            Some(known) if known.unsalted == unsalted => known.digests,
            _ => Vec::new(),
        };
        if !equivalents.contains(&digest) {
            equivalents.push(digest.clone());
        }
        let known = KnownValues {
            unsalted,
            digests: equivalents.clone(),
        };
        self.0.insert(revision.to_owned(), known);
        SecretsDigest {
            digest,
            equivalents,
        }
    }
}

/// The digest of release 0.1, which did not follow `envFrom`.
pub(super) fn digest_of_keys(keys: &[SecretValue]) -> String {
    salted(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(uid: &str, text: &str) -> [SecretValue; 1] {
        [SecretValue {
            uid: uid.into(),
            text: text.into(),
        }]
    }

    #[test]
    fn only_the_same_values_have_equivalent_digests() {
        let mut known = KnownSecrets::default();
        let first = known.digest("r", &value("1", "a"), &[]);
        assert_eq!(first.digest, digest_of_keys(&value("1", "a")));
        let made_anew = known.digest("r", &value("2", "a"), &[]);
        assert!(made_anew.digest != first.digest && made_anew.equivalents.contains(&first.digest));
        let changed = known.digest("r", &value("2", "a"), &value("3", "K=v"));
        assert_eq!(changed.equivalents, [changed.digest]);
    }
}
