//! What a replay sees: remembered failures, counts of attempts, and notes that are not repeated.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use hostpool::client::{Entry, RedriveFrom};
use hostpool::testing::TestKit;
use hostpool::{Context, NewRun, Poll, Retry, Run, RunId, RunStatus, StageError, StageResult};
use serde_json::{Value, json};

use super::support::*;

/// The side effects of a test's steps, in order.
#[derive(Clone, Default)]
struct Effects(Arc<Mutex<Vec<String>>>);

impl Effects {
    /// Notes one, and says how many of its name there have been.
    fn add(&self, name: &str) -> usize {
        let mut all = self.0.lock().unwrap();
        all.push(name.into());
        all.iter().filter(|done| *done == name).count()
    }

    fn all(&self) -> String {
        self.0.lock().unwrap().join(" ")
    }

    /// A step's body that fails its first `failures` times.
    async fn flaky(&self, name: &str, failures: usize) -> StageResult<usize> {
        match self.add(name) {
            n if n <= failures => Err(StageError::new(format!("{name} failed {n} times"))),
            n => Ok(n),
        }
    }
}

/// A kit whose workflow is one stage with this body and the default policy of three attempts.
async fn kit_with<F>(
    body: impl Fn(Context, Effects) -> F + Send + Sync + 'static,
) -> (TestKit, Effects)
where
    F: Future<Output = StageResult<Value>> + Send + 'static,
{
    let effects = Effects::default();
    let shared = effects.clone();
    let workflow = chain([stage("a", move |_, context| body(context, shared.clone()))]);
    (
        TestKit::start(registry(&[&workflow])).await.unwrap(),
        effects,
    )
}

async fn run(kit: &TestKit) -> Run {
    within("the run", kit.run(NewRun::new("w", ())))
        .await
        .unwrap()
}

async fn redrive(kit: &TestKit, id: RunId) -> Run {
    kit.client()
        .redrive(id, RedriveFrom::Failure)
        .await
        .unwrap();
    within("the run", kit.settle(id)).await.unwrap()
}

async fn log_of(kit: &TestKit, id: RunId) -> Vec<String> {
    let entries = kit.client().logs(id, 0, 9999).await.unwrap();
    let message = |entry| match entry {
        Entry::Log { message, .. } => Some(message),
        _ => None,
    };
    entries
        .into_iter()
        .filter_map(|line| message(line.entry))
        .collect()
}

#[tokio::test]
async fn a_saga_that_has_refunded_never_ships_not_even_in_a_redrive() {
    let (kit, effects) = kit_with(async |context, effects| {
        let ship = || async {
            match effects.add("ship") {
                1 => Err(StageError::permanent("out of stock").code("NO_STOCK")),
                _ => Ok(()),
            }
        };
        let Err(error) = context.step("ship", ship).await else {
            return Ok(json!("shipped"));
        };
        context
            .step("refund", || effects.flaky("refund", 0))
            .await?;
        context.sleep("cool-off", HOUR).await?;
        Err(error)
    })
    .await;

    let first = run(&kit).await;
    assert_eq!(end_of(&first), "NO_STOCK: out of stock");
    assert_eq!(end_of(&redrive(&kit, first.run_id).await), end_of(&first));
    assert_eq!(effects.all(), "ship refund");
    let steps = kit.client().steps(first.run_id).await.unwrap();
    assert_eq!(steps[0].error, first.error);
}

#[tokio::test]
async fn a_step_is_retried_before_its_stage_sees_the_error() {
    let (kit, effects) = kit_with(async |context, effects| {
        let by_the_stage = context.step("a", || effects.flaky("a", 9)).await;
        let patient = context
            .step_with("b", Retry::attempts(5), || effects.flaky("b", 4))
            .await?;
        let hasty = context
            .step_with("c", Retry::attempts(1), || effects.flaky("c", 9))
            .await;
        context.sleep("replay", HOUR).await?;
        let message = |failed: StageResult<usize>| failed.unwrap_err().failure().message.clone();
        Ok(json!([message(by_the_stage), patient, message(hasty)]))
    })
    .await;

    let run = run(&kit).await;

    assert_eq!(end_of(&run), r#"["a failed 3 times",5,"c failed 1 times"]"#);
    assert_eq!(effects.all(), "a a a b b b b b c");
    assert_eq!(kit.client().attempts(run.run_id).await.unwrap().len(), 6);
}

#[tokio::test]
async fn a_redrive_tries_the_step_again_that_stopped_the_run() {
    let (kit, effects) = kit_with(async |context, effects| {
        context.step("a", || effects.flaky("a", 0)).await?;
        Ok(json!(context.step("b", || effects.flaky("b", 5)).await?))
    })
    .await;

    let failed = run(&kit).await;
    assert_eq!(end_of(&failed), "STAGE_FAILED: b failed 3 times");
    assert_eq!(end_of(&redrive(&kit, failed.run_id).await), "6");
    assert_eq!(effects.all(), "a b b b b b b");
}

#[tokio::test]
async fn a_failure_stays_handled_when_the_run_is_cancelled_in_the_next_step() {
    let (kit, effects) = kit_with(async |context, effects| {
        let once = Retry::attempts(1);
        if context
            .step_with("ship", once, || effects.flaky("ship", 1))
            .await
            .is_ok()
        {
            return Ok(json!("shipped"));
        }
        let refund = || async {
            if effects.add("refund") == 1 {
                std::future::pending::<()>().await;
            }
            Ok("refunded".to_owned())
        };
        Ok(json!(context.step("refund", refund).await?))
    })
    .await;
    let id = kit
        .client()
        .create(NewRun::new("w", ()))
        .await
        .unwrap()
        .run_id;
    until("the refund begins", async || effects.all() == "ship refund").await;

    kit.client().cancel(id, None).await.unwrap();

    assert_eq!(end_of(&redrive(&kit, id).await), r#""refunded""#);
}

#[tokio::test]
async fn steps_inside_and_beside_each_other_retry_by_themselves() {
    let (kit, effects) = kit_with(async |context, effects| {
        let outer = context.step("outer", || async {
            let inner = context.step("inner", || effects.flaky("inner", 2)).await;
            Ok(inner.unwrap_or(0))
        });
        let beside = context.step("beside", || effects.flaky("beside", 1));
        Ok(json!(tokio::try_join!(outer, beside)?))
    })
    .await;

    assert_eq!(end_of(&run(&kit).await), "[3,2]");
    assert_eq!(effects.all().split(' ').count(), 5);
}

#[tokio::test]
async fn progress_starts_the_count_of_attempts_again() {
    let (kit, _) = kit_with(async |context, effects| {
        for n in 0..10 {
            let name = format!("step-{n}");
            context.step(&name, || effects.flaky(&name, 1)).await?;
            // So does the stage's own code fail, once after each step.
            effects.flaky(&format!("after-{n}"), 1).await?;
        }
        let check = || async {
            match effects.add("poll") {
                n if n % 5 == 0 => Err(StageError::new("a hiccup")),
                n => Ok((n > 40).then_some(n)),
            }
        };
        Ok(json!(
            context.wait_for("poll", Poll::every(HOUR), check).await?
        ))
    })
    .await;

    assert_eq!(end_of(&run(&kit).await), "41");
}

#[tokio::test]
async fn without_progress_the_attempts_run_out() {
    let (kit, effects) = kit_with(async |context, effects| {
        context.step("a", || effects.flaky("a", 0)).await?;
        context.sleep("nap", HOUR).await?;
        Ok(json!(effects.flaky("after", 99).await?))
    })
    .await;

    assert_eq!(run(&kit).await.status, RunStatus::Failed);
    assert_eq!(effects.all(), "a after after after");
}

#[tokio::test]
async fn a_replay_repeats_no_line_and_loses_none() {
    let (kit, _) = kit_with(async |context, effects| {
        for n in 0..50 {
            context.log(format!("turn {n}"));
            context.annotate("turn", n)?;
            // The first replay goes another way, and what it says there is news.
            if n == 0 && effects.add("top") == 2 {
                context.log("cannot connect");
                return Err(StageError::new("no connection"));
            }
            context
                .sleep(&format!("nap-{n}"), Duration::from_secs(60))
                .await?;
        }
        Ok(json!("done"))
    })
    .await;

    let id = run(&kit).await.run_id;

    let mut expected: Vec<_> = (0..50).map(|n| format!("turn {n}")).collect();
    expected.splice(1..1, ["turn 0".into(), "cannot connect".into()]);
    assert_eq!(log_of(&kit, id).await, expected);
    assert_eq!(kit.client().annotations(id).await.unwrap().len(), 51);
}

#[tokio::test]
async fn results_that_are_too_many_to_read_at_once_are_replayed_all_the_same() {
    let (kit, effects) = kit_with(async |context, effects| {
        let mut texts = String::new();
        for letter in 'a'..='z' {
            let body = || async {
                effects.add("step");
                Ok(letter.to_string().repeat(60_000))
            };
            texts += &context.step(&letter.to_string(), body).await?[..1];
        }
        context.sleep("replay", HOUR).await?;
        Ok(json!(texts))
    })
    .await;

    assert_eq!(end_of(&run(&kit).await), r#""abcdefghijklmnopqrstuvwxyz""#);
    assert_eq!(effects.all().split(' ').count(), 26);
}

#[tokio::test]
async fn a_step_is_retried_while_others_stand_unpolled_in_a_stream() {
    let (kit, _) = kit_with(async |context, effects| {
        let fetch = async |n: u64| {
            let body = || async move {
                tokio::time::sleep(Duration::from_millis(20 * n)).await;
                Ok(n)
            };
            context.step(&format!("fetch-{n}"), body).await
        };
        let mut fetched: FuturesUnordered<_> = (0..3).map(fetch).collect();
        let mut sum = 0;
        while let Some(n) = fetched.next().await {
            let n = n?;
            sum += n;
            context
                .step(&format!("save-{n}"), || effects.flaky("save", 1))
                .await?;
        }
        Ok(json!(sum))
    })
    .await;

    assert_eq!(end_of(&run(&kit).await), "3");
}

#[tokio::test]
async fn a_task_that_a_stage_has_spawned_does_no_step_after_its_execution() {
    let (kit, effects) = kit_with(async |context, effects| {
        let task = async move {
            context.sleep("nap", Duration::from_millis(200)).await?;
            context.step("send", || effects.flaky("send", 0)).await?;
            // By now the first execution's task has long had its chance.
            tokio::time::sleep(Duration::from_millis(1200)).await;
            Ok(Value::Null)
        };
        tokio::spawn(task).await?
    })
    .await;

    assert_eq!(run(&kit).await.status, RunStatus::Completed);
    assert_eq!(effects.all(), "send");
}
