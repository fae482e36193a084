//! A run with its input and output, as an answer.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};

use crate::model::{Json, Run, RunId, RunStatus};
use crate::server::ServerState;
use crate::server::problem::Problem;
use crate::server::turn::MOST_READ_BYTES;
use crate::{Client, Error, Missing, Result};

pub(super) async fn read_run(server: &ServerState, id: RunId) -> Result<Response, Problem> {
    let client = &server.client;
    let sizes = client.store.run_sizes(id).await?;
    let bytes = sizes.without_output + sizes.output;
    let turn = server.turns.take(bytes.min(MOST_READ_BYTES)).await?;
    // Nothing bounds the sum of a last parallel group's outputs, so they may have to come singly.
    if sizes.output <= sizes.largest_output || bytes <= MOST_READ_BYTES {
        return Ok((turn, axum::Json(client.get(id).await?)).into_response());
    }
    let run = client.get_without_output(id).await?;
    if run.status != RunStatus::Completed {
        return Ok((turn, axum::Json(run)).into_response());
    }
    let media_type = [(header::CONTENT_TYPE, "application/json")];
    let body = Body::from_stream(in_parts(client.clone(), run));
    Ok((turn, media_type, body).into_response())
}

/// The JSON of a completed `run`, with each output of its last group read when its place comes.
fn in_parts(client: Client, mut run: Run) -> impl Stream<Item = Result<String>> {
    let run_id = run.run_id;
    let placeholder = format!("\"{}\"", uuid::Uuid::now_v7());
    run.output = Some(Json::trusted(placeholder.as_str()));
    let text = serde_json::to_string(&run).expect("a run has string keys only");
    let (before, after) = text.rsplit_once(&placeholder).expect("it was put there");
    let before = stream::iter([Ok(format!("{before}{{"))]);
    let after = stream::iter([Ok(format!("}}{after}"))]);

    run.stages.retain(|stage| !stage.is_cleanup);
    let last_group = run.stages.last().map(|stage| stage.group);
    run.stages.retain(|stage| Some(stage.group) == last_group);
    let members = stream::iter(run.stages)
        .enumerate()
        .then(move |(index, stage)| {
            let client = client.clone();
            async move {
                let stage_id = stage.stage_id;
                let Some(output) = client.stage_output(run_id, &stage_id).await? else {
                    // A redrive came in between.
                    return Err(Error::from(Missing::Output { run_id, stage_id }));
                };
                let comma = if index > 0 { "," } else { "" };
                Ok(format!(
                    "{comma}{}:{output}",
                    serde_json::Value::from(stage_id)
                ))
            }
        });
    before.chain(members).chain(after)
}
