//! `hostpool workflow`: files before a deploy, and routes and owners after it.

use std::path::PathBuf;

use clap::Subcommand;
use serde::Serialize;
use serde_json::json;

use super::Context;
use super::output::{cell, clipped, optional};
use crate::client::views::Impact;
use crate::readable::count;
use crate::text::escape::printable;
use crate::{Registry, Result};

#[derive(Subcommand)]
pub(super) enum WorkflowCommand {
    /// Check workflow files. With a database, also say which versions are new and how many open runs stay behind.
    #[command(
        after_help = "Examples:\n  hostpool workflow check workflows/\n  hostpool workflow check invoice.yaml -o json"
    )]
    Check {
        /// Files, or folders of them.
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// List the workflows, with their routes and owners.
    List,
    /// List versions, with their open runs and who serves them.
    Versions {
        /// Only those of this workflow.
        workflow: Option<String>,
    },
    /// Give an unowned workflow's new runs this version, until a new one is introduced.
    #[command(
        after_help = "Examples:\n  hostpool workflow route invoice 2\n  hostpool workflow route invoice --auto"
    )]
    Route {
        /// The workflow.
        workflow: String,
        /// The version.
        #[arg(required_unless_present = "auto")]
        version: Option<String>,
        /// Follow the newest version that a live worker serves again.
        #[arg(long, conflicts_with = "version")]
        auto: bool,
    },
    /// Give a workflow another owner: the pool whose promotions move its route.
    #[command(after_help = "Examples:
  hostpool workflow take-over invoice --pool shop/billing
  hostpool workflow take-over invoice --release")]
    TakeOver {
        /// The workflow.
        workflow: String,
        /// The new owner.
        #[arg(
            long,
            value_name = "NAMESPACE/NAME",
            required_unless_present = "release"
        )]
        pool: Option<String>,
        /// Leave it with no owner, as after deleting its pool.
        #[arg(long, conflicts_with = "pool")]
        release: bool,
    },
}

impl WorkflowCommand {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Check { paths } => check(context, &paths).await,
            Self::List => list(context).await,
            Self::Versions { workflow } => versions(context, workflow.as_deref()).await,
            Self::Route {
                workflow, version, ..
            } => {
                context
                    .client()?
                    .route(&workflow, version.as_deref())
                    .await?;
                let target = version
                    .as_ref()
                    .map_or("the newest version that is served".into(), |version| {
                        format!("version {version}")
                    });
                let said = format!("new runs of {workflow} get {target}");
                context
                    .output
                    .print(&json!({"workflow": workflow, "route": version}), |_| {
                        printable(&said).into()
                    })
            }
            Self::TakeOver { workflow, pool, .. } => {
                let previous = context
                    .client()?
                    .take_over(&workflow, pool.as_deref())
                    .await?;
                let [now, before] =
                    [&pool, &previous].map(|pool| pool.as_deref().unwrap_or("no pool"));
                let said = format!("{workflow} is owned by {now}; it was owned by {before}");
                let result =
                    json!({"workflow": workflow, "owner": pool, "previousOwner": previous});
                context.output.print(&result, |_| printable(&said).into())
            }
        }
    }
}

#[derive(Serialize)]
struct Checked<'a> {
    workflow: &'a str,
    version: &'a str,
    stages: usize,
    #[serde(flatten)]
    impact: Option<Impact>,
}

async fn check(context: &Context, paths: &[PathBuf]) -> Result<()> {
    let registry = paths.iter().try_fold(Registry::new(), Registry::load)?;
    let mut checked = vec![];
    for workflow in registry.workflows() {
        let impact = match context.database() {
            Ok(_) => Some(
                context
                    .client()?
                    .impact(workflow.pair(), workflow.structure_hash())
                    .await?,
            ),
            Err(_) => None,
        };
        checked.push(Checked {
            workflow: workflow.id(),
            version: workflow.version(),
            stages: workflow.stage_count(),
            impact,
        });
    }
    context.output.list(
        &checked,
        "There is no workflow in there.",
        ["WORKFLOW", "VERSION", "STAGES", "RESULT"],
        |checked| {
            let mut result = vec!["valid".to_owned()];
            if let Some(impact) = &checked.impact {
                result.push(
                    if impact.is_new {
                        "a new version"
                    } else {
                        "already registered"
                    }
                    .into(),
                );
                let left = impact.left_behind.iter();
                result.extend(left.map(|old| {
                    format!(
                        "{} left on version {}",
                        count(old.open_runs, "open run"),
                        old.version
                    )
                }));
            }
            [
                cell(checked.workflow),
                cell(checked.version),
                cell(checked.stages),
                cell(result.join("; ")),
            ]
        },
    )
}

async fn list(context: &Context) -> Result<()> {
    let workflows = context.client()?.workflows().await?;
    let header = [
        "WORKFLOW",
        "ROUTE",
        "VERSIONS",
        "OPEN RUNS",
        "HOSTS",
        "OWNER",
    ];
    context.output.list(
        &workflows,
        "No worker has registered a workflow.",
        header,
        |workflow| {
            [
                cell(&workflow.workflow),
                cell(workflow.describe_route()),
                cell(workflow.versions),
                cell(workflow.open_runs),
                cell(workflow.hosts),
                optional(workflow.owner.as_ref()),
            ]
        },
    )
}

async fn versions(context: &Context, workflow: Option<&str>) -> Result<()> {
    let versions = context.client()?.versions(workflow).await?;
    let header = [
        "WORKFLOW",
        "VERSION",
        "NEW RUNS",
        "OPEN RUNS",
        "BACKLOG",
        "REGISTERED",
        "SERVED BY",
    ];
    context.output.list(
        &versions,
        "No worker has registered a workflow.",
        header,
        |version| {
            [
                cell(&version.workflow),
                cell(&version.version),
                if version.retired {
                    cell("retired")
                } else {
                    cell(format_args!("{}%", version.routed_percent))
                },
                cell(version.open_runs),
                cell(version.backlog),
                cell(version.created_at.ago()),
                clipped((!version.served_by.is_empty()).then(|| version.served_by.join(","))),
            ]
        },
    )
}
