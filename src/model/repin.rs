//! Where a run takes up its work again: after a redrive, or on another version.

use std::collections::HashSet;

use super::{Definition, RedriveFrom, StageRecord, StageStatus};

/// What a redrive does with a finished run.
#[derive(Debug, PartialEq)]
pub(crate) struct Redrive {
    /// The stages that run first.
    pub next: Vec<usize>,
    /// The stages whose outcomes stand.
    pub kept: HashSet<usize>,
    /// The stages that start afresh, forgetting their durable steps.
    pub forgotten: Vec<usize>,
}

pub(crate) fn plan_redrive(
    definition: &Definition,
    outcomes: &[StageRecord],
    from: &RedriveFrom,
) -> Result<Redrive, String> {
    let structure = &definition.structure;
    let completed = outcomes
        .iter()
        .filter(|stage| stage.status == StageStatus::Completed);
    let mut kept: HashSet<_> = completed.map(|stage| stage.position as usize).collect();
    let mut named = None;
    let forgotten: Vec<_> = match from {
        RedriveFrom::Failure => vec![],
        RedriveFrom::Start => (0..structure.stages.len()).collect(),
        RedriveFrom::Stage(stage_id) => {
            let position = definition
                .position_of(stage_id)
                .ok_or_else(|| definition.no_such_stage(stage_id).to_string())?;
            named = Some(position);
            (0..structure.stages.len())
                .filter(|other| *other == position || structure.precedes(position, *other))
                .collect()
        }
    };
    for position in &forgotten {
        kept.remove(position);
    }
    let next = structure
        .next_stages(&kept)
        .ok_or("every stage has completed: redrive it from the start or from a named stage")?;
    if let Some(position) = named
        && !next.contains(&position)
    {
        return Err(format!(
            "it never reached stage {}: stage {} has not completed",
            structure.stages[position].id, structure.stages[next[0]].id
        ));
    }
    Ok(Redrive {
        next,
        kept,
        forgotten,
    })
}

/// The stages of `target` that an open run of `source` runs next, or why its finished work has no
/// place there. `remembered` are the positions of its open stages that have finished durable steps.
pub(crate) fn plan_move(
    source: &Definition,
    target: &Definition,
    outcomes: &[StageRecord],
    remembered: &[usize],
) -> Result<Vec<usize>, String> {
    let place = |position: usize| {
        let stage = &source.structure.stages[position];
        counterpart(source, target, position).ok_or_else(|| {
            format!(
                "stage {} has finished work, and {} has no such stage",
                stage.id, target.pair
            )
        })
    };
    let mut done = HashSet::new();
    for stage in outcomes {
        if stage.status != StageStatus::Completed {
            return Err(format!(
                "stage {} has failed",
                source.structure.stages[stage.position as usize].id
            ));
        }
        done.insert(place(stage.position as usize)?);
    }
    for position in remembered {
        place(*position)?;
    }
    let next = target
        .structure
        .next_stages(&done)
        .ok_or_else(|| format!("it has already finished every stage of {}", target.pair))?;
    match done
        .iter()
        .filter(|position| target.structure.precedes(next[0], **position))
        .min()
    {
        Some(ahead) => {
            let id = |position: usize| &target.structure.stages[position].id;
            Err(format!(
                "{} puts stage {} before stage {}, which has already finished",
                target.pair,
                id(next[0]),
                id(*ahead)
            ))
        }
        None => Ok(next),
    }
}

/// The position in `target` of the stage with the same id and kind as the one at `position` in
/// `source`.
pub(crate) fn counterpart(
    source: &Definition,
    target: &Definition,
    position: usize,
) -> Option<usize> {
    let stage = &source.structure.stages[position];
    target
        .position_of(&stage.id)
        .filter(|found| target.structure.stages[*found].kind == stage.kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Outcomes from a sketch with a letter for each stage: `c` completed, `f` failed, `-` none.
    fn outcomes(sketch: &str) -> Vec<StageRecord> {
        let record = |(position, letter)| StageRecord {
            position,
            attempt: 1,
            status: if letter == 'c' {
                StageStatus::Completed
            } else {
                StageStatus::Failed
            },
            started_at: None,
            finished_at: Default::default(),
            worker_id: None,
            error: None,
            output: None,
        };
        (0..)
            .zip(sketch.chars())
            .filter(|(_, letter)| *letter != '-')
            .map(record)
            .collect()
    }

    #[test]
    fn a_redrive_runs_again_only_what_it_must() {
        let stage = |id: &str| RedriveFrom::Stage(id.into());
        let cases = [
            ("ccf-", RedriveFrom::Failure, Ok(vec![2])),
            ("cff-", RedriveFrom::Failure, Ok(vec![1, 2])),
            ("ccf-", stage("b"), Ok(vec![1, 2])),
            ("cccc", stage("c"), Ok(vec![2])),
            ("cccc", RedriveFrom::Start, Ok(vec![0])),
            (
                "cccc",
                RedriveFrom::Failure,
                Err("every stage has completed"),
            ),
            ("f---", stage("d"), Err("never reached stage d")),
            ("f---", stage("z"), Err("has no stage z")),
        ];
        for (sketch, from, expected) in cases {
            match (
                plan_redrive(&Definition::sketch(1, "a b|c d"), &outcomes(sketch), &from),
                expected,
            ) {
                (Ok(plan), Ok(next)) => assert_eq!(plan.next, next, "{sketch} {from:?}"),
                (Err(why), Err(part)) => assert!(why.contains(part), "{why}"),
                (plan, _) => panic!("{sketch} {from:?}: {plan:?}"),
            }
        }
    }

    #[test]
    fn a_move_needs_finished_work_to_come_first_in_the_target() {
        let cases = [
            ("a b x c", Ok(vec![2])),
            ("b|a c", Ok(vec![2])),
            ("a b|x c", Ok(vec![2])),
            ("a x b c", Err("puts stage x before stage b")),
            ("a c", Err("stage b has finished work")),
            ("a b x", Err("stage c has finished work")),
        ];
        for (target, expected) in cases {
            match (
                plan_move(
                    &Definition::sketch(1, "a b c"),
                    &Definition::sketch(2, target),
                    &outcomes("cc-"),
                    &[2],
                ),
                expected,
            ) {
                (Ok(next), Ok(expected)) => assert_eq!(next, expected, "{target}"),
                (Err(why), Err(part)) => assert!(why.contains(part), "{why}"),
                (plan, _) => panic!("{target}: {plan:?}"),
            }
        }
    }
}
