//! What a stage does, as its file declares it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::keys::{ChildKeys, Item, ItemKeys, MapKeys, PollKeys};
use super::mistake::Mistake;
use super::shapes::{List, Mapping, Words};
use super::stage::{Attempts, StageFile, Surroundings};
use crate::Poll;
use crate::action::{Callee, Exec, Http, Need, Program, Request};
use crate::model::{Json, Span, StageKind, check_name};
use crate::text::did_you_mean;

const ACTIONS: &str = "exec, http, poll, sleep, signal, receive, call, start, map and race";
/// Those that only wait, and so can be ended when they lose.
const ACTIONS_IN_A_RACE: [&str; 6] = ["sleep", "signal", "receive", "poll", "call", "map"];

/// The name of the step that remembers a race's winner. Each branch's step is named like the branch.
pub(super) const RACE_STEP: &str = "race";

pub(super) enum Action {
    /// The stage has only `with`, whose value is its output.
    Pass,
    Invoke(Callee),
    Poll(Callee, Poll),
    Sleep(Duration),
    Signal(Patience),
    /// From this channel.
    Receive(String, Patience),
    /// This workflow.
    Call(String),
    Start(String),
    Map(Map),
    Race(Vec<Branch>),
}

/// How long a signal or a message is awaited, and what stands in for one that does not come.
pub(super) struct Patience {
    pub timeout: Option<Duration>,
    pub default: Option<Json>,
}

pub(super) struct Map {
    pub workflow: String,
    /// The one stage of that workflow, if the map has an `exec` or `http` of its own.
    pub own_stage: Option<Arc<StageFile>>,
    pub max_concurrent: Option<u32>,
    pub continue_on_failure: bool,
}

pub(super) struct Branch {
    pub id: String,
    pub action: Action,
}

impl Action {
    /// Takes from `keys` the action of stage `id`, and the settings that belong to that action.
    pub fn take(
        id: &str,
        keys: &mut ItemKeys,
        surroundings: Surroundings,
    ) -> Result<Self, Mistake> {
        match keys.actions().len() {
            0 if keys.with.is_some() => return Ok(Self::Pass),
            1 => {}
            _ => return Err(format!("stage {id} needs exactly one of {ACTIONS}").into()),
        }
        if let Some(duration) = keys.sleep.take() {
            Ok(Self::Sleep(duration.into()))
        } else if let Some(signal) = keys.signal.take() {
            Patience::new(signal.timeout, signal.default).map(Self::Signal)
        } else if let Some(receive) = keys.receive.take() {
            let channel = receive.channel.unwrap_or_else(|| id.into());
            check_name("a channel", &channel)?;
            let patience = Patience::new(receive.timeout, receive.default)?;
            Ok(Self::Receive(channel, patience))
        } else if let Some(Mapping(ChildKeys { workflow })) = keys.call.take() {
            child(workflow).map(Self::Call)
        } else if let Some(Mapping(ChildKeys { workflow })) = keys.start.take() {
            child(workflow).map(Self::Start)
        } else if let Some(Mapping(map)) = keys.map.take() {
            Map::new(id, map, keys, surroundings).map(Self::Map)
        } else if let Some(List(branches)) = keys.race.take() {
            race(branches, surroundings).map(Self::Race)
        } else if let Some(Mapping(settings)) = keys.poll.take() {
            poll(id, settings, keys, surroundings)
        } else {
            callee(id, keys.exec.take(), keys.http.take(), keys, surroundings).map(Self::Invoke)
        }
    }

    pub fn kind(&self) -> StageKind {
        match self {
            Self::Pass => StageKind::With,
            Self::Invoke(Callee::Exec(_)) => StageKind::Exec,
            Self::Invoke(Callee::Http(_)) => StageKind::Http,
            Self::Poll(..) => StageKind::Poll,
            Self::Sleep(_) => StageKind::Sleep,
            Self::Signal(_) => StageKind::Signal,
            Self::Receive(..) => StageKind::Receive,
            Self::Call(_) => StageKind::Call,
            Self::Start(_) => StageKind::Start,
            Self::Map(_) => StageKind::Map,
            Self::Race(_) => StageKind::Race,
        }
    }

    /// Itself and, if it is a race, its branches.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        let branches = match self {
            Self::Race(branches) => branches.as_slice(),
            _ => &[],
        };
        let branches = branches.iter().map(|branch| &branch.action);
        [self].into_iter().chain(branches)
    }

    pub fn callee(&self) -> Option<&Callee> {
        match self {
            Self::Invoke(callee) | Self::Poll(callee, _) => Some(callee),
            _ => None,
        }
    }
}

impl Patience {
    fn new(timeout: Option<Span>, default: Option<Value>) -> Result<Self, Mistake> {
        if default.is_some() && timeout.is_none() {
            return Err("`default` needs a `timeout`, after which it is used".into());
        }
        let default = default.as_ref().map(Json::encode).transpose();
        Ok(Self {
            timeout: timeout.map(Into::into),
            default: default.map_err(|cause| format!("`default`: {cause}"))?,
        })
    }
}

impl Map {
    fn new(
        id: &str,
        map: MapKeys,
        keys: &mut ItemKeys,
        surroundings: Surroundings,
    ) -> Result<Self, Mistake> {
        if map.max_concurrent == Some(0) {
            return Err("`maxConcurrent` must be at least 1".into());
        }
        let (workflow, own_stage) = match (map.workflow, map.exec.is_some(), map.http.is_some()) {
            (Some(workflow), false, false) => (child(workflow)?, None),
            (None, true, false) | (None, false, true) => {
                if keys.needs.is_some() || keys.config.is_some() {
                    return Err(format!(
                        "each item of stage {id} is a run of its own, which has no `needs` and no \
                         `config`; use `with` to put what it needs into the items"
                    )
                    .into());
                }
                let workflow = format!("{}.{id}", surroundings.workflow);
                check_name("the workflow's id and the stage's together", &workflow)?;
                let callee = callee(id, map.exec, map.http, keys, surroundings)?;
                let stage = StageFile::plain(id, Action::Invoke(callee), Attempts::take(keys)?);
                (workflow, Some(stage))
            }
            _ => return Err("`map` needs exactly one of `workflow`, `exec` and `http`".into()),
        };
        Ok(Self {
            workflow,
            own_stage,
            max_concurrent: map.max_concurrent,
            continue_on_failure: map.continue_on_failure,
        })
    }

    /// The version of its own workflow, if it has one. That goes with its parent's version, so each
    /// parent gets the command that it was deployed with. The rest keeps one label to one structure.
    pub fn own_version(&self, parents_version: &str) -> Option<String> {
        Some(match self.own_stage.as_ref()?.action.callee()? {
            Callee::Exec(_) => format!("{parents_version}-exec"),
            Callee::Http(_) => format!("{parents_version}-http"),
        })
    }
}

fn child(workflow: String) -> Result<String, Mistake> {
    check_name("a workflow's id", &workflow)?;
    Ok(workflow)
}

fn race(items: Vec<Item>, surroundings: Surroundings) -> Result<Vec<Branch>, Mistake> {
    if items.len() < 2 {
        return Err("`race` needs at least two branches".into());
    }
    let mut ids = HashSet::new();
    let mut branches = vec![];
    for item in items {
        let line = item.referenced.line();
        let branch = branch(item.value.0, surroundings).map_err(|mistake| mistake.at(line))?;
        if !ids.insert(branch.id.clone()) {
            return Err(Mistake::from(format!("two branches have the id {}", branch.id)).at(line));
        }
        branches.push(branch);
    }
    Ok(branches)
}

fn branch(mut keys: ItemKeys, surroundings: Surroundings) -> Result<Branch, Mistake> {
    let id = keys.id.take().ok_or("a branch of a race needs an `id`")?;
    check_name("a branch's id", &id)?;
    if id == RACE_STEP {
        return Err(format!("a branch cannot have the id {id}, which is the race's own").into());
    }
    let has_own_stage = keys
        .map
        .as_ref()
        .is_some_and(|map| map.0.workflow.is_none());
    if !matches!(keys.actions().as_slice(), [action] if ACTIONS_IN_A_RACE.contains(action))
        || has_own_stage
        || keys.parallel.is_some()
    {
        return Err(format!(
            "branch {id} needs exactly one of sleep, signal, receive, poll, call and a map with a \
             `workflow`; to race other work, `call` a workflow that does it"
        )
        .into());
    }
    let action = Action::take(&id, &mut keys, surroundings)?;
    if let Some(key) = keys.settings().first() {
        return Err(format!("branch {id} has no use for `{key}`").into());
    }
    Ok(Branch { id, action })
}

fn poll(
    id: &str,
    poll: PollKeys,
    keys: &mut ItemKeys,
    surroundings: Surroundings,
) -> Result<Action, Mistake> {
    if poll.every.is_some_and(|every| every.0.is_zero()) {
        return Err("`every` must be more than 0".into());
    }
    let timing = Poll {
        every: poll.every.map(Into::into),
        timeout: poll.timeout.map(Into::into),
    };
    let callee = callee(id, poll.exec, poll.http, keys, surroundings)?;
    Ok(Action::Poll(callee, timing))
}

fn callee(
    id: &str,
    exec: Option<Words>,
    http: Option<Mapping<Request>>,
    keys: &mut ItemKeys,
    surroundings: Surroundings,
) -> Result<Callee, Mistake> {
    match (exec, http) {
        (Some(Words(words)), None) => {
            let env = keys.env.take().unwrap_or_default();
            let program = Program::new(words, env, surroundings.folder, keys.cwd.take())?;
            let needs = keys.needs.take().into_iter().flat_map(|needs| needs.0);
            let needs = needs.map(|name| need(id, name, surroundings));
            Ok(Callee::Exec(Exec {
                program: Arc::new(program),
                needs: needs.collect::<Result<_, _>>()?,
            }))
        }
        (None, Some(Mapping(request))) => Ok(Callee::Http(Http::new(request)?)),
        _ => Err("`poll` needs either `exec` or `http`".into()),
    }
}

fn need(id: &str, name: String, surroundings: Surroundings) -> Result<Need, Mistake> {
    let earlier = surroundings.place.earlier;
    if surroundings.place.knows_output_of(&name) {
        return Ok(Need::Output(name));
    }
    if name == Need::INPUT {
        return Ok(Need::RunInput);
    }
    let hint = did_you_mean(
        &name,
        earlier.iter().map(String::as_str).chain([Need::INPUT]),
    );
    Err(format!("stage {id} needs {name}, which is not a stage of an earlier group{hint}").into())
}
