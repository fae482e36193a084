//! A worker of your own: expense reports are checked, approved by a person, and paid through a
//! bank's batch run.
//!
//! ```sh
//! cargo run --example expenses
//! hostpool run create expense --input '{"employee": "E-1042", "items": [{"what": "train", "cents": 48000}]}'
//! hostpool run signal RUN_ID approval --payload '{"approved": true, "by": "M-7"}'
//! ```

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use hostpool::{Context, Poll, Registry, Retry, Stage, StageError, StageResult, Workflow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Report {
    employee: String,
    items: Vec<Item>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Item {
    what: String,
    cents: u32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Policy {
    /// A report up to this total, with no flags, needs nobody's approval.
    auto_approve_cents: u64,
}

#[derive(Deserialize)]
struct Decision {
    approved: bool,
    by: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Approved {
    cents: u64,
    approved_by: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Payment {
    #[serde(flatten)]
    approved: Approved,
    reference: String,
}

const DAY: Duration = Duration::from_secs(24 * 3600);

async fn total(report: Report, _: Context) -> StageResult<u64> {
    Ok(report.items.iter().map(|item| u64::from(item.cents)).sum())
}

/// Flags each item that repeats an earlier one.
async fn audit(report: Report, context: Context) -> StageResult<Vec<String>> {
    let mut seen = std::collections::HashSet::new();
    let repeats = report
        .items
        .iter()
        .filter(|item| !seen.insert((&item.what, item.cents)));
    let flags: Vec<_> = repeats
        .map(|item| format!("{} is claimed twice", item.what))
        .collect();
    context.annotate("flags", &flags)?;
    Ok(flags)
}

/// Runs from the top when the signal comes, perhaps days later and on another pod. The step keeps
/// it from asking twice.
async fn approve((cents, flags): (u64, Vec<String>), context: Context) -> StageResult<Approved> {
    if cents <= context.config::<Policy>()?.auto_approve_cents && flags.is_empty() {
        return Ok(Approved {
            cents,
            approved_by: "policy".into(),
        });
    }
    let ask = || async {
        context.log(format!("asked a manager to approve {cents} cents"));
        Ok(())
    };
    context.step("ask", ask).await?;
    match context.signal("approval", 7 * DAY).await? {
        Decision { approved: true, by } => Ok(Approved {
            cents,
            approved_by: by,
        }),
        Decision { by, .. } => {
            Err(StageError::permanent(format!("{by} rejected the report")).code("REJECTED"))
        }
    }
}

/// A transfer that the bank has accepted. This example's bank is the clock: it settles a transfer
/// after a second.
#[derive(Serialize, Deserialize)]
struct Transfer {
    payment: Payment,
    settles_at: SystemTime,
}

async fn submit(approved: Approved, context: Context) -> StageResult<Transfer> {
    // The key is the same in every attempt, so a bank would not pay twice if this worker died right
    // here.
    let payment = Payment {
        approved,
        reference: context.idempotency_key("transfer"),
    };
    context.add_cost(0.25);
    Ok(Transfer {
        payment,
        settles_at: SystemTime::now() + Duration::from_secs(1),
    })
}

async fn check(transfer: Transfer, context: Context) -> StageResult<Option<Payment>> {
    if SystemTime::now() < transfer.settles_at {
        return Ok(None);
    }
    let report: Report = context.run_input().await?;
    context
        .artifact(
            "receipt.txt",
            format!(
                "Paid {} cents to {}\n",
                transfer.payment.approved.cents, report.employee
            ),
        )
        .await?;
    Ok(Some(transfer.payment))
}

fn main() -> ExitCode {
    let expense = Workflow::builder::<Report>("expense")
        .parallel((Stage::new("total", total), Stage::new("audit", audit)))
        .pipe(Stage::new("approve", approve).config(Policy {
            auto_approve_cents: 10_000,
        }))
        .pipe(
            Stage::polled(
                "pay",
                Poll::every(Duration::from_millis(500)).timeout(2 * DAY),
                submit,
                check,
            )
            .retry(Retry::attempts(5)),
        )
        .build();
    hostpool::worker(Registry::new().with(expense))
}
