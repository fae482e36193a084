//! Waiting for the first of several steps.

use std::collections::HashSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures::{FutureExt, future::BoxFuture};

use super::execution::{Begun, OpenRace, StepPlace, invalid};
use super::steps::{PLACE, decode};
use super::{Context, StageResult};
use crate::model::StepKind;

type Branch<'a, T> = BoxFuture<'a, StageResult<T>>;

/// The branches of a [race](Context::race). Await it for what the winner gives.
#[must_use = "a race does nothing until it is awaited"]
pub struct Race<'a, T> {
    context: &'a Context,
    name: String,
    labels: Vec<String>,
    branches: Vec<Branch<'a, T>>,
}

impl Context {
    /// Waits for the first of several branches to end a step, and remembers which that was.
    ///
    /// The winner goes on, and what it gives, an error too, is the race's. The other branches are
    /// dropped: they take no message, and their children are cancelled. What counts is when a thing
    /// happened, not when a worker saw it.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use hostpool::{Context, StageResult};
    /// async fn reply_or_silence(context: Context) -> StageResult<Option<String>> {
    ///     let reply = async { context.receive("reply", "chat", None).await.map(Some) };
    ///     let silence = async { context.sleep("hour", Duration::from_secs(3600)).await.map(|()| None) };
    ///     context.race("next").or("reply", reply).or("silence", silence).await
    /// }
    /// ```
    pub fn race<T>(&self, name: &str) -> Race<'_, T> {
        Race {
            context: self,
            name: name.into(),
            labels: vec![],
            branches: vec![],
        }
    }
}

impl<'a, T: Send + 'a> Race<'a, T> {
    /// Adds a branch. The winner is remembered by its `label`.
    pub fn or(
        mut self,
        label: &str,
        branch: impl Future<Output = StageResult<T>> + Send + 'a,
    ) -> Self {
        self.labels.push(label.into());
        self.branches.push(branch.boxed());
        self
    }

    async fn run(self) -> StageResult<T> {
        let Self {
            context,
            name,
            labels,
            mut branches,
        } = self;
        if labels.is_empty() || labels.iter().collect::<HashSet<_>>().len() < labels.len() {
            return Err(invalid(format!(
                "race {name} needs branches, each with a label of its own"
            )));
        }
        match context.begin(&name, StepKind::Race, None).await? {
            Begun::Open(step) => run_until_decided(context, step.race(labels), branches).await,
            Begun::Ended(winner) => {
                let winner: String = decode(&name, &winner?)?;
                let Some(index) = labels.iter().position(|label| *label == winner) else {
                    return Err(invalid(format!(
                        "race {name} was won by {winner}, and no longer has that branch"
                    )));
                };
                let branch = branches.swap_remove(index);
                drop(branches);
                branch.await
            }
        }
    }
}

/// Polls all the branches until one has won, and then that alone.
async fn run_until_decided<T: Send>(
    context: &Context,
    race: Arc<OpenRace>,
    branches: Vec<Branch<'_, T>>,
) -> StageResult<T> {
    let mut running = vec![];
    for (index, branch) in branches.into_iter().enumerate() {
        let lane = race.lane(index);
        let in_lane = async move {
            let given = PLACE.scope(StepPlace::in_lane(lane.clone()), branch).await;
            // It may have ended without a step.
            context.0.win(&lane, None).await;
            given
        };
        running.push((index, in_lane.boxed()));
    }
    poll_fn(|task| {
        let has_lost = |index: &usize| race.winner().is_some_and(|winner| winner != *index);
        for (index, branch) in &mut running {
            if !has_lost(index)
                && let Poll::Ready(given) = branch.poll_unpin(task)
            {
                return Poll::Ready(given);
            }
        }
        running.retain(|(index, _)| !has_lost(index));
        Poll::Pending
    })
    .await
}

impl<'a, T: Send + 'a> IntoFuture for Race<'a, T> {
    type Output = StageResult<T>;
    type IntoFuture = BoxFuture<'a, StageResult<T>>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}

impl<T> std::fmt::Debug for Race<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Race")
            .field("name", &self.name)
            .field("labels", &self.labels)
            .finish_non_exhaustive()
    }
}
