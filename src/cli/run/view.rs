//! Draws runs for a terminal.

use comfy_table::Cell;

use crate::cli::output::{Output, cell, clipped, optional, status, table};
use crate::client::tree::{TreeItem, TreeRow};
use crate::model::{Entry, Failure, JournalEntry, Json, Run, RunSummary, StageState};
use crate::readable::{count, millis};
use crate::text::escape::{printable, printable_lines};
use crate::{Client, Result};

/// Of a larger payload only the start is shown.
const PAYLOAD_CHARS: usize = 2000;

/// Prints a run: as JSON, or its facts, its stages and the tree of its descendants.
pub(super) async fn show(client: &Client, output: Output, run: &Run) -> Result<()> {
    let (descendants, attempts) = match output {
        Output::Table => tokio::try_join!(client.tree(run), client.attempts(run.run_id))?,
        Output::Json => (vec![], vec![]),
    };
    output.print(run, |run| {
        let mut text = format!("{}\n{}", facts(run, &attempts), stages(&run.stages));
        if !descendants.is_empty() {
            text += &format!(
                "\n\n{}\nAll of its children: hostpool run list --parent {}",
                tree(&descendants),
                run.run_id
            );
        }
        text
    })
}

fn facts(run: &Run, attempts: &[JournalEntry]) -> String {
    let line = |text: &str| printable(text).into_owned();
    let payload = |json: &Json| {
        let shown = line(&json.reformat(false, PAYLOAD_CHARS));
        if shown.ends_with('…') {
            shown + " (`-o json` gives all of it)"
        } else {
            shown
        }
    };
    let standing = match (run.took(), run.ending_as) {
        (Some(took), _) => format!("{} in {took}", run.status),
        (None, Some(end)) => format!("{}: it cleans up, and then ends as {end}", run.status),
        (None, None) => run.status.to_string(),
    };
    let failed_cleanups = (!run.failed_cleanups.is_empty())
        .then(|| line(&format!("FAILED: {}", run.failed_cleanups.join(", "))));
    let spent = run.total_cost != 0.0 || run.total_tokens != 0;
    let facts = [
        ("Run", Some(run.run_id.to_string())),
        (
            "Workflow",
            Some(line(&format!("{}@{}", run.workflow, run.version))),
        ),
        ("Status", Some(standing)),
        ("Clean-up", failed_cleanups),
        ("Cut off", interruptions(attempts).as_deref().map(line)),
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
    facts
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name:<10}{}\n", value?)))
        .collect()
}

/// The executions that ended because their worker stopped or was lost. They cost no attempt, so
/// the table of stages does not show them.
fn interruptions(attempts: &[JournalEntry]) -> Option<String> {
    let codes = [Failure::INTERRUPTED, Failure::LEASE_HEARTBEAT_LOST];
    let mut cut_off = attempts.iter().filter_map(|attempt| match &attempt.entry {
        Entry::Attempt {
            error: Some(error), ..
        } if codes.contains(&&*error.code) => Some((attempt, error)),
        _ => None,
    });
    let (last, error) = cut_off.next_back()?;
    Some(format!(
        "{}, last stage {} {}: {}",
        count(cut_off.count() + 1, "time"),
        last.stage_id,
        last.at.ago(),
        error.message
    ))
}

fn tree(rows: &[TreeRow]) -> String {
    let row = |row: &TreeRow| {
        let name = |text: &str| cell(format!("{}{text}", "  ".repeat(row.depth)));
        let gap = |text: &str| [name(text), cell(""), cell(""), cell("")];
        match &row.item {
            TreeItem::Step(children) => [
                name(&children.place()),
                cell(&children.workflow),
                cell(""),
                cell(children.describe()),
            ],
            TreeItem::Child(child) => [
                name(&child.run_id.to_string()),
                cell(&child.workflow),
                status(child.status),
                clipped(trouble(child)),
            ],
            TreeItem::MoreSteps(steps) => gap(&format!("({})", count(steps, "more step"))),
            TreeItem::Unread => gap("(it has children too)"),
        }
    };
    table(
        ["CHILDREN", "WORKFLOW", "STATUS", "DETAIL"],
        rows.iter().map(row),
    )
}

/// What has gone wrong in a run. Its clean-ups come first, since its error may be cut short.
fn trouble(run: &RunSummary) -> Option<String> {
    let parts = [
        run.describe_failed_cleanups(),
        run.ending_as.map(|end| format!("cleans up, then {end}")),
        run.error.as_ref().map(ToString::to_string),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

pub(super) fn stages(stages: &[StageState]) -> String {
    let row = |stage: &StageState| {
        [
            cell(stage.with_role(&stage.stage_id)),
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
        clipped(trouble(run)),
    ]
}
