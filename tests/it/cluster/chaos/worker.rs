//! The fault suite's worker. Each stage signs the ledger, and the run's number decides how it
//! behaves.

mod record;

use std::env;
use std::io::Write;
use std::net::TcpStream;
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Duration;

use hostpool::{Context, Registry, Retry, Stage, StageError, StageResult, Workflow};
use record::{Execution, STAGES, Trail, now};
use tokio::time::sleep;

/// The ledger never answers, so the kernel delivers what was written here even if this process is
/// killed.
static LEDGER: LazyLock<parking_lot::Mutex<TcpStream>> = LazyLock::new(|| {
    TcpStream::connect(env::var("LEDGER_ADDRESS").unwrap())
        .unwrap()
        .into()
});

fn version() -> String {
    env::var("LEDGER_VERSION").expect("this build is broken on purpose")
}

/// Writes this execution to the ledger, and returns the trail with its mark.
fn sign(context: &Context, number: u32, mut marks: Vec<u32>) -> Trail {
    let execution = Execution {
        run: context.run_id().to_string().parse().unwrap(),
        position: STAGES
            .iter()
            .position(|&stage| stage == context.stage_id())
            .unwrap(),
        attempt: context.attempt(),
        mark: rand::random(),
        version: version(),
        pod: env::var("HOSTNAME").unwrap(),
        began: now(),
    };
    LEDGER
        .lock()
        .write_all((serde_json::to_string(&execution).unwrap() + "\n").as_bytes())
        .unwrap();
    marks.push(execution.mark);
    Trail {
        number,
        marks,
        ballast: String::new(),
    }
}

/// Takes a while, so that every fault finds stages under way. A few outlast a lease and the
/// shutdown timeout.
async fn open(number: u32, context: Context) -> StageResult<Trail> {
    let trail = sign(&context, number, Vec::new());
    sleep(Duration::from_millis(if number.is_multiple_of(25) {
        5_000
    } else {
        u64::from(number % 200)
    }))
    .await;
    Ok(trail)
}

/// Sometimes fails its first attempt.
async fn left(input: Trail, context: Context) -> StageResult<Trail> {
    let trail = sign(&context, input.number, input.marks);
    if input.number % 50 == 1 && context.attempt() == 1 {
        Err(StageError::new("a planned failure"))
    } else {
        Ok(trail)
    }
}

/// Sometimes suspends first, and sometimes has an output that needs a blob.
async fn right(input: Trail, context: Context) -> StageResult<Trail> {
    if input.number % 50 == 2 {
        context.sleep("nap", Duration::from_secs(3)).await?;
    }
    let ballast = "#".repeat(if input.number % 200 == 3 { 70_000 } else { 0 });
    Ok(Trail {
        ballast,
        ..sign(&context, input.number, input.marks)
    })
}

async fn close((left, right): (Trail, Trail), context: Context) -> StageResult<Trail> {
    Ok(sign(
        &context,
        left.number,
        [&left.marks, &right.marks[1..]].concat(),
    ))
}

fn main() -> ExitCode {
    let retry = Retry::attempts(2).delay(Duration::from_millis(500));
    let workflow = Workflow::builder("ledger")
        .version(version())
        .pipe(Stage::new(STAGES[0], open))
        .parallel((
            Stage::new(STAGES[1], left).retry(retry),
            Stage::new(STAGES[2], right),
        ))
        .pipe(Stage::new(STAGES[3], close))
        .build();
    hostpool::worker(Registry::new().with(workflow))
}
