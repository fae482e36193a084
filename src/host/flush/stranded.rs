//! Says so when events pile up that no live host will deliver.

use std::sync::Arc;

use tokio::time::sleep;

use crate::host::state::HostState;

/// Warns once each time that one of the host's workflows comes to have such events.
pub(in crate::host) async fn warn_of_stranded_events(state: Arc<HostState>) {
    let mut known = vec![];
    loop {
        match state.store().find_stranded(&state.setup.workflows).await {
            Ok(stranded) => {
                for workflow in stranded.iter().filter(|name| !known.contains(*name)) {
                    tracing::warn!(
                        worker = &*state.setup.worker_id,
                        "no live host has the event sink of {workflow}, so its events pile up and \
                         keep their runs from being purged: start a worker with the sink, or run \
                         `hostpool events disable --workflow {workflow}`"
                    );
                }
                known = stranded;
            }
            Err(error) => state.log_failure("look for events without a sink", &error),
        }
        sleep(state.options().orchestration_interval()).await;
    }
}
