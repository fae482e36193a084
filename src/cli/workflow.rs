//! `hostpool workflow`: files before a deploy, and routes and owners after it.

use std::path::PathBuf;

use clap::Subcommand;
use serde::Serialize;
use serde_json::json;

use super::Invocation;
use super::output::{cell, clipped, optional};
use crate::client::views::Impact;
use crate::readable::count;
use crate::text::escape::printable;
use crate::{HostOptions, Result, Span, yaml};

#[derive(Subcommand)]
pub(super) enum WorkflowCommand {
    /// Check workflow files. With a database, also say which versions are new and how many open
    /// runs stay behind.
    #[command(after_help = "Examples:
  hostpool workflow check workflows/
  hostpool workflow check invoice.yaml -o json")]
    Check {
        /// Files, or folders of them.
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// The workers' limit on one execution, which no stage's timeout may pass. Default: 1h.
        #[arg(long, env = "HOSTPOOL_JOB_ABSOLUTE_TIMEOUT", value_name = "DURATION")]
        job_absolute_timeout: Option<Span>,
    },
    /// List the workflows, with their routes and owners.
    List,
    /// List versions, with their open runs and who serves them.
    Versions {
        /// Only those of this workflow.
        workflow: Option<String>,
    },
    /// Give an unowned workflow's new runs this version, until a new one is introduced.
    #[command(after_help = "Examples:
  hostpool workflow route invoice 2
  hostpool workflow route invoice --auto")]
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
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        match self {
            Self::Check {
                paths,
                job_absolute_timeout,
            } => {
                let options = HostOptions {
                    job_absolute_timeout,
                    ..HostOptions::default()
                };
                check(invocation, &paths, &options).await
            }
            Self::List => list(invocation).await,
            Self::Versions { workflow } => versions(invocation, workflow.as_deref()).await,
            Self::Route {
                workflow, version, ..
            } => {
                invocation
                    .client()?
                    .route(&workflow, version.as_deref())
                    .await?;
                let target = version
                    .as_ref()
                    .map_or("the newest version that is served".into(), |version| {
                        format!("version {version}")
                    });
                let said = format!("new runs of {workflow} get {target}");
                invocation
                    .output
                    .print(&json!({"workflow": workflow, "route": version}), |_| {
                        printable(&said).into()
                    })
            }
            Self::TakeOver { workflow, pool, .. } => {
                let previous = invocation
                    .client()?
                    .take_over(&workflow, pool.as_deref())
                    .await?;
                let [now, before] =
                    [&pool, &previous].map(|pool| pool.as_deref().unwrap_or("no pool"));
                let said = format!("{workflow} is owned by {now}; it was owned by {before}");
                let result =
                    json!({"workflow": workflow, "owner": pool, "previousOwner": previous});
                invocation
                    .output
                    .print(&result, |_| printable(&said).into())
            }
        }
    }
}

#[derive(Serialize)]
struct CheckRow<'a> {
    workflow: &'a str,
    version: &'a str,
    stages: usize,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    warnings: &'a [String],
    #[serde(flatten)]
    impact: Option<Impact>,
}

impl CheckRow<'_> {
    fn result(&self) -> String {
        let mut result = match self.warnings {
            [] => vec!["valid".to_owned()],
            _ => vec!["valid, but would fail on this machine".to_owned()],
        };
        if let Some(impact) = &self.impact {
            result.push(match impact.is_new {
                true => "a new version".into(),
                false => "already registered".into(),
            });
            for old in &impact.left_behind {
                let runs = count(old.open_runs, "open run");
                result.push(format!("{runs} left on version {}", old.version));
            }
        }
        result.join("; ")
    }
}

async fn check(invocation: &Invocation, paths: &[PathBuf], options: &HostOptions) -> Result<()> {
    let checked = yaml::check(paths, options.job_absolute_timeout())?;
    let mut rows = vec![];
    for checked in &checked {
        let workflow = &checked.workflow;
        for warning in &checked.warnings {
            eprintln!(
                "warning: workflow {}: {}",
                workflow.id(),
                printable(warning)
            );
        }
        let mut impact = None;
        if invocation.database().is_ok() {
            let client = invocation.client()?;
            impact = Some(
                client
                    .impact(workflow.pair(), workflow.structure_hash())
                    .await?,
            );
        }
        rows.push(CheckRow {
            workflow: workflow.id(),
            version: workflow.version(),
            stages: workflow.stage_count(),
            warnings: &checked.warnings,
            impact,
        });
    }
    invocation.output.list(
        &rows,
        "There is no workflow in there.",
        ["WORKFLOW", "VERSION", "STAGES", "RESULT"],
        |row| {
            [
                cell(row.workflow),
                cell(row.version),
                cell(row.stages),
                cell(row.result()),
            ]
        },
    )
}

async fn list(invocation: &Invocation) -> Result<()> {
    let workflows = invocation.client()?.workflows().await?;
    let header = [
        "WORKFLOW",
        "ROUTE",
        "VERSIONS",
        "OPEN RUNS",
        "HOSTS",
        "OWNER",
    ];
    invocation.output.list(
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

async fn versions(invocation: &Invocation, workflow: Option<&str>) -> Result<()> {
    let versions = invocation.client()?.versions(workflow).await?;
    let header = [
        "WORKFLOW",
        "VERSION",
        "NEW RUNS",
        "OPEN RUNS",
        "BACKLOG",
        "REGISTERED",
        "SERVED BY",
    ];
    invocation.output.list(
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
