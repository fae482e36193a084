//! `hostpool run logs`.

use std::time::Duration;

use super::choice::RunChoice;
use crate::Result;
use crate::cli::Invocation;
use crate::cli::output::note;
use crate::model::JournalEntry;
use crate::text::escape::printable;

const PAGE: usize = 1000;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(in crate::cli) struct Logs {
    #[command(flatten)]
    run: RunChoice,
    /// Go on until the run has ended. With `-o json`, each entry is a line of its own.
    #[arg(short, long)]
    follow: bool,
    /// Only those of this stage.
    #[arg(long, value_name = "ID")]
    stage: Option<String>,
}

impl Logs {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let client = invocation.client()?;
        let id = self.run.find(invocation).await?;
        if !client.children(id).await?.is_empty() {
            note(format_args!(
                "Its children have logs of their own: hostpool run list --parent {id}"
            ));
        }
        let mut after = 0;
        let mut unprinted = vec![];
        loop {
            // Asked first, so that nothing can be logged between the last page and the end.
            let is_last = !self.follow || client.status(id).await?.0.status.is_finished();
            let page = client.logs(id, after, PAGE).await?;
            let has_more = page.len() == PAGE;
            after = page.last().map_or(after, |entry| entry.id);
            for entry in page.into_iter().filter(|entry| self.wants(entry)) {
                if self.follow {
                    invocation.output.print(&entry, line)?;
                } else {
                    unprinted.push(entry);
                }
            }
            if has_more {
                continue;
            }
            if is_last {
                break;
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
        if self.follow {
            return Ok(());
        }
        invocation.output.print(&unprinted, |all| {
            all.iter().map(line).collect::<Vec<_>>().join("\n")
        })
    }

    fn wants(&self, entry: &JournalEntry) -> bool {
        self.stage
            .as_ref()
            .is_none_or(|stage| *stage == entry.stage_id)
    }
}

fn line(logged: &JournalEntry) -> String {
    let (label, message) = logged.entry.as_log_line();
    printable(&format!(
        "{} {label:<5} {}#{}  {message}",
        logged.at, logged.stage_id, logged.attempt
    ))
    .into()
}
