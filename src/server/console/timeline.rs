//! Lays out a run's stages, their earlier attempts and their durable steps along one axis.

use std::collections::HashMap;
use std::time::Duration;

use crate::model::{
    Entry, Failure, JournalEntry, Run, StageState, StageStatus, Step, StepKind, Timestamp,
};
use crate::readable::{count, millis, shorten};

/// Past these, the earliest are left out.
const STAGES: usize = 200;
const PARTS_OF_A_STAGE: usize = 20;

pub(super) struct Timeline {
    pub rows: Vec<Row>,
    /// The time since the run's creation at each quarter of the axis.
    pub ticks: Vec<String>,
    pub hidden_stages: usize,
}

#[derive(Default)]
pub(super) struct Row {
    pub name: String,
    /// Whether it is an attempt or a step of the stage above it.
    pub is_part: bool,
    pub status: String,
    /// The stage's id, if it has an output.
    pub output_of: Option<String>,
    /// Where its bar starts and how wide it is, in percent.
    pub bar: Option<(f32, f32)>,
    pub took: String,
    pub worker: String,
    pub detail: String,
}

struct Axis {
    start: Timestamp,
    end: Timestamp,
}

impl Timeline {
    pub fn new(run: &Run, attempts: &[JournalEntry], steps: &[Step], now: Timestamp) -> Self {
        let axis = Axis {
            start: run.created_at,
            end: run.finished_at.unwrap_or(now),
        };
        let mut parts: HashMap<&str, Vec<_>> = HashMap::new();
        for attempt in attempts {
            parts
                .entry(&attempt.stage_id)
                .or_default()
                .extend(axis.attempt(attempt));
        }
        let stages: HashMap<_, _> = run
            .stages
            .iter()
            .map(|stage| (&stage.stage_id, stage))
            .collect();
        for step in steps {
            let ended = stages.get(&step.stage_id).filter(|stage| !stage.is_open());
            let cut_off_at = ended.map(|stage| end_of(stage).unwrap_or(axis.end));
            parts
                .entry(&step.stage_id)
                .or_default()
                .push((step.started_at, axis.step(step, cut_off_at)));
        }

        let reached = run
            .stages
            .iter()
            .take_while(|stage| stage.status.is_done() || stage.status == StageStatus::Undone)
            .count();
        let first = reached
            .saturating_sub(STAGES / 2)
            .min(run.stages.len().saturating_sub(STAGES));
        let mut rows = vec![];
        for stage in run.stages.iter().skip(first).take(STAGES) {
            rows.push(axis.stage(stage));
            let mut parts = parts.remove(stage.stage_id.as_str()).unwrap_or_default();
            parts.sort_by_key(|(start, _)| *start);
            let hidden = parts.len().saturating_sub(PARTS_OF_A_STAGE);
            if hidden > 0 {
                rows.push(Row {
                    name: count(hidden, "earlier row"),
                    is_part: true,
                    ..Default::default()
                });
            }
            rows.extend(parts.into_iter().skip(hidden).map(|(_, row)| Row {
                is_part: true,
                ..row
            }));
        }
        let ticks = (0..=4)
            .map(|quarter| millis(axis.end.millis_since(axis.start) * quarter / 4))
            .collect();
        Self {
            rows,
            ticks,
            hidden_stages: run.stages.len().saturating_sub(STAGES),
        }
    }
}

fn end_of(stage: &StageState) -> Option<Timestamp> {
    Some(stage.started_at? + Duration::from_millis(stage.duration?))
}

impl Axis {
    fn stage(&self, stage: &StageState) -> Row {
        let mut details = vec![];
        if stage.attempts > 1 {
            details.push(format!("attempt {}", stage.attempts));
        }
        details.extend(stage.describe());
        let has_output = !stage.is_cleanup
            && matches!(stage.status, StageStatus::Completed | StageStatus::Undone);
        Row {
            name: stage.with_role(&shorten(&stage.stage_name, 40)),
            output_of: has_output.then(|| stage.stage_id.clone()),
            worker: stage.worker_id.clone().unwrap_or_default(),
            detail: shorten(&details.join(" · "), 300).into(),
            ..self.row(stage.status, stage.started_at, end_of(stage))
        }
    }

    fn attempt(&self, attempt: &JournalEntry) -> Option<(Timestamp, Row)> {
        let Entry::Attempt {
            started_at,
            worker_id,
            error,
        } = &attempt.entry
        else {
            return None;
        };
        let status = if error.is_some() {
            StageStatus::Failed
        } else {
            StageStatus::Completed
        };
        let row = Row {
            name: format!("attempt {}", attempt.attempt),
            worker: worker_id.clone().unwrap_or_default(),
            detail: error
                .as_ref()
                .map_or("superseded by a redrive".into(), |error| {
                    shorten(&error.to_string(), 300).into()
                }),
            ..self.row(status, *started_at, Some(attempt.at))
        };
        Some((started_at.unwrap_or(attempt.at), row))
    }

    /// `cut_off_at` is the end of its stage, if that has ended.
    fn step(&self, step: &Step, cut_off_at: Option<Timestamp>) -> Row {
        let has_lost = |error: &Failure| error.code == Failure::LOST_RACE;
        let status = match (step.finished_at, step.kind) {
            (Some(_), _) if step.error.as_ref().is_some_and(has_lost) => StageStatus::Cancelled,
            (Some(_), _) if step.error.is_some() => StageStatus::Failed,
            (Some(_), _) => StageStatus::Completed,
            _ if cut_off_at.is_some() => StageStatus::Cancelled,
            (None, StepKind::Run) => StageStatus::Running,
            (None, _) => StageStatus::Suspended,
        };
        let name = if step.name == step.kind.to_string() {
            step.name.clone()
        } else {
            format!("{} {}", step.kind, shorten(&step.name, 40))
        };
        let error = step.error.as_ref().map(ToString::to_string);
        Row {
            name,
            detail: shorten(&error.unwrap_or_default(), 300).into(),
            ..self.row(
                status,
                Some(step.started_at),
                step.finished_at.or(cut_off_at),
            )
        }
    }

    /// What has begun and not ended reaches to the end of the axis.
    fn row(&self, status: StageStatus, start: Option<Timestamp>, end: Option<Timestamp>) -> Row {
        const THINNEST: f32 = 0.5;
        let end = end.unwrap_or(self.end);
        let whole = self.end.since(self.start).as_secs_f32().max(f32::EPSILON);
        let percent =
            |time: Timestamp| (time.since(self.start).as_secs_f32() * 100.0 / whole).min(100.0);
        let left = start.map(|start| percent(start).min(100.0 - THINNEST));
        Row {
            status: status.to_string(),
            bar: left.map(|left| (left, (percent(end) - left).max(THINNEST))),
            took: start
                .map(|start| millis(end.millis_since(start)))
                .unwrap_or_default(),
            ..Default::default()
        }
    }
}
