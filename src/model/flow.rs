//! Control flow: which stages come next, what they get, and what the run gives.
//!
//! Nothing else works these out. SQL has two of the answers as columns of `definition`.

use std::collections::{HashMap, HashSet};

use super::{CleanupSpec, Group, Json, RunStatus, StageRecord, StageStatus, Structure};

/// Where a stage's input comes from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Input {
    Run,
    OutputOf(Group),
    /// A [`RunEnd`](super::RunEnd), for a `finally` stage.
    RunEnd,
}

/// A value that a host already has, which saves a read if it is a stage's input.
#[derive(Clone, Debug)]
pub(crate) enum Known {
    RunInput(Json),
    StageOutput { position: usize, output: Json },
}

impl Input {
    /// The input, if `known` is all of it.
    pub fn find_in(&self, known: Known) -> Option<Json> {
        match (self, known) {
            (Self::Run, Known::RunInput(input)) => Some(input),
            (Self::OutputOf(group), Known::StageOutput { position, output })
                if !group.parallel && group.stages.start == position =>
            {
                Some(output)
            }
            _ => None,
        }
    }
}

impl Structure {
    /// The group that a run begins with.
    pub fn first_group(&self) -> &Group {
        &self.groups[0]
    }

    /// The group whose output is the run's.
    pub fn output_group(&self) -> &Group {
        &self.groups[self.groups.len() - 1]
    }

    /// The index of the group that holds the stage at `position`.
    pub fn group_index(&self, position: usize) -> usize {
        self.groups
            .partition_point(|group| group.stages.end <= position)
    }

    /// The group that holds the stage at `position`.
    pub fn group_of(&self, position: usize) -> &Group {
        &self.groups[self.group_index(position)]
    }

    /// What follows once the group of the stage at `position` has completed. `None` is the run's
    /// end.
    pub fn group_after(&self, position: usize) -> Option<&Group> {
        self.groups.get(self.group_index(position) + 1)
    }

    /// What the stage at `position` gets.
    pub fn input_of(&self, position: usize) -> Input {
        match self.cleanup_at(position) {
            Some(CleanupSpec { undoes: Some(done) }) => Input::OutputOf(Group {
                stages: done..done + 1,
                parallel: false,
            }),
            Some(CleanupSpec { undoes: None }) => Input::RunEnd,
            None => match self.group_index(position).checked_sub(1) {
                Some(before) => Input::OutputOf(self.groups[before].clone()),
                None => Input::Run,
            },
        }
    }

    pub fn has_cleanups(&self) -> bool {
        !self.cleanups.is_empty()
    }

    /// How many stages the groups have. The clean-ups come after those.
    pub fn first_cleanup(&self) -> usize {
        self.stages.len() - self.cleanups.len()
    }

    /// Each clean-up with its position.
    pub fn cleanups(&self) -> impl Iterator<Item = (usize, CleanupSpec)> {
        (self.first_cleanup()..).zip(self.cleanups.iter().copied())
    }

    pub fn cleanup_at(&self, position: usize) -> Option<CleanupSpec> {
        let index = position.checked_sub(self.first_cleanup())?;
        self.cleanups.get(index).copied()
    }

    /// The next clean-up of a run that ends with `status`, and has these `outcomes` so far.
    pub fn next_cleanup<'a>(
        &self,
        status: RunStatus,
        outcomes: impl Iterator<Item = &'a StageRecord>,
    ) -> Option<usize> {
        let ended: HashMap<_, _> = outcomes
            .map(|stage| (stage.position as usize, stage.status))
            .collect();
        let is_needed = |cleanup: &CleanupSpec| match cleanup.undoes {
            Some(done) => {
                status != RunStatus::Completed && ended.get(&done) == Some(&StageStatus::Completed)
            }
            None => true,
        };
        self.cleanups()
            .find(|(position, cleanup)| !ended.contains_key(position) && is_needed(cleanup))
            .map(|(position, _)| position)
    }

    /// Whether the stage at `earlier` ends before the one at `later` begins.
    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        self.group_index(earlier) < self.group_index(later)
    }

    /// The stage at `position`, and those that begin only after it has ended, clean-ups aside.
    pub fn with_later_stages(&self, position: usize) -> impl Iterator<Item = usize> {
        let later = self.group_of(position).stages.end..self.first_cleanup();
        std::iter::once(position).chain(later)
    }

    /// The stages to run next when those in `done` need not run. They are all of one group.
    pub fn next_stages(&self, done: &HashSet<usize>) -> Option<Vec<usize>> {
        let is_left = |position: &usize| !done.contains(position);
        let first = (0..self.first_cleanup()).find(is_left)?;
        Some(
            self.group_of(first)
                .stages
                .clone()
                .filter(is_left)
                .collect(),
        )
    }

    /// A group's output from those of its stages: the one value, or an object keyed by stage id.
    pub fn join(&self, group: &Group, outputs: &[Json]) -> Json {
        match outputs {
            [only] if !group.parallel => only.clone(),
            _ => {
                let stages = &self.stages[group.stages.clone()];
                Json::object(stages.iter().map(|stage| stage.id.as_str()).zip(outputs))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Definition;

    #[test]
    fn a_known_value_is_an_input_only_if_it_is_all_of_it() {
        let structure = Definition::sketch(1, "a b|c d e").structure;
        let output_of = |position| Known::StageOutput {
            position,
            output: Json::null(),
        };
        let cases = [
            (0, Known::RunInput(Json::null()), true),
            (1, Known::RunInput(Json::null()), false),
            (2, output_of(0), true),
            (2, output_of(1), false),
            (3, output_of(2), false),
            (4, output_of(3), true),
        ];
        for (position, known, is_input) in cases {
            let found = structure.input_of(position).find_in(known);
            assert_eq!(found.is_some(), is_input, "stage {position}");
        }
    }
}
