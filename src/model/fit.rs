//! Whether what a run has stored fits the schemas of another version.

use std::collections::HashMap;

use super::repin::counterpart;
use super::schema::Schema;
use super::{Definition, Json, Payload, StageRecord};

/// Checks runs against one target, and compiles each of its schemas once.
pub(crate) struct FitCheck<'a> {
    target: &'a Definition,
    /// The target's output schemas, by position.
    schemas: HashMap<usize, Result<Schema, String>>,
    /// By key, whether each blob that has been read fits.
    blobs: HashMap<String, Result<(), String>>,
    /// The blobs that have been met and not read. Until they are, they count as fitting.
    pub unread: Vec<UnreadBlob>,
}

/// A stage's output that is in the blob store.
pub(crate) struct UnreadBlob {
    pub key: String,
    /// Its stage, in the target.
    position: usize,
}

impl<'a> FitCheck<'a> {
    pub fn new(target: &'a Definition) -> Self {
        Self {
            target,
            schemas: HashMap::new(),
            blobs: HashMap::new(),
            unread: vec![],
        }
    }

    /// Says why a run of `source` does not fit, if it does not.
    pub fn check(
        &mut self,
        source: &Definition,
        input: &Json,
        config: Option<&Json>,
        outcomes: &[StageRecord],
    ) -> Result<(), String> {
        let target = self.target;
        target.check_input(input)?;
        if let Some(config) = config {
            target.check_config(config)?;
        }
        for stage in outcomes {
            let position = counterpart(source, target, stage.position as usize);
            if let (Some(position), Some(output)) = (position, &stage.output) {
                self.check_payload(position, output).map_err(|why| {
                    let stage_id = &target.structure.stages[position].id;
                    format!(
                        "the output of stage {stage_id} does not fit {}: {why}",
                        target.pair
                    )
                })?;
            }
        }
        Ok(())
    }

    /// Notes whether a blob fits, for the next check of its run.
    pub fn add_blob(&mut self, blob: UnreadBlob, output: &Json) {
        let fits = self.check_output(blob.position, output);
        self.blobs.insert(blob.key, fits);
    }

    fn check_payload(&mut self, position: usize, output: &Payload) -> Result<(), String> {
        match output {
            Payload::Inline(output) => self.check_output(position, output),
            Payload::Blob(key) => self.blobs.get(key).cloned().unwrap_or_else(|| {
                self.unread.push(UnreadBlob {
                    key: key.clone(),
                    position,
                });
                Ok(())
            }),
        }
    }

    fn check_output(&mut self, position: usize, output: &Json) -> Result<(), String> {
        let compile = || Schema::compile(&self.target.structure.stages[position].output);
        self.schemas
            .entry(position)
            .or_insert_with(compile)
            .as_ref()?
            .check(output)
    }
}
