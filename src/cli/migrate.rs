//! `hostpool migrate`.

use serde_json::json;

use super::Context;
use crate::Result;
use crate::readable::count;

pub(super) async fn run(context: &Context) -> Result<()> {
    let applied = context.client()?.migrate().await?;
    let schema = &context.given.schema;
    context.output.print(
        &json!({"schema": schema, "applied": applied}),
        |_| match applied {
            0 => format!("schema {schema} is up to date"),
            _ => format!("applied {} to schema {schema}", count(applied, "migration")),
        },
    )
}
