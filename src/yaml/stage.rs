//! A stage as its file declares it: when it runs, on what, and what undoes it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::action::Action;
use super::expression::{self, Expression, Place};
use super::keys::{Item, ItemKeys};
use super::mistake::{Mistake, at_line};
use super::shapes::Source;
use crate::model::{Retry, check_name};

pub(super) struct StageFile {
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "it is for `check`"))]
    pub line: u64,
    pub id: String,
    pub name: Option<String>,
    /// Its `if`.
    pub condition: Option<Arc<Expression>>,
    pub with: Option<Arc<Expression>>,
    pub action: Action,
    pub attempts: Attempts,
    pub config: Option<Value>,
    pub undo: Option<Arc<StageFile>>,
}

/// How long each attempt may take, and how many there are.
#[derive(Clone, Copy)]
pub(super) struct Attempts {
    pub timeout: Option<Duration>,
    pub retry: Retry,
}

/// What a stage's keys are checked against.
#[derive(Clone, Copy)]
pub(super) struct Surroundings<'a> {
    /// The workflow's id.
    pub workflow: &'a str,
    /// Where its commands run.
    pub folder: &'a Path,
    pub place: Place<'a>,
}

impl<'a> Surroundings<'a> {
    /// Those of a stage that follows the `earlier` ones.
    pub fn after(mut self, earlier: &'a IndexSet<String>) -> Self {
        self.place.earlier = earlier;
        self
    }

    /// Those of the `undo` of stage `id`.
    fn undoing(mut self, id: &'a str) -> Self {
        self.place.undone = Some(id);
        self
    }
}

impl StageFile {
    pub fn new(item: Item, surroundings: Surroundings) -> Result<Arc<Self>, Mistake> {
        let (mut keys, line) = (item.value.0, item.referenced.line());
        let stage = || {
            if keys.parallel.is_some() && surroundings.place.is_finally {
                return Err("the stages of `finally` run in order, so it has no `parallel`".into());
            }
            if keys.parallel.is_some() {
                return Err("a parallel group cannot hold another".into());
            }
            if keys.undo.is_some() && surroundings.place.is_finally {
                return Err("nothing follows `finally`, so its stages have no `undo`".into());
            }
            let id = keys.id.take().ok_or("a stage needs an `id`")?;
            check_name("a stage id", &id)?;
            Self::from_keys(id, keys, line, surroundings)
        };
        stage().map_err(|mistake| mistake.at(line))
    }

    /// A stage with no other keys. It is part of another, which has the line.
    pub fn plain(id: &str, action: Action, attempts: Attempts) -> Arc<Self> {
        Arc::new(Self {
            line: 0,
            id: id.into(),
            name: None,
            condition: None,
            with: None,
            action,
            attempts,
            config: None,
            undo: None,
        })
    }

    fn undo_of(id: &str, item: Item, surroundings: Surroundings) -> Result<Arc<Self>, Mistake> {
        let (keys, line) = (item.value.0, item.referenced.line());
        let refused = [
            ("id", keys.id.is_some()),
            ("parallel", keys.parallel.is_some()),
            ("signal", keys.signal.is_some()),
            ("undo", keys.undo.is_some()),
        ];
        if let Some((key, _)) = refused.into_iter().find(|(_, is_given)| *is_given) {
            return Err(at_line(line, format_args!("an `undo` has no `{key}`")));
        }
        if keys.actions().is_empty() {
            let mistake = "an `undo` needs something to do, such as `exec`, `http` or `call`";
            return Err(at_line(line, mistake));
        }
        Self::from_keys(format!("{id}:undo"), keys, line, surroundings)
            .map_err(|mistake| mistake.at(line))
    }

    fn from_keys(
        id: String,
        mut keys: ItemKeys,
        line: u64,
        surroundings: Surroundings,
    ) -> Result<Arc<Self>, Mistake> {
        let action = Action::take(&id, &mut keys, surroundings)?;
        refuse_idle_keys(&id, &keys, &action)?;
        let expression = |key, source: Option<Spanned<Source>>| {
            let compiled = source.map(|source| compile(&id, key, source, surroundings.place));
            compiled.transpose()
        };
        let undo = keys.undo.take();
        let undo = undo.map(|item| Self::undo_of(&id, *item, surroundings.undoing(&id)));
        Ok(Arc::new(Self {
            line,
            attempts: Attempts::take(&mut keys)?,
            condition: expression("if", keys.condition)?,
            with: expression("with", keys.with)?,
            undo: undo.transpose()?,
            id,
            name: keys.name,
            action,
            config: keys.config,
        }))
    }
}

impl Attempts {
    pub fn take(keys: &mut ItemKeys) -> Result<Self, Mistake> {
        let retry = keys.retry.take().map(|retry| retry.0).unwrap_or_default();
        retry.check()?;
        let timeout = keys.timeout.take().map(Duration::from);
        Ok(Self {
            timeout: timeout.filter(|timeout| !timeout.is_zero()),
            retry,
        })
    }
}

fn compile(
    id: &str,
    key: &str,
    source: Spanned<Source>,
    place: Place,
) -> Result<Arc<Expression>, Mistake> {
    let Source(text) = &source.value;
    let expression = Expression::new(text, place).map_err(|cause| {
        let quoted = expression::quote(text);
        let mistake = format!("the `{key}` of stage {id}, {quoted}: {cause}");
        at_line(source.referenced.line(), mistake)
    });
    expression.map(Arc::new)
}

/// Refuses the keys that `action` has left, and that the stage has no use for either.
fn refuse_idle_keys(id: &str, keys: &ItemKeys, action: &Action) -> Result<(), Mistake> {
    let calls_out = action.parts().any(|part| part.callee().is_some());
    for key in keys.settings() {
        let (reason, advice) = match (key, action) {
            ("needs" | "env" | "cwd", _) => ("runs no command", ""),
            ("with", Action::Signal(_) | Action::Receive(..)) => ("takes no input", ""),
            (
                "timeout" | "retry" | "config",
                Action::Call(_) | Action::Start(_) | Action::Map(_),
            ) => (
                "leaves its work to other runs",
                "; give it to their stages, or limit the wait with a `race` against a `sleep`",
            ),
            ("timeout", Action::Pass) => ("only has `with`", ""),
            ("timeout", Action::Receive(..)) => ("only waits", "; it goes inside `receive`"),
            ("timeout", Action::Race(_)) if !calls_out => {
                ("only waits", "; add a `sleep` to the race")
            }
            ("timeout", _) if !calls_out => ("only waits", "; a signal's goes inside `signal`"),
            _ => continue,
        };
        return Err(format!("stage {id} {reason}, so `{key}` would do nothing{advice}").into());
    }
    Ok(())
}
