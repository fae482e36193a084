//! Control flow: which stages come next, what they get, and what the run gives.
//!
//! Nothing else works these out. SQL has two of the answers as columns of `definition`.

use std::collections::HashSet;

use super::{Group, Json, Structure};

/// Where a stage's input comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Input<'a> {
    Run,
    OutputOf(&'a Group),
}

/// A value that a host already has, which saves a read if it is a stage's input.
#[derive(Clone, Debug)]
pub(crate) enum Known {
    RunInput(Json),
    StageOutput { position: usize, output: Json },
}

impl Input<'_> {
    /// The input, if `known` is all of it.
    pub fn find_in(self, known: Known) -> Option<Json> {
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
    pub fn input_of(&self, position: usize) -> Input<'_> {
        match self.group_index(position).checked_sub(1) {
            Some(before) => Input::OutputOf(&self.groups[before]),
            None => Input::Run,
        }
    }

    /// Whether the stage at `earlier` ends before the one at `later` begins.
    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        self.group_index(earlier) < self.group_index(later)
    }

    /// The stages to run next when those in `done` need not run. They are all of one group.
    pub fn next_stages(&self, done: &HashSet<usize>) -> Option<Vec<usize>> {
        let is_left = |position: &usize| !done.contains(position);
        let first = (0..self.stages.len()).find(is_left)?;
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
