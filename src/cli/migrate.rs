//! `hostpool migrate`.

use serde_json::json;

use super::Invocation;
use crate::Result;
use crate::readable::count;

pub(super) async fn run(invocation: &Invocation) -> Result<()> {
    let applied = invocation.client()?.migrate().await?;
    let schema = &invocation.given.schema;
    invocation.output.print(
        &json!({"schema": schema, "applied": applied}),
        |_| match applied {
            0 => format!("schema {schema} is up to date"),
            _ => format!("applied {} to schema {schema}", count(applied, "migration")),
        },
    )
}
