//! Tells of open runs that no worker can take, which would otherwise just seem to hang.

use crate::model::{RunSummary, VersionInfo};
use crate::readable::count;
use crate::text::escape::printable;
use crate::{Client, Result};

/// A line for each such version, or only for that of `run`.
pub(super) async fn describe(client: &Client, run: Option<&RunSummary>) -> Result<Vec<String>> {
    let mut lines = vec![];
    let versions = client
        .versions(run.map(|run| run.workflow.as_str()))
        .await?;
    let wanted = versions
        .iter()
        .filter(|version| run.is_none_or(|run| run.version == version.version));
    for stranded in wanted.filter(|version| version.is_unserved()) {
        if let Some(waking) = waking(stranded) {
            lines.push(printable(&waking).into_owned());
            continue;
        }
        let (workflow, version) = (&stranded.workflow, &stranded.version);
        let has = format!(
            "No live worker serves {workflow}@{version}, which has {}.",
            count(stranded.open_runs, "open run")
        );
        let advice = match versions
            .iter()
            .find(|other| other.workflow == *workflow && !other.served_by.is_empty())
        {
            Some(served) => format!(
                " Start one, or: hostpool run move --workflow {workflow} --version {version} \
                 --to-version {}",
                served.version
            ),
            None => String::new(),
        };
        lines.push(printable(&(has + &advice)).into_owned());
    }
    Ok(lines)
}

/// Says so if a pool's revision has the version, since the operator then gives it a pod.
fn waking(version: &VersionInfo) -> Option<String> {
    let revision = version.revisions.last().filter(|_| !version.retired)?;
    let (namespace, rest) = revision.split_once('/')?;
    let (pool, _) = rest.split_once('/')?;
    Some(format!(
        "The pool {pool} is waking a worker for {}@{}. If that lasts: hostpool pool why {pool} \
         -n {namespace}",
        version.workflow, version.version
    ))
}
