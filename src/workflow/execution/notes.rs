//! What a stage has to write beside its outcome: its journal, its steps and what it has spent.

use std::collections::{HashMap, VecDeque};

use tokio::sync::oneshot;

use super::{Execution, claim_lost};
use crate::model::report::Notes;
use crate::model::{Entry, Level, StepRecord, Timestamp, Usage, limits};
use crate::{StageError, StageResult};

/// One write takes journal entries of about this many bytes.
const PAGE_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct Notebook {
    entries: VecDeque<(Timestamp, Entry)>,
    /// Of those entries.
    bytes: usize,
    /// By name: one statement cannot write a step twice, so a later record replaces an unwritten
    /// one.
    steps: HashMap<String, StepRecord>,
    usage: Usage,
    /// The steps that go on once their records are written.
    on_written: Vec<CommittingStep>,
    /// Entries from outside any step during a replay. If a recorded step follows them, an earlier
    /// execution has made them too.
    maybe_repeats: Vec<(Timestamp, Entry)>,
    log_bytes: usize,
    annotation_bytes: usize,
    is_skipped: bool,
}

/// A step that waits for its record to be committed.
pub(crate) struct CommittingStep {
    call: u64,
    go_on: oneshot::Sender<()>,
}

/// Notes that are on their way to the database.
pub(crate) struct Page {
    pub notes: Notes,
    /// For [`Execution::mark_written`].
    pub on_written: Vec<CommittingStep>,
}

impl Notebook {
    /// A recorded step has been reached.
    pub fn drop_repeats(&mut self) {
        for (_, entry) in std::mem::take(&mut self.maybe_repeats) {
            match entry {
                Entry::Log { .. } => self.log_bytes -= entry.bytes(),
                Entry::Annotation { .. } => self.annotation_bytes -= entry.bytes(),
                _ => {}
            }
        }
    }

    /// The execution has gone another way than those before it.
    pub fn keep_maybe_repeats(&mut self) {
        for (at, entry) in std::mem::take(&mut self.maybe_repeats) {
            self.push(at, entry);
        }
    }

    fn put_step(&mut self, record: StepRecord) {
        self.steps.insert(record.name.clone(), record);
    }

    fn push(&mut self, at: Timestamp, entry: Entry) {
        let is_progress = |entry: &Entry| matches!(entry, Entry::Progress { .. });
        if is_progress(&entry)
            && let Some((_, outdated)) = self.entries.pop_back_if(|(_, last)| is_progress(last))
        {
            self.bytes -= outdated.bytes();
        }
        self.bytes += entry.bytes();
        self.entries.push_back((at, entry));
    }

    fn take_page(&mut self) -> Page {
        let mut notes = Notes {
            usage: std::mem::take(&mut self.usage),
            is_skipped: self.is_skipped,
            ..Notes::default()
        };
        let rest = self.bytes.saturating_sub(PAGE_BYTES);
        while self.bytes > rest
            && let Some((at, entry)) = self.entries.pop_front()
        {
            self.bytes -= entry.bytes();
            notes.entries.push((at, entry));
        }
        // Steps go last, so that a replay drops only entries that have been written.
        let mut on_written = vec![];
        if self.entries.is_empty() {
            notes.steps = std::mem::take(&mut self.steps).into_values().collect();
            on_written = std::mem::take(&mut self.on_written);
        }
        Page { notes, on_written }
    }
}

impl Execution {
    /// Adds a line to the log, as far as its limit allows.
    pub fn log(&self, level: Level, message: String, is_in_step: bool) {
        let line = Entry::Log {
            level,
            message: limits::clip(message),
        };
        let mut state = self.state.lock();
        let log_bytes = &mut state.notebook.log_bytes;
        if *log_bytes > limits::LOG_BYTES {
            return;
        }
        let line = if *log_bytes + line.bytes() > limits::LOG_BYTES {
            *log_bytes = usize::MAX;
            let too_large = limits::too_large("this log", limits::LOG_BYTES);
            Entry::Log {
                level: Level::Warn,
                message: format!("{too_large}; the rest is dropped"),
            }
        } else {
            *log_bytes += line.bytes();
            line
        };
        drop(state);
        self.note(line, is_in_step);
    }

    pub fn annotate(&self, annotation: Entry, is_in_step: bool) -> StageResult<()> {
        {
            let total = &mut self.state.lock().notebook.annotation_bytes;
            if *total + annotation.bytes() > limits::LOG_BYTES {
                let too_large = limits::too_large("the sum of its annotations", limits::LOG_BYTES);
                return Err(StageError::permanent(too_large));
            }
            *total += annotation.bytes();
        }
        self.note(annotation, is_in_step);
        Ok(())
    }

    /// Adds to the journal, unless a replay only repeats the entry.
    pub fn note(&self, entry: Entry, is_in_step: bool) {
        let now = self.store().now();
        let mut state = self.state.lock();
        if state.steps.is_replaying() && !is_in_step {
            let held = &mut state.notebook.maybe_repeats;
            if matches!(entry, Entry::Progress { .. }) {
                held.pop_if(|(_, last)| matches!(last, Entry::Progress { .. }));
            }
            held.push((now, entry));
        } else {
            state.notebook.push(now, entry);
            self.noted.notify_one();
        }
    }

    /// Has the stage recorded as skipped when it completes.
    #[cfg(feature = "yaml")]
    pub fn skip(&self) {
        self.state.lock().notebook.is_skipped = true;
    }

    pub fn spend(&self, usage: Usage) {
        self.state.lock().notebook.usage += usage;
        self.noted.notify_one();
    }

    /// The size of the journal entries that wait to be written.
    #[cfg(feature = "yaml")]
    pub fn unwritten_bytes(&self) -> usize {
        self.state.lock().notebook.bytes
    }

    #[cfg(feature = "yaml")]
    pub async fn wait_until_written(&self, bytes: usize) {
        const LOOK_AGAIN: std::time::Duration = std::time::Duration::from_millis(10);
        let is_behind = || self.unwritten_bytes() > bytes && !self.ended.is_cancelled();
        if is_behind() {
            self.engine_call(async {
                while is_behind() {
                    tokio::time::sleep(LOOK_AGAIN).await;
                }
            })
            .await;
        }
    }

    /// Whether a step has ended since the last write.
    pub fn has_unwritten_progress(&self) -> bool {
        let steps = &self.state.lock().notebook.steps;
        steps.values().any(|step| step.finished_at.is_some())
    }

    /// Whether [`take_page`](Self::take_page) would leave entries behind.
    pub fn has_more_than_a_page(&self) -> bool {
        self.state.lock().notebook.bytes > PAGE_BYTES
    }

    /// The notes to write next.
    pub fn take_page(&self) -> Page {
        let notebook = &mut self.state.lock().notebook;
        let page = notebook.take_page();
        if !notebook.entries.is_empty() {
            self.urgent.notify_one();
        }
        page
    }

    /// The stage's code has ended, so no recorded step follows what it noted last.
    pub fn close_notes(&self) {
        let mut state = self.state.lock();
        state.steps.end_replay();
        state.notebook.keep_maybe_repeats();
    }

    /// Has `record` written soon.
    pub(super) fn note_step(&self, record: StepRecord) {
        self.state.lock().notebook.put_step(record);
        self.noted.notify_one();
    }

    /// Has `record` written at once, and waits until that is committed.
    pub(super) async fn commit_step(&self, record: StepRecord) {
        self.commit_steps([record]).await;
    }

    /// The same for several, in one transaction.
    pub(super) async fn commit_steps(&self, records: impl IntoIterator<Item = StepRecord>) {
        let (go_on, written) = oneshot::channel();
        {
            let state = &mut *self.state.lock();
            let call = state.calls.begin();
            for record in records {
                state.notebook.put_step(record);
            }
            state
                .notebook
                .on_written
                .push(CommittingStep { call, go_on });
        }
        self.urgent.notify_one();
        self.or_halt(async { written.await.map_err(|_| claim_lost()) })
            .await;
    }

    /// Lets the steps of a page go on.
    pub fn mark_written(&self, steps: Vec<CommittingStep>) {
        for step in steps {
            // Ended here, since the stage may not poll that step again for a long time.
            self.state.lock().calls.end(step.call);
            let _ = step.go_on.send(());
            self.idle.notify_one();
        }
    }
}
