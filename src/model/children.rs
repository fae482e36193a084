//! The children of one step, and the rule for what is done to them next.

use serde::{Deserialize, Serialize};

use super::{Cleanup, RunId, Timestamp, Usage};

/// The children that one `call`, `map` or `start` step has made.
#[derive(Clone, Debug, PartialEq, Serialize, sqlx::FromRow)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Children {
    /// The parent's stage.
    pub stage_id: String,
    /// The step's name.
    pub step: String,
    /// The children's workflow.
    pub workflow: String,
    /// How many there are.
    pub total: i32,
    /// How many wait for their turn under `maxConcurrent`.
    pub waiting: i32,
    /// How many have had their turn, and have not ended.
    pub open: i32,
    /// How many have completed.
    pub completed: i32,
    /// How many have failed.
    pub failed: i32,
    /// How many were cancelled.
    pub cancelled: i32,
    /// The parent neither waits for them nor cancels them.
    pub is_detached: bool,
    /// A redrive or a move has started their step afresh.
    pub is_superseded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, sqlx::Type)]
#[serde(rename_all = "UPPERCASE")]
#[sqlx(type_name = "text", rename_all = "UPPERCASE")]
pub(crate) enum ChildState {
    Waiting,
    Open,
    Completed,
    Failed,
    Cancelled,
}

/// What is being done to a set's children. All but `Run` are also the commands that start that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub(crate) enum Mode {
    Run,
    Cancel,
    Force,
    Redrive,
}

impl From<Cleanup> for Mode {
    fn from(cleanup: Cleanup) -> Self {
        match cleanup {
            Cleanup::Run => Self::Cancel,
            Cleanup::Skip => Self::Force,
        }
    }
}

/// A row of `child_set`.
#[derive(Clone, Debug, sqlx::FromRow)]
pub(crate) struct ChildSet {
    pub id: i64,
    pub run_id: RunId,
    pub position: Option<i32>,
    #[sqlx(flatten)]
    pub children: Children,
    pub max_concurrent: Option<i32>,
    pub stops_at_failure: bool,
    pub is_recursive: bool,
    pub mode: Mode,
    /// The mode has been applied to the children before this one.
    pub next_ordinal: i32,
    /// A redrive begins once the cancellation before it is over.
    pub wants_redrive: bool,
    /// The ordinal of the child that stopped the others.
    pub first_failure: Option<i32>,
    /// When the last child ended, while none is open.
    pub ended_at: Option<Timestamp>,
}

/// Children of one set that have gone from one state to another.
#[derive(Debug, Deserialize)]
pub(crate) struct Moved {
    pub from: ChildState,
    pub to: ChildState,
    pub count: i32,
    pub first_ordinal: i32,
    pub last_ended_at: Option<Timestamp>,
    /// What they have spent since they were last counted.
    #[serde(flatten)]
    pub usage: Usage,
}

/// Work on up to `limit` children from the set's `next_ordinal` on, of those in `states`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Task {
    pub mode: Mode,
    pub states: [ChildState; 2],
    pub limit: i32,
}

impl ChildSet {
    /// Counts children that have moved, and stops the rest at a failure if the set is to.
    pub fn count(&mut self, moved: &Moved) {
        self.shift(moved.from, moved.to, moved.count);
        self.ended_at = self.ended_at.max(moved.last_ended_at);
        let has_failed = matches!(moved.to, ChildState::Failed | ChildState::Cancelled);
        if has_failed && moved.from != moved.to && self.stops_at_failure && self.mode == Mode::Run {
            self.first_failure = Some(moved.first_ordinal);
            self.begin(Mode::Cancel);
        }
    }

    pub fn obey(&mut self, command: Mode) {
        self.wants_redrive = command == Mode::Redrive;
        let is_forcing = self.mode == Mode::Force && self.next_ordinal < self.children.total;
        if !self.wants_redrive && !is_forcing {
            self.begin(command);
        }
    }

    pub fn shift(&mut self, from: ChildState, to: ChildState, count: i32) {
        *self.count_of(from) -= count;
        *self.count_of(to) += count;
    }

    /// Whether its step can end.
    pub fn is_done(&self) -> bool {
        self.unended() == 0 && !self.wants_redrive && self.mode != Mode::Redrive
    }

    /// What is to be done next, to at most `page` children.
    pub fn next_task(&mut self, page: i32) -> Option<Task> {
        use ChildState::{Cancelled, Failed, Open, Waiting};
        // A child that is still cleaning up after its cancellation could not be redriven.
        if self.wants_redrive && (self.mode == Mode::Run || self.unended() == 0) {
            self.wants_redrive = false;
            self.first_failure = None;
            self.begin(Mode::Redrive);
        }
        let children = &self.children;
        let (states, most) = match self.mode {
            Mode::Run => {
                let room = self.max_concurrent.unwrap_or(i32::MAX) - children.open;
                ([Waiting, Waiting], room.min(children.waiting))
            }
            Mode::Cancel | Mode::Force if self.next_ordinal < children.total => {
                ([Waiting, Open], self.unended())
            }
            Mode::Cancel | Mode::Force => return None,
            Mode::Redrive => ([Failed, Cancelled], page),
        };
        (most > 0).then_some(Task {
            mode: self.mode,
            states,
            limit: most.min(page),
        })
    }

    /// Notes that a task is done for the children before `ordinal`, or with `None` for all.
    pub fn advance(&mut self, ordinal: Option<i32>) {
        self.next_ordinal = ordinal.unwrap_or(self.children.total);
        if self.mode == Mode::Redrive && self.next_ordinal >= self.children.total {
            // Those that are left are of a version that nothing can run any more.
            let is_hopeless = self.children.failed + self.children.cancelled > 0;
            self.begin(if is_hopeless && self.stops_at_failure {
                Mode::Cancel
            } else {
                Mode::Run
            });
        }
    }

    fn begin(&mut self, mode: Mode) {
        self.mode = mode;
        self.next_ordinal = 0;
    }

    fn unended(&self) -> i32 {
        self.children.waiting + self.children.open
    }

    fn count_of(&mut self, state: ChildState) -> &mut i32 {
        match state {
            ChildState::Waiting => &mut self.children.waiting,
            ChildState::Open => &mut self.children.open,
            ChildState::Completed => &mut self.children.completed,
            ChildState::Failed => &mut self.children.failed,
            ChildState::Cancelled => &mut self.children.cancelled,
        }
    }
}
