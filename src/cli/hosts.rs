//! `hostpool hosts`.

use super::Invocation;
use super::output::{cell, clipped, optional, status};
use crate::Result;

#[derive(clap::Args)]
pub(super) struct Hosts {
    /// Also list those that stopped or fell silent within the last day.
    #[arg(long)]
    all: bool,
}

impl Hosts {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let hosts = invocation.client()?.hosts(self.all).await?;
        let header = [
            "WORKER",
            "POOL",
            "REVISION",
            "SERVES",
            "BUSY",
            "JOBS",
            "STARTED",
            "SEEN",
            "SINK",
            "LAST ERROR",
        ];
        invocation
            .output
            .list(&hosts, "No worker is running.", header, |host| {
                let stats = &host.stats;
                [
                    cell(&host.worker_id),
                    optional(host.pool.as_ref()),
                    optional(host.revision.as_ref()),
                    clipped(Some(host.serves.join(","))),
                    if host.live {
                        cell(format_args!("{}/{}", stats.running_jobs, stats.slots))
                    } else {
                        cell("gone")
                    },
                    cell(stats.jobs_processed),
                    cell(host.started_at.ago()),
                    cell(host.seen_at.ago()),
                    if host.has_sink {
                        status(stats.event_sink.status)
                    } else {
                        cell("-")
                    },
                    clipped(stats.event_sink.last_error.as_ref()),
                ]
            })
    }
}
