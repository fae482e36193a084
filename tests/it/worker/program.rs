//! A worker in a runtime of its own, with set-up that it awaits and options that it sets in code.

use hostpool::{
    BoxError, Context, Failure, HostOptions, Registry, RunId, Stage, Timestamp, Worker, Workflow,
};

struct Greeting(String);

/// The engine's own types can be part of an input.
#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Incident {
    run: RunId,
    at: Timestamp,
    failure: Failure,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let worker = Worker::from_args()?;
    let greeting = Greeting(tokio::fs::read_to_string("greeting.txt").await?);

    let greet = Stage::new("greet", async |incident: Incident, context: Context| {
        Ok(format!(
            "{} {}",
            context.state::<Greeting>()?.0,
            incident.failure.code
        ))
    });
    let make = Stage::new("make", async |bytes: usize, _: Context| {
        Ok("x".repeat(bytes))
    });
    let measure = Stage::new("measure", async |text: String, _: Context| {
        // All that have an input would have it at once.
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        Ok(text.len())
    });
    let registry = Registry::new()
        .with(Workflow::builder("greet").pipe(greet).build())
        .with(Workflow::builder("large").pipe(make).pipe(measure).build())
        .with_state(greeting);

    let options = HostOptions {
        concurrency: Some(17),
        max_attempts: Some(1),
        ..HostOptions::default()
    };
    Ok(worker
        .run_with(registry, |host| host.options(options))
        .await?)
}
