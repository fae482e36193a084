//! An agent: it answers each message of a conversation in as many turns as that takes, calls its
//! tools as child runs, and ends when the user says so or has been silent for a day.
//!
//! ```sh
//! cargo run --example agent
//! hostpool run send --workflow agent --key ticket-7 --create --input null \
//!     chat --payload '"What is 2 plus 3 plus 37?"'
//! hostpool run send ticket-7 chat --payload '"bye"'
//! hostpool run wait ticket-7
//! ```

use std::process::ExitCode;
use std::time::Duration;

use hostpool::{Context, Registry, Stage, StageResult, Workflow};
use serde::{Deserialize, Serialize};

const PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// What the model wants next.
#[derive(Serialize, Deserialize)]
enum Thought {
    Add(i64, i64),
    Answer(String),
}

/// In place of a language model: it adds up the question's numbers, one tool call at a time.
fn think(question: &str, results: &[i64]) -> Thought {
    let words = question.split(|c: char| !c.is_ascii_digit());
    let mut numbers = words.filter_map(|word| word.parse().ok());
    let so_far = results.last().copied().unwrap_or(0);
    match numbers.nth(results.len()) {
        Some(next) => Thought::Add(so_far, next),
        None => Thought::Answer(format!("It is {so_far}.")),
    }
}

/// The agent's stage. It gives its answers.
pub async fn converse((): (), context: Context) -> StageResult<Vec<String>> {
    let mut answers = vec![];
    while let Some(question) = listen(&context, answers.len()).await? {
        answers.push(answer(&context, answers.len(), &question).await?);
    }
    Ok(answers)
}

/// The next question, unless the conversation is over.
async fn listen(context: &Context, round: usize) -> StageResult<Option<String>> {
    let message = async {
        let text: String = context
            .receive(&format!("message-{round}"), "chat", None)
            .await?;
        Ok((text != "bye").then_some(text))
    };
    let silence = async {
        context.sleep(&format!("silence-{round}"), PATIENCE).await?;
        Ok(None)
    };
    let race = context.race(&format!("listen-{round}"));
    race.or("message", message).or("silence", silence).await
}

async fn answer(context: &Context, round: usize, question: &str) -> StageResult<String> {
    let mut results = vec![];
    loop {
        let turn = format!("{round}-{}", results.len());
        let ask_model = || async {
            context.add_tokens(question.len() as u64);
            Ok(think(question, &results))
        };
        match context.step(&format!("think-{turn}"), ask_model).await? {
            Thought::Add(a, b) => {
                results.push(context.call(&format!("tool-{turn}"), "add", (a, b)).await?)
            }
            Thought::Answer(answer) => {
                context.log(&answer);
                return Ok(answer);
            }
        }
    }
}

/// The tool. As a workflow it has retries of its own, and another pool could serve it.
pub async fn add((a, b): (i64, i64), _: Context) -> StageResult<i64> {
    Ok(a.checked_add(b).ok_or("the sum is too large")?)
}

fn main() -> ExitCode {
    let agent = Workflow::builder("agent").pipe(Stage::new("converse", converse));
    let tool = Workflow::builder("add").pipe(Stage::new("add", add));
    hostpool::worker(Registry::new().with(agent.build()).with(tool.build()))
}
