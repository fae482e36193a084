//! Judges a round from the ledger, the sink and the tables. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::evidence::{Evidence, Freeze, Outcome, StoredRun};
use super::record::{Execution, STAGES};
use crate::cluster::harness::{Event, Events};

#[derive(Clone, Debug)]
pub struct Objection {
    rule: &'static str,
    detail: String,
}

impl Objection {
    pub fn new(rule: &'static str, detail: String) -> Self {
        Self { rule, detail }
    }
}

/// The rule that a run breaks.
type Verdict = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

pub fn check(evidence: &Evidence) -> Vec<Objection> {
    let mut objections = Vec::new();
    if evidence.repeats_when_calm > 0 {
        let detail = format!("{} executions or events", evidence.repeats_when_calm);
        objections.push(Objection::new(
            "something was repeated without a fault",
            detail,
        ));
    }
    if evidence.runs.len() > evidence.accepted.len() {
        let detail = format!(
            "{} runs for {} keys",
            evidence.runs.len(),
            evidence.accepted.len()
        );
        objections.push(Objection::new("a key made more than one run", detail));
    }

    let mut executions: HashMap<_, Vec<_>> = HashMap::new();
    evidence
        .executions
        .iter()
        .for_each(|execution| executions.entry(execution.run).or_default().push(execution));
    for (number, id) in evidence.accepted.iter().enumerate() {
        let Some(run) = evidence.runs.get(id) else {
            objections.push(Objection::new("an accepted run is gone", id.to_string()));
            continue;
        };
        let executions = executions.get(id).map_or(&[][..], Vec::as_slice);
        let verdicts = [
            check_outcomes(run, number as u32),
            check_executions(run, executions, &evidence.freezes),
            check_events(run, evidence.events.get(id).map_or(&[], Vec::as_slice)),
        ];
        let detail = || format!("run {id} ({}), executions {executions:?}", run.status);
        objections.extend(
            verdicts
                .into_iter()
                .filter_map(Result::err)
                .map(|rule| Objection::new(rule, detail())),
        );
    }
    objections
}

fn check_outcomes(run: &StoredRun, number: u32) -> Verdict {
    require(run.status == "COMPLETED", "a run did not complete")?;
    require(
        run.outcomes
            .iter()
            .map(|outcome| outcome.position)
            .eq(0..STAGES.len()),
        "a stage has not exactly one outcome",
    )?;
    let [open, left, right, close] = [0, 1, 2, 3].map(|position| mark(&run.outcomes[position]));
    let trails: [&[u32]; 4] = [
        &[open],
        &[open, left],
        &[open, right],
        &[open, left, right, close],
    ];
    let follows = |(outcome, trail): (&Outcome, &[u32])| {
        outcome.output.number == number && outcome.output.marks == trail
    };
    require(
        run.outcomes.iter().zip(trails).all(follows),
        "an output does not follow from the recorded ones",
    )
}

fn check_executions(run: &StoredRun, executions: &[&Execution], freezes: &[Freeze]) -> Verdict {
    require(
        executions
            .iter()
            .all(|execution| execution.version == run.version),
        "a run executed on another version",
    )?;
    for outcome in &run.outcomes {
        let of_stage = || {
            executions
                .iter()
                .filter(|execution| execution.position == outcome.position)
        };
        let recorded = of_stage().find(|execution| {
            execution.mark == mark(outcome) && execution.attempt == outcome.attempt
        });
        let recorded = recorded.ok_or("an outcome comes from no execution")?;
        for later in of_stage().filter(|execution| execution.began > recorded.began) {
            // A pod that is frozen just after a claim begins that stage when it thaws, however much
            // later.
            if !freezes.iter().any(|freeze| freeze.explains(later)) {
                require(
                    later.began < outcome.recorded_at,
                    "a stage ran again once it was recorded",
                )?;
                return Err("an execution that had been superseded recorded its outcome");
            }
        }
    }
    Ok(())
}

fn check_events(run: &StoredRun, arrived: &[Event]) -> Verdict {
    let mut distinct: Vec<&Event> = Vec::new();
    for event in arrived {
        match distinct
            .iter()
            .find(|first| first.sequence == event.sequence)
        {
            Some(first) => require(*first == event, "two events share a sequence number")?,
            None => distinct.push(event),
        }
    }
    require(
        distinct.len() == run.last_sequence as usize,
        "an event never arrived",
    )?;
    require(
        distinct
            .iter()
            .map(|event| event.sequence)
            .eq(1..=run.last_sequence),
        "events arrived out of order",
    )?;
    let count = |kind| {
        distinct
            .iter()
            .filter(|event| event.kind.ends_with(kind))
            .count()
    };
    let ends_once = count(".workflow.completed") == 1
        && distinct
            .last()
            .unwrap()
            .kind
            .ends_with(".workflow.completed");
    require(
        ends_once && count(".stage.completed") == STAGES.len(),
        "the events do not match the outcomes",
    )
}

fn mark(outcome: &Outcome) -> u32 {
    outcome.output.marks.last().copied().unwrap_or_default()
}

impl Freeze {
    fn explains(&self, execution: &Execution) -> bool {
        const THAW: i64 = 1_000_000;
        execution.pod == self.pod
            && (self.during.start..self.during.end + THAW).contains(&execution.began)
    }
}

pub fn repeated_executions(executions: &[Execution]) -> usize {
    let attempts: HashSet<_> = executions
        .iter()
        .map(|execution| (execution.run, execution.position, execution.attempt))
        .collect();
    executions.len() - attempts.len()
}

pub fn repeated_events(events: &Events) -> usize {
    let distinct = |events: &[Event]| {
        events
            .iter()
            .map(|event| event.sequence)
            .collect::<HashSet<_>>()
            .len()
    };
    events
        .values()
        .map(|events| events.len() - distinct(events))
        .sum()
}

pub fn summary(evidence: &Evidence) -> String {
    let versions: HashSet<_> = evidence.runs.values().map(|run| &run.version).collect();
    let pods: HashSet<_> = evidence
        .executions
        .iter()
        .map(|execution| &execution.pod)
        .collect();
    format!(
        "{} runs on {} versions and {} pods; {} executions, {} of them repeats; {} events, {} of them repeats",
        evidence.accepted.len(),
        versions.len(),
        pods.len(),
        evidence.executions.len(),
        repeated_executions(&evidence.executions),
        evidence.events.values().map(Vec::len).sum::<usize>(),
        repeated_events(&evidence.events),
    )
}

/// For each broken rule, how often, and the first case.
pub fn sample(objections: &[Objection]) -> String {
    let mut by_rule: BTreeMap<_, Vec<_>> = BTreeMap::new();
    objections.iter().for_each(|objection| {
        by_rule
            .entry(objection.rule)
            .or_default()
            .push(&objection.detail)
    });
    by_rule
        .iter()
        .map(|(rule, details)| format!("{rule} ({} times): {}\n", details.len(), details[0]))
        .collect()
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::super::record::Trail;
    use super::*;

    const RUN: Uuid = Uuid::nil();

    /// One run, whose stage `n` began at second `10 n`, had mark `n + 1` and was recorded 5 s
    /// later.
    fn flawless() -> Evidence {
        let second = |position: usize, offset| (position as i64 * 10 + offset) * 1_000_000;
        let trails = [vec![1], vec![1, 2], vec![1, 3], vec![1, 2, 3, 4]];
        let outcome = |(position, marks)| Outcome {
            position,
            attempt: 1,
            recorded_at: second(position, 5),
            output: Trail {
                marks,
                ..Trail::default()
            },
        };
        let execution = |position| Execution {
            run: RUN,
            position,
            attempt: 1,
            mark: position as u32 + 1,
            version: "1".into(),
            pod: "pod".into(),
            began: second(position, 0),
        };
        let outcomes = trails.into_iter().enumerate().map(outcome).collect();
        Evidence {
            accepted: vec![RUN],
            runs: [(
                RUN,
                StoredRun {
                    version: "1".into(),
                    status: "COMPLETED".into(),
                    last_sequence: 5,
                    outcomes,
                },
            )]
            .into(),
            executions: (0..4).map(execution).collect(),
            events: [(RUN, (1..=5).map(event).collect())].into(),
            freezes: Vec::new(),
            repeats_when_calm: 0,
        }
    }

    fn event(sequence: u32) -> Event {
        let kind = if sequence < 5 {
            ".stage.completed"
        } else {
            ".workflow.completed"
        };
        Event {
            id: sequence.to_string(),
            kind: kind.into(),
            subject: RUN,
            sequence,
        }
    }

    fn run(evidence: &mut Evidence) -> &mut StoredRun {
        evidence.runs.get_mut(&RUN).unwrap()
    }

    fn events(evidence: &mut Evidence) -> &mut Vec<Event> {
        evidence.events.get_mut(&RUN).unwrap()
    }

    fn open_again(evidence: &mut Evidence, second: i64) {
        evidence.executions.push(Execution {
            mark: 9,
            began: second * 1_000_000,
            ..evidence.executions[0].clone()
        });
    }

    fn rules_broken_by(change: fn(&mut Evidence)) -> Vec<&'static str> {
        let mut evidence = flawless();
        change(&mut evidence);
        check(&evidence)
            .iter()
            .map(|objection| objection.rule)
            .collect()
    }

    #[test]
    fn what_at_least_once_allows_passes() {
        let allowed: [fn(&mut Evidence); 4] = [
            |_| (),
            |e| open_again(e, -5),
            |e| events(e).push(event(2)),
            |e| {
                open_again(e, 7);
                e.freezes.push(Freeze {
                    pod: "pod".into(),
                    during: -5_000_000..7_000_000,
                });
            },
        ];
        allowed
            .into_iter()
            .for_each(|change| assert_eq!(rules_broken_by(change), [""; 0]));
    }

    #[test]
    fn each_flaw_is_named() {
        let flaw = |rule, change| assert_eq!(rules_broken_by(change), [rule]);
        flaw("something was repeated without a fault", |e| {
            e.repeats_when_calm = 1
        });
        flaw("a key made more than one run", |e| e.accepted.clear());
        flaw("an accepted run is gone", |e| e.runs.clear());
        flaw("a run did not complete", |e| run(e).status = "OPEN".into());
        flaw("a stage has not exactly one outcome", |e| {
            drop(run(e).outcomes.remove(1))
        });
        flaw("an output does not follow from the recorded ones", |e| {
            run(e).outcomes[3].output.marks[0] = 9
        });
        flaw("a run executed on another version", |e| {
            e.executions[2].version = "2".into()
        });
        flaw("an outcome comes from no execution", |e| {
            e.executions[3].mark = 9
        });
        flaw("a stage ran again once it was recorded", |e| {
            open_again(e, 7)
        });
        flaw(
            "an execution that had been superseded recorded its outcome",
            |e| open_again(e, 2),
        );
        flaw("two events share a sequence number", |e| {
            events(e).push(Event {
                id: "other".into(),
                ..event(2)
            })
        });
        flaw("an event never arrived", |e| drop(events(e).remove(2)));
        flaw("events arrived out of order", |e| events(e).swap(1, 2));
        flaw("the events do not match the outcomes", |e| {
            events(e)[0].kind = ".stage.started".into()
        });
    }
}
