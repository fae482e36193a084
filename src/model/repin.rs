//! Where a run takes up its work again: after a redrive, or on another version.

use std::collections::HashSet;

use super::{Definition, RedriveFrom, RunStatus, StageRecord, Structure};

/// What a redrive does with a finished run.
#[derive(Debug, PartialEq)]
pub(crate) struct Redrive {
    pub next: Next,
    /// The stages whose outcomes stand.
    pub kept: HashSet<usize>,
    /// The stages that start afresh, forgetting their durable steps.
    pub forgotten: HashSet<usize>,
    /// Of those, the ones that get new idempotency keys.
    pub renewed: Vec<usize>,
}

/// What a redriven run does first.
#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    Stages(Vec<usize>),
    /// The clean-ups that are left. Then it ends as it did before.
    Cleanup,
}

pub(crate) fn plan_redrive(
    definition: &Definition,
    status: RunStatus,
    outcomes: &[StageRecord],
    from: &RedriveFrom,
) -> Result<Redrive, String> {
    let structure = &definition.structure;
    let first_cleanup = structure.first_cleanup();
    let mut kept = HashSet::new();
    let mut has_broken_undo = false;
    for stage in outcomes {
        let position = stage.position as usize;
        if stage.status.is_done() {
            kept.insert(position);
        } else if let Some(cleanup) = structure.cleanup_at(position) {
            has_broken_undo |= cleanup.undoes.is_some() && stage.attempt > 0;
        }
    }
    let mut named = None;
    let mut forgotten: HashSet<_> = match from {
        // Nobody knows whether a stage's work still stands while its undo has not completed.
        RedriveFrom::Failure
            if has_broken_undo || status == RunStatus::Completed && structure.has_cleanups() =>
        {
            return plan_cleanup(structure, status, outcomes);
        }
        RedriveFrom::Cleanup => return plan_cleanup(structure, status, outcomes),
        RedriveFrom::Failure => HashSet::new(),
        RedriveFrom::Start => (0..first_cleanup).collect(),
        RedriveFrom::Stage(stage_id) => {
            let position = definition
                .position_of(stage_id)
                .ok_or_else(|| definition.no_such_stage(stage_id).to_string())?;
            if position >= first_cleanup {
                return Err(format!(
                    "stage {stage_id} is a clean-up: redrive the run's clean-up instead"
                ));
            }
            named = Some(position);
            structure.with_later_stages(position).collect()
        }
    };
    kept.retain(|position| !forgotten.contains(position));
    if let Some(position) = named
        && let Some(next) = structure.next_stages(&kept)
        && !next.contains(&position)
    {
        return Err(format!(
            "it never reached stage {}: stage {} has not completed",
            structure.stages[position].id, structure.stages[next[0]].id
        ));
    }

    let mut renewed = vec![];
    for (position, cleanup) in structure.cleanups() {
        if kept.contains(&position) {
            renewed.push(position);
            if let Some(undone) = cleanup.undoes {
                renewed.push(undone);
                forgotten.extend(structure.with_later_stages(undone));
            }
        }
        forgotten.insert(position);
    }
    kept.retain(|position| !forgotten.contains(position));
    let next = structure.next_stages(&kept).ok_or(ALL_COMPLETED)?;
    Ok(Redrive {
        next: Next::Stages(next),
        kept,
        forgotten,
        renewed,
    })
}

const ALL_COMPLETED: &str =
    "every stage has completed: redrive it from the start or from a named stage";

fn plan_cleanup(
    structure: &Structure,
    status: RunStatus,
    outcomes: &[StageRecord],
) -> Result<Redrive, String> {
    let stands = |stage: &&StageRecord| {
        stage.status.is_done() || structure.cleanup_at(stage.position as usize).is_none()
    };
    let kept = || outcomes.iter().filter(stands);
    match structure.next_cleanup(status, kept()) {
        Some(_) => Ok(Redrive {
            next: Next::Cleanup,
            kept: kept().map(|stage| stage.position as usize).collect(),
            forgotten: HashSet::new(),
            renewed: vec![],
        }),
        None if status == RunStatus::Completed => Err(ALL_COMPLETED.into()),
        None => Err("it has no clean-up left".into()),
    }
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
        if !stage.status.is_done() {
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
        .filter(|found| target.structure.cleanup_at(*found).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::StageStatus;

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
                plan_redrive(
                    &Definition::sketch(1, "a b|c d"),
                    RunStatus::Failed,
                    &outcomes(sketch),
                    &from,
                ),
                expected,
            ) {
                (Ok(plan), Ok(next)) => {
                    assert_eq!(plan.next, Next::Stages(next), "{sketch} {from:?}")
                }
                (Err(why), Err(part)) => assert!(why.contains(part), "{why}"),
                (plan, _) => panic!("{sketch} {from:?}: {plan:?}"),
            }
        }
    }

    #[test]
    fn a_redrive_does_again_what_was_undone_unless_an_undo_has_failed() {
        // The positions: a, b, c, d, then the undo of c, that of a, and the `finally` stage.
        let definition = Definition::sketch(1, "a! b c! d +f");
        let stages =
            |next: usize, renewed: &[usize]| Ok((Next::Stages(vec![next]), renewed.to_vec()));
        let cleanup = || Ok((Next::Cleanup, vec![]));
        let cases = [
            ("cccfccc", RedriveFrom::Failure, stages(0, &[4, 2, 5, 0, 6])),
            ("cccfc--", RedriveFrom::Failure, stages(2, &[4, 2])),
            ("cccf---", RedriveFrom::Failure, stages(3, &[])),
            ("cccfccf", RedriveFrom::Failure, stages(0, &[4, 2, 5, 0])),
            (
                "cccfccc",
                RedriveFrom::Stage("d".into()),
                stages(0, &[4, 2, 5, 0, 6]),
            ),
            ("cccffcc", RedriveFrom::Failure, cleanup()),
            ("cccf---", RedriveFrom::Cleanup, cleanup()),
            (
                "cccfccc",
                RedriveFrom::Cleanup,
                Err("it has no clean-up left".to_owned()),
            ),
        ];
        for (sketch, from, expected) in cases {
            let plan = plan_redrive(&definition, RunStatus::Failed, &outcomes(sketch), &from);
            assert_eq!(
                plan.map(|plan| (plan.next, plan.renewed)),
                expected,
                "{sketch} {from:?}"
            );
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
