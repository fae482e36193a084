//! Tending children: counting their ends, waking their parents, and giving turns, cancellations and
//! redrives to pages of them.
//!
//! It needs no workflow code, so any program may do it. It locks sets, then parents, and never
//! waits for a child that it cancels.

use std::collections::HashSet;
use std::time::Duration;

use sqlx::FromRow;

use super::lock::LockedRuns;
use super::{Notice, Session, Store, reopen::Reopening};
use crate::Result;
use crate::model::children::{ChildSet, ChildState, Mode, Moved, Task};
use crate::model::transition::OpenRun;
use crate::model::{Cleanup, RunId, Usage};

/// One transaction takes this much news, and does a task for about this many children.
const NEWS_PAGE: i64 = 2000;
const TASK_PAGE: usize = 1000;
/// The pause after a child could not be cancelled because it was locked.
const HELD_UP: Duration = Duration::from_millis(20);

#[derive(FromRow)]
struct SetWithNews {
    #[sqlx(flatten)]
    set: ChildSet,
    news_ids: Vec<i64>,
}

#[derive(FromRow)]
struct News {
    set_id: i64,
    commands: Vec<Mode>,
    #[sqlx(json)]
    moved: Vec<Moved>,
}

/// A child that a task is for.
#[derive(FromRow)]
struct Picked {
    set_id: i64,
    run_id: RunId,
    ordinal: i32,
    state: ChildState,
    is_open: bool,
}

/// What a page of news came to.
pub(crate) struct Tended {
    /// Parents that were woken or charged, and children that were cancelled or redriven.
    pub runs: Vec<OpenRun>,
    /// Nothing waited for it.
    pub only_counted: bool,
}

/// One transaction's work.
struct Tending {
    tx: Session,
    sets: Vec<ChildSet>,
    runs: LockedRuns,
    is_held_up: bool,
}

impl Store {
    /// Acts on the news of children, until there is none or `time` is up.
    #[cfg(feature = "operator")]
    pub async fn tend_children(&self, time: Duration) -> Result<()> {
        let began = std::time::Instant::now();
        while self.tend_page(None).await?.is_some() && began.elapsed() < time {}
        Ok(())
    }

    /// Acts on the news of these runs' children, and of their descendants that this changes.
    pub(super) async fn tend_descendants(&self, mut parents: Vec<RunId>) -> Result<()> {
        while !parents.is_empty()
            && let Some(tended) = self.tend_page(Some(&parents)).await?
        {
            let with_children = tended.runs.iter().filter(|run| run.cursor.has_children);
            parents.extend(with_children.map(|run| run.cursor.run_id));
            parents.sort();
            parents.dedup();
        }
        Ok(())
    }

    /// Acts on a page of news: of any run's children, or of those of `parents`. Returns `None` if
    /// there was no news that nobody else has.
    pub async fn tend_page(&self, parents: Option<&[RunId]>) -> Result<Option<Tended>> {
        let mut tx = self.transaction().await?;
        let lock = sql_file!("child_lock_sets_with_news")
            .bind("parents", parents)
            .bind("page", NEWS_PAGE);
        let locked: Vec<SetWithNews> = tx.all(lock).await?;
        if locked.is_empty() {
            return tx.commit().await.map(|()| None);
        }
        let news_ids: Vec<_> = locked
            .iter()
            .flat_map(|set| &set.news_ids)
            .copied()
            .collect();
        let mut tending = Tending {
            tx,
            sets: locked.into_iter().map(|locked| locked.set).collect(),
            runs: LockedRuns::new(),
            is_held_up: false,
        };
        let spent = tending.take_news(news_ids).await?;
        tending.tell_parents(spent).await?;
        let with_work = tending.do_tasks().await?;

        let only_counted = with_work.is_empty() && !tending.sets.iter().any(ChildSet::is_done);
        let runs = self.finish(tending.tx, tending.runs, None).await?;
        for workflow in with_work {
            self.notify(Notice::Work(workflow));
        }
        if tending.is_held_up {
            tokio::time::sleep(HELD_UP).await;
        }
        Ok(Some(Tended { runs, only_counted }))
    }
}

impl Tending {
    /// The sets are in the order of their ids.
    fn set(&mut self, id: i64) -> &mut ChildSet {
        let index = self.sets.partition_point(|set| set.id < id);
        &mut self.sets[index]
    }

    /// Brings the sets' counts up to date. Returns what each parent's children have spent meanwhile.
    async fn take_news(&mut self, ids: Vec<i64>) -> Result<Vec<(RunId, Usage)>> {
        let take = sql_file!("child_take_news").bind("ids", ids);
        let mut spent = vec![];
        for news in self.tx.all::<News>(take).await? {
            let set = self.set(news.set_id);
            for moved in &news.moved {
                set.count(moved);
                if moved.usage != Usage::default() {
                    spent.push((set.run_id, moved.usage));
                }
            }
            for command in news.commands {
                set.obey(command);
            }
        }
        Ok(spent)
    }

    async fn tell_parents(&mut self, spent: Vec<(RunId, Usage)>) -> Result<()> {
        let ended = || {
            self.sets
                .iter()
                .filter(|set| set.is_done() && !set.children.is_detached)
        };
        let parents = ended()
            .map(|set| set.run_id)
            .chain(spent.iter().map(|(id, _)| *id));
        self.runs = self.tx.lock_runs(parents.collect()).await?;
        self.tx.read_all_branches(&mut self.runs).await?;
        for set in ended() {
            if let Some(parent) = self.runs.get_mut(&set.run_id) {
                parent.children_ended(set.position, &set.children.step);
            }
        }
        let mut of_finished = vec![];
        for (parent, usage) in spent {
            match self.runs.get_mut(&parent) {
                Some(parent) => parent.spend(usage),
                None => of_finished.push((parent, usage)),
            }
        }
        if !of_finished.is_empty() {
            let add = sql_file!("result_add_usage").table("spent", &of_finished, |table| {
                table
                    .column("run_id", |(parent, _)| *parent)
                    .column("cost", |(_, usage)| usage.cost)
                    .column("tokens", |(_, usage)| usage.tokens)
            });
            self.tx.execute(add).await?;
        }
        Ok(())
    }

    /// Does each set's next task, and saves the sets. Returns the workflows that have new jobs.
    async fn do_tasks(&mut self) -> Result<HashSet<String>> {
        let page = TASK_PAGE.div_ceil(self.sets.len()) as i32;
        let mut tasks = vec![];
        for set in &mut self.sets {
            tasks.extend(
                set.next_task(page)
                    .map(|task| (set.id, set.next_ordinal, task)),
            );
        }
        let mut with_work = HashSet::new();
        let mut unfinished = vec![];
        if !tasks.is_empty() {
            let picked = self.pick(&tasks).await?;
            let skipped = self.cancel(&picked).await?;
            self.give_turns(&picked).await?;
            self.redrive(&picked).await?;
            for (id, _, task) in tasks {
                let own: Vec<_> = picked.iter().filter(|child| child.set_id == id).collect();
                let first_skipped = own.iter().find(|child| skipped.contains(&child.run_id));
                let after_page = own
                    .get(task.limit as usize - 1)
                    .map(|last| last.ordinal + 1);
                let set = self.set(id);
                set.advance(first_skipped.map(|child| child.ordinal).or(after_page));
                with_work.insert(set.children.workflow.clone());
                if set.is_done() || set.next_task(page).is_some() {
                    unfinished.push(id);
                }
            }
        }
        self.save(unfinished).await?;
        Ok(with_work)
    }

    async fn pick(&mut self, tasks: &[(i64, i32, Task)]) -> Result<Vec<Picked>> {
        let pick = sql_file!("child_list_for_tasks").table("tasks", tasks, |table| {
            table
                .column("set_id", |(id, ..)| *id)
                .column("first", |(_, first, _)| *first)
                .column("one_state", |(.., task)| task.states[0])
                .column("other_state", |(.., task)| task.states[1])
                .column("size", |(.., task)| task.limit)
        });
        self.tx.all(pick).await
    }

    /// Returns the children that were locked, which a later page must take up.
    async fn cancel(&mut self, picked: &[Picked]) -> Result<HashSet<RunId>> {
        let mut doomed = vec![];
        for child in picked.iter().filter(|child| child.is_open) {
            match self.set(child.set_id).mode {
                Mode::Cancel => doomed.push((child, Cleanup::Run)),
                Mode::Force => doomed.push((child, Cleanup::Skip)),
                Mode::Run | Mode::Redrive => {}
            }
        }
        let ids = doomed.iter().map(|(child, _)| child.run_id);
        let ids = ids.filter(|id| !self.runs.contains_key(id)).collect();
        let mut locked = self.tx.lock_free_runs(ids).await?;
        self.tx.read_all_branches(&mut locked).await?;
        self.runs.append(&mut locked);

        let mut skipped = HashSet::new();
        for (child, cleanup) in doomed {
            let parent = self.set(child.set_id).run_id;
            match self.runs.get_mut(&child.run_id) {
                Some(run) => run.cancel(
                    Some(&format!("its parent {parent} no longer waits for it")),
                    cleanup,
                ),
                None => self.is_held_up = skipped.insert(child.run_id),
            }
        }
        Ok(skipped)
    }

    async fn give_turns(&mut self, picked: &[Picked]) -> Result<()> {
        let mut turns = vec![];
        for child in picked {
            let set = self.set(child.set_id);
            if set.mode == Mode::Run {
                set.shift(ChildState::Waiting, ChildState::Open, 1);
                turns.push((
                    child.run_id,
                    set.children.workflow.clone(),
                    set.is_recursive,
                ));
            }
        }
        if turns.is_empty() {
            return Ok(());
        }
        let release = sql_file!("child_give_turns").table("turns", &turns, |table| {
            table
                .column("run_id", |(id, ..)| *id)
                .column("workflow", |(_, workflow, _)| workflow.as_str())
                .column("is_recursive", |(.., is_recursive)| *is_recursive)
        });
        self.tx.execute(release).await
    }

    async fn redrive(&mut self, picked: &[Picked]) -> Result<()> {
        let is_redriven = |child: &&Picked| self.set(child.set_id).mode == Mode::Redrive;
        let children: Vec<_> = picked.iter().filter(is_redriven).collect();
        if children.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = children.iter().map(|child| child.run_id).collect();
        let mut reopened = self.tx.reopen(&ids, Reopening::Children).await?;
        for child in children {
            if reopened.contains_key(&child.run_id) {
                self.set(child.set_id)
                    .shift(child.state, ChildState::Waiting, 1);
            }
        }
        let wait = sql!("UPDATE child SET state = 'WAITING' WHERE run_id = ANY ($runs)");
        self.tx
            .execute(wait.bind("runs", reopened.keys().copied().collect::<Vec<_>>()))
            .await?;
        self.runs.append(&mut reopened);
        Ok(())
    }

    /// The `unfinished` sets get news, so that the next page takes them up.
    async fn save(&mut self, unfinished: Vec<i64>) -> Result<()> {
        let save = sql_file!("child_save_sets")
            .bind("unfinished", unfinished)
            .table("sets", &self.sets, |table| {
                table
                    .column("id", |set| set.id)
                    .column("waiting", |set| set.children.waiting)
                    .column("open", |set| set.children.open)
                    .column("completed", |set| set.children.completed)
                    .column("failed", |set| set.children.failed)
                    .column("cancelled", |set| set.children.cancelled)
                    .column("mode", |set| set.mode)
                    .column("next_ordinal", |set| set.next_ordinal)
                    .column("wants_redrive", |set| set.wants_redrive)
                    .column("first_failure", |set| set.first_failure)
                    .column("is_done", ChildSet::is_done)
                    .column("ended_at", |set| set.ended_at)
            });
        self.tx.execute(save).await
    }
}
