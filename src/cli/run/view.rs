//! Draws runs for a terminal.

use comfy_table::Cell;

use crate::cli::output::{cell, clipped, optional, status, table};
use crate::model::{Json, Run, RunSummary, StageState};
use crate::readable::millis;
use crate::text::escape::{printable, printable_lines};

/// Of a larger payload only the start is shown.
const PAYLOAD_CHARS: usize = 2000;

pub(super) fn run(run: &Run) -> String {
    let line = |text: &str| printable(text).into_owned();
    let payload = |json: &Json| {
        let shown = line(&json.reformat(false, PAYLOAD_CHARS));
        if shown.ends_with('…') {
            shown + " (`-o json` gives all of it)"
        } else {
            shown
        }
    };
    let took = run
        .took()
        .map(|took| format!(" in {took}"))
        .unwrap_or_default();
    let spent = run.total_cost != 0.0 || run.total_tokens != 0;
    let facts = [
        ("Run", Some(run.run_id.to_string())),
        (
            "Workflow",
            Some(line(&format!("{}@{}", run.workflow, run.version))),
        ),
        ("Status", Some(format!("{}{took}", run.status))),
        (
            "Waits for",
            run.waiting_for.as_ref().map(|wait| line(&wait.message)),
        ),
        (
            "Created",
            Some(format!("{} ({})", run.created_at, run.created_at.ago())),
        ),
        ("Key", run.idempotency_key.as_deref().map(line)),
        (
            "Labels",
            (!run.labels.is_empty()).then(|| line(&run.written_labels().join(", "))),
        ),
        ("Parent", run.parent_run_id.map(|id| id.to_string())),
        (
            "Cost",
            spent.then(|| format!("{}, {} tokens", run.total_cost, run.total_tokens)),
        ),
        ("Input", Some(payload(&run.input))),
        ("Output", run.output.as_ref().map(payload)),
        (
            "Error",
            run.error.as_ref().map(|error| {
                printable_lines(error.to_string().trim_end()).replace('\n', "\n          ")
            }),
        ),
    ];
    let facts: String = facts
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name:<10}{}\n", value?)))
        .collect();
    format!("{facts}\n{}", stages(&run.stages))
}

pub(super) fn stages(stages: &[StageState]) -> String {
    let row = |stage: &StageState| {
        [
            cell(&stage.stage_id),
            status(stage.status),
            cell(stage.attempts),
            optional(stage.duration.map(millis)),
            optional(stage.worker_id.as_ref()),
            clipped(stage.describe()),
        ]
    };
    table(
        [
            "STAGE", "STATUS", "ATTEMPTS", "DURATION", "WORKER", "DETAIL",
        ],
        stages.iter().map(row),
    )
}

pub(super) const LIST_HEADER: [&str; 7] = [
    "RUN", "WORKFLOW", "VERSION", "STATUS", "CREATED", "DURATION", "ERROR",
];

pub(super) fn list_row(run: &RunSummary) -> [Cell; 7] {
    [
        cell(run.run_id),
        cell(&run.workflow),
        cell(&run.version),
        status(run.status),
        cell(run.created_at.ago()),
        optional(run.took()),
        clipped(run.error.as_ref()),
    ]
}
