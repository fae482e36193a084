//! A workflow as its file declares it, once the keys have been checked against each other.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;
use serde_json::Value;

use super::expression::Place;
use super::keys::{Item, WorkflowKeys};
use super::mistake::{Mistake, at_line};
use super::shapes::List;
use super::stage::{StageFile, Surroundings};
use crate::model::{check_label_pointers, check_name, schema::Schema};

pub(super) struct WorkflowFile {
    pub line: u64,
    pub id: String,
    pub version: Option<String>,
    pub input: Option<Value>,
    /// JSON Pointers into the input, by label.
    pub labels: BTreeMap<String, String>,
    pub max_concurrent_runs: Option<u32>,
    pub groups: Vec<GroupFile>,
    pub finally: Vec<Arc<StageFile>>,
}

pub(super) struct GroupFile {
    pub stages: Vec<Arc<StageFile>>,
    pub is_parallel: bool,
}

impl WorkflowFile {
    /// Its commands will run in `folder`.
    pub fn new(keys: WorkflowKeys, line: u64, folder: &Path) -> Result<Self, Mistake> {
        check_name("the workflow id", &keys.id).map_err(|mistake| at_line(line, mistake))?;
        if let Some(schema) = &keys.input {
            Schema::compile(&schema.value).map_err(|mistake| {
                let mistake = format!("`input` is not a valid JSON Schema: {mistake}");
                at_line(schema.referenced.line(), mistake)
            })?;
        }
        if let Some(labels) = &keys.labels {
            check_label_pointers(&labels.value)
                .map_err(|mistake| at_line(labels.referenced.line(), mistake))?;
        }
        let finally = keys.finally.map(|items| items.0).unwrap_or_default();
        let all = ids_of(keys.stages.0.iter().chain(&finally))?;
        let mut earlier = IndexSet::new();
        let at_start = Surroundings {
            workflow: &keys.id,
            folder,
            place: Place {
                earlier: &IndexSet::new(),
                all: &all,
                undone: None,
                is_finally: false,
            },
        };
        let mut groups = vec![];
        for item in keys.stages.0 {
            let group = GroupFile::new(item, at_start.after(&earlier))?;
            earlier.extend(group.stages.iter().map(|stage| stage.id.clone()));
            groups.push(group);
        }
        let mut at_end = at_start.after(&earlier);
        at_end.place.is_finally = true;
        let finally = finally.into_iter();
        let finally = finally.map(|item| StageFile::new(item, at_end));
        Ok(Self {
            line,
            finally: finally.collect::<Result<_, _>>()?,
            id: keys.id,
            version: keys.version,
            input: keys.input.map(|schema| schema.value),
            labels: keys.labels.map(|labels| labels.value).unwrap_or_default(),
            max_concurrent_runs: keys.max_concurrent_runs,
            groups,
        })
    }

    /// Its stages, their undos, and those of `finally`.
    pub fn stages(&self) -> impl Iterator<Item = &Arc<StageFile>> {
        let stages = self.groups.iter().flat_map(|group| &group.stages);
        let with_undos = stages.flat_map(|stage| [stage].into_iter().chain(&stage.undo));
        with_undos.chain(&self.finally)
    }
}

/// The ids of the stages among `items`, which must all differ.
fn ids_of<'a>(items: impl Iterator<Item = &'a Item>) -> Result<IndexSet<String>, Mistake> {
    let stages = items.flat_map(|item| match &item.value.0.parallel {
        Some(List(members)) => members.as_slice(),
        None => std::slice::from_ref(item),
    });
    let mut ids = IndexSet::new();
    for stage in stages {
        if let Some(id) = &stage.value.0.id
            && !ids.insert(id.clone())
        {
            let mistake = format!("two stages have the id {id}");
            return Err(at_line(stage.referenced.line(), mistake));
        }
    }
    Ok(ids)
}

impl GroupFile {
    fn new(mut item: Item, surroundings: Surroundings) -> Result<Self, Mistake> {
        let Some(List(members)) = item.value.0.parallel.take() else {
            return Ok(Self {
                stages: vec![StageFile::new(item, surroundings)?],
                is_parallel: false,
            });
        };
        let (keys, line) = (&item.value.0, item.referenced.line());
        if keys.id.is_some() || !keys.actions().is_empty() || !keys.settings().is_empty() {
            let mistake = "`parallel` stands alone: give the other keys to its stages";
            return Err(at_line(line, mistake));
        }
        if members.is_empty() {
            return Err(at_line(line, "`parallel` needs at least one stage"));
        }
        let members = members.into_iter();
        let stages = members.map(|item| StageFile::new(item, surroundings));
        Ok(Self {
            stages: stages.collect::<Result<_, _>>()?,
            is_parallel: true,
        })
    }
}
