//! How many pods each revision gets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Observation, Revision, Roles, has_passed, roles, rollout};
use crate::model::DefinitionId;
use crate::model::Span;
use crate::operator::crd::{Stage, Time};
use crate::store::fleet::Snapshot;

#[derive(Clone, Debug)]
pub(crate) struct Size {
    pub pods: u32,
    /// It has a Deployment, if only an empty one.
    pub deployed: bool,
    /// A superseded candidate that takes any work until the current revision has its pods back.
    pub stands_in: bool,
    pub reason: &'static str,
}

/// The recent need for pods, so that a lull does not remove them.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    pool: Option<Level>,
    revisions: BTreeMap<String, Level>,
}

/// A number of pods that rises at once, and falls only to the highest need of a whole delay.
#[derive(Debug)]
struct Level {
    pods: u32,
    /// Since when the need has been lower, and the most that it has been since.
    lull: Option<(Time, u32)>,
}

impl Level {
    fn new(pods: u32) -> Self {
        Self { pods, lull: None }
    }

    fn follow(&mut self, need: u32, delay: Span, now: Time) -> u32 {
        let (since, peak) = self
            .lull
            .map_or((now, need), |(since, peak)| (since, peak.max(need)));
        if peak >= self.pods || has_passed(delay, since, now) {
            *self = Self::new(peak);
        } else {
            self.lull = Some((since, peak));
        }
        self.pods
    }
}

/// The pods that it takes to run what is due on `versions`, and what will be by the time that a pod has started.
fn pods_for(
    seen: &Observation,
    snapshot: &Snapshot,
    versions: &BTreeSet<DefinitionId>,
    slots: u32,
) -> u32 {
    let loads = || versions.iter().map(|id| snapshot.load(*id));
    let jobs: u64 = loads().map(|load| load.due + load.running).sum();
    let ahead = Duration::from(seen.spec.wake_ahead).as_secs_f64();
    let wakes = loads()
        .any(|load| load.admissible || load.next_timer_in.is_some_and(|seconds| seconds <= ahead));
    u32::try_from(jobs.div_ceil(slots.max(1).into()))
        .unwrap_or(u32::MAX)
        .max(wakes.into())
}

/// How many pods the current revision and the candidate have between them.
pub(super) fn pool_size(
    seen: &Observation,
    snapshot: Option<&Snapshot>,
    revisions: &[Revision],
    memory: &mut Memory,
) -> u32 {
    let (min, max) = seen.spec.bounds();
    let Some(scaling) = &seen.spec.autoscaling else {
        memory.pool = None;
        return min;
    };
    let admitted =
        roles::candidate(revisions).filter(|&i| revisions[i].stage() == Some(Stage::Admitted));
    let leading: Vec<usize> = admitted
        .into_iter()
        .chain(roles::current(revisions))
        .collect();
    let level = memory.pool.get_or_insert_with(|| {
        Level::new(
            leading
                .iter()
                .map(|&i| revisions[i].replicas())
                .max()
                .unwrap_or(0),
        )
    });
    let (Some(snapshot), Some(&lead)) = (snapshot, leading.first()) else {
        level.lull = None;
        return level.pods.clamp(min, max);
    };

    let mut versions: BTreeSet<_> = leading
        .iter()
        .flat_map(|&i| revisions[i].serves(snapshot))
        .collect();
    if revisions[lead].profile.serves_all {
        versions = snapshot.with_same_structure(&versions);
    }
    let duties = Roles::assign(seen, Some(snapshot), revisions);
    let has_chores = seen.retention_due
        || leading.iter().any(|&i| {
            duties.of[i].delivers || snapshot.revision(seen.pool, &revisions[i].name).is_none()
        });
    let need =
        pods_for(seen, snapshot, &versions, revisions[lead].profile.slots).max(has_chores.into());
    level
        .follow(need.clamp(min, max), scaling.scale_down_delay, seen.now)
        .clamp(min, max)
}

pub(super) fn size_revisions(
    seen: &Observation,
    snapshot: Option<&Snapshot>,
    revisions: &[Revision],
    roles: &Roles,
    pool_size: u32,
    memory: &mut Memory,
) -> Vec<Size> {
    memory
        .revisions
        .retain(|name, _| revisions.iter().any(|revision| revision.name == *name));
    let Some(snapshot) = snapshot else {
        memory
            .revisions
            .values_mut()
            .for_each(|level| level.lull = None);
        return (0..revisions.len())
            .map(|index| keep(revisions, roles, index, pool_size))
            .collect();
    };
    let mut sizes: Vec<Size> = (0..revisions.len())
        .map(|index| by_own_work(seen, snapshot, revisions, roles, index, memory))
        .collect();
    match (roles.current, roles.candidate) {
        (Some(current), _) => share_pool(seen, revisions, roles, current, pool_size, &mut sizes),
        (None, Some(first)) => sizes[first] = Size::of(pool_size.max(1), FIRST),
        (None, None) => {}
    }
    sizes
}

const FIRST: &str = "it is the pool's first revision";

impl Size {
    fn of(pods: u32, reason: &'static str) -> Self {
        Self {
            pods,
            deployed: true,
            stands_in: false,
            reason,
        }
    }
}

/// Without a count nothing shrinks, and whatever might be needed and lost its Deployment gets one.
fn keep(revisions: &[Revision], roles: &Roles, index: usize, pool_size: u32) -> Size {
    let revision = &revisions[index];
    let floor = match (roles.current, roles.candidate) {
        (None, Some(first)) if first == index => {
            return Size::of(revision.replicas().max(pool_size).max(1), FIRST);
        }
        (_, Some(candidate)) if candidate == index => 1,
        (Some(current), Some(candidate))
            if current == index && revisions[candidate].stage() == Some(Stage::Admitted) =>
        {
            pool_size.saturating_sub(revisions[candidate].replicas())
        }
        (Some(current), _) if current == index => pool_size,
        _ => (revision.deployment.is_none() && revision.state.unneeded_since.is_none()).into(),
    };
    let pods = revision.replicas().max(floor);
    let deployed = pods > 0 || revision.deployment.is_some();
    Size {
        deployed,
        ..Size::of(pods, "it is kept as it is until the database can be read")
    }
}

/// The pods that a revision needs for the versions that the pool is leaving, or has left, behind.
fn by_own_work(
    seen: &Observation,
    snapshot: &Snapshot,
    revisions: &[Revision],
    roles: &Roles,
    index: usize,
    memory: &mut Memory,
) -> Size {
    let (revision, role) = (&revisions[index], &roles.of[index]);
    let is_admitted = |i: usize| revisions[i].stage() == Some(Stage::Admitted);
    let leads = Some(index)
        == roles
            .candidate
            .filter(|&i| is_admitted(i))
            .or(roles.current);
    if leads || role.keeps.is_empty() && !role.delivers {
        memory.revisions.remove(&revision.name);
        return Size {
            deployed: false,
            ..Size::of(0, "no run needs it")
        };
    }

    let (min, max) = seen.spec.bounds();
    let is_routed = role
        .held_by
        .iter()
        .any(|id| snapshot.workflow_of(*id).routes_to(*id));
    let for_work = pods_for(seen, snapshot, &role.keeps, revision.profile.slots);
    let need = for_work
        .max((role.delivers || is_routed && min > 0).into())
        .min(max);
    // An operator that has just started does not know how long the pods have been idle.
    let unexplained = if roles.is_old(index) {
        revision.replicas()
    } else {
        0
    };
    let level = memory
        .revisions
        .entry(revision.name.clone())
        .or_insert(Level::new(unexplained));
    let pods = level
        .follow(need, seen.spec.old_revisions.scale_down_delay, seen.now)
        .min(max);

    // The pool's own route moves with the plan that replaces a revision, so it is no reason to give.
    let stays_routed = |id: &DefinitionId| {
        let workflow = snapshot.workflow_of(*id);
        workflow.routes_to(*id) && (workflow.pinned || workflow.owner.as_deref() != Some(seen.pool))
    };
    let has_runs = role
        .held_by
        .iter()
        .any(|id| snapshot.load(*id).open_runs > 0);
    let reason = match (pods > 0, has_runs) {
        _ if role.held_by.iter().any(stays_routed) => {
            "new runs still get a version that only it serves"
        }
        (true, true) => "it has open runs of a version that only it serves",
        (true, false) if role.delivers => "only it can deliver some events",
        (true, false) => "it has no open run, and its pods go after the delay",
        (false, _) if for_work > 0 => "its runs wait, because the pool is scaled to zero",
        (false, true) => "its runs are all asleep, and a timer or a signal will wake it",
        (false, false) => "no run needs it",
    };
    Size {
        deployed: pods > 0 || role.is_needed(),
        ..Size::of(pods, reason)
    }
}

/// Divides the pool's size between the current revision, the candidate and those that stand in,
/// within `maxSurge` and `maxUnavailable`. Pods that a revision needs for its own work come on top.
fn share_pool(
    seen: &Observation,
    revisions: &[Revision],
    roles: &Roles,
    current: usize,
    total: u32,
    sizes: &mut [Size],
) {
    let policy = &seen.spec.rollout;
    let (surge, unavailable) = policy.budget(total);
    let candidate = roles
        .candidate
        .and_then(|i| Some((i, revisions[i].state.rollout.as_ref()?)));

    let mut share = total;
    if let Some((index, rollout)) = candidate {
        let given_up = match rollout.stage {
            Stage::Admitted => revisions[index].ready() + unavailable,
            // No working pod makes way for an untried one, unless there is no other room.
            Stage::Starting | Stage::Gate => (surge == 0).into(),
        };
        let stays = surge > 0 || rollout::step_of(policy, rollout).is_some();
        share = total
            .saturating_sub(given_up.min(rollout::goal(policy, rollout, total)))
            .max(total.min(stays.into()));
    }

    let mut shortfall = share.saturating_sub(revisions[current].ready() + unavailable);
    let mut standing_in = 0;
    for (index, revision) in revisions.iter().enumerate() {
        let pods = shortfall.min(revision.replicas());
        if roles.is_old(index) && revision.stage() == Some(Stage::Admitted) && pods > 0 {
            let reason = "it stands in until the current revision has its pods back";
            sizes[index] = Size {
                stands_in: true,
                ..Size::of(pods.max(sizes[index].pods), reason)
            };
            shortfall -= pods;
            standing_in += pods;
        }
    }

    let grow = |index: usize, goal: u32, others: u32| {
        goal.min(
            (total + surge)
                .saturating_sub(others)
                .max(revisions[index].replicas()),
        )
    };
    let share = grow(current, share, standing_in);
    let reason = match (candidate, total, &seen.spec.autoscaling) {
        (Some(_), ..) => "it serves until the candidate has taken over",
        (None, 0, Some(_)) => "the pool is idle, and work will wake it",
        (None, _, Some(_)) => "it is sized by its due and running jobs",
        (None, _, None) => "it is sized by `replicas`",
    };
    sizes[current] = Size::of(share.max(sizes[current].pods), reason);

    if let Some((index, rollout)) = candidate {
        let yet_to_go = revisions[current]
            .live()
            .saturating_sub(sizes[current].pods);
        let pods = grow(
            index,
            rollout::goal(policy, rollout, total),
            share + standing_in + yet_to_go,
        );
        sizes[index] = Size::of(pods.max(sizes[index].pods).max(1), "it is being rolled out");
    }
}

/// The pods of a shrinking revision whose deletion cost is not the number of jobs that they run.
pub(super) fn deletion_costs(
    seen: &Observation,
    snapshot: Option<&Snapshot>,
    revision: &Revision,
    size: &Size,
) -> Vec<(String, u32)> {
    let row = snapshot.and_then(|snapshot| snapshot.revision(seen.pool, &revision.name));
    let Some(row) = row.filter(|_| (1..revision.replicas()).contains(&size.pods)) else {
        return Vec::new();
    };
    (revision.live_pods())
        .map(|pod| (pod, row.host_in(&pod.uid).map_or(0, |host| host.running)))
        .filter(|(pod, cost)| pod.deletion_cost != *cost)
        .map(|(pod, cost)| (pod.name.clone(), cost))
        .collect()
}
