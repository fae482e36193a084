//! How many pods each revision gets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::observation::{Observation, Revision};
use super::roles::{self, Roles};
use super::sharing::share_pool;
use super::size::Size;
use crate::model::fleet::Snapshot;
use crate::model::{DefinitionId, Span};
use crate::operator::crd::Time;

/// The recent need for pods, so that a lull does not remove them.
#[derive(Debug, Default)]
pub(crate) struct ScalingHistory {
    pool: Option<StabilizedCount>,
    revisions: BTreeMap<String, StabilizedCount>,
}

/// A number of pods that rises at once, and falls only to the highest need of a whole delay.
#[derive(Debug)]
struct StabilizedCount {
    pods: u32,
    low_need: Option<LowNeed>,
}

/// Since when fewer pods have been needed, and the most that have been since.
#[derive(Debug)]
struct LowNeed {
    since: Time,
    peak: u32,
}

impl StabilizedCount {
    fn new(pods: u32) -> Self {
        Self {
            pods,
            low_need: None,
        }
    }

    fn follow(&mut self, seen: &Observation, need: u32, delay: Span) -> u32 {
        let low = self.low_need.get_or_insert(LowNeed {
            since: seen.now,
            peak: need,
        });
        low.peak = low.peak.max(need);
        if low.peak >= self.pods || seen.has_passed(delay, low.since) {
            *self = Self::new(low.peak);
        }
        self.pods
    }
}

/// The pods that it takes to run what is due on `versions`, and what will be by the time that a pod
/// has started.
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
    let pods = u32::try_from(jobs.div_ceil(slots.max(1).into())).unwrap_or(u32::MAX);
    if wakes { pods.max(1) } else { pods }
}

/// How many pods the current revision and the candidate have between them.
pub(super) fn pool_size(
    seen: &Observation,
    snapshot: Option<&Snapshot>,
    revisions: &[Revision],
    scaling_history: &mut ScalingHistory,
) -> u32 {
    let min = seen.spec.min_pods();
    let max = seen.spec.max_pods();
    let Some(scaling) = &seen.spec.autoscaling else {
        scaling_history.pool = None;
        return min;
    };
    let admitted = roles::candidate(revisions).filter(|&i| revisions[i].is_admitted());
    let leading: Vec<usize> = admitted
        .into_iter()
        .chain(roles::current(revisions))
        .collect();
    let count = scaling_history.pool.get_or_insert_with(|| {
        StabilizedCount::new(
            leading
                .iter()
                .map(|&i| revisions[i].replicas())
                .max()
                .unwrap_or(0),
        )
    });
    let (Some(snapshot), Some(&lead)) = (snapshot, leading.first()) else {
        count.low_need = None;
        return count.pods.clamp(min, max);
    };

    let mut versions: BTreeSet<_> = leading
        .iter()
        .flat_map(|&i| revisions[i].serves(snapshot))
        .collect();
    if revisions[lead].profile.serves_all {
        versions = snapshot.with_same_structure(&versions);
    }
    let duties = Roles::assign(seen, Some(snapshot), revisions);
    let has_other_work = seen.retention_due
        || leading.iter().any(|&i| {
            duties.of[i].delivers || snapshot.revision(seen.pool, &revisions[i].name).is_none()
        });
    let mut need = pods_for(seen, snapshot, &versions, revisions[lead].profile.slots);
    if has_other_work {
        need = need.max(1);
    }
    count
        .follow(seen, need.clamp(min, max), scaling.scale_down_delay)
        .clamp(min, max)
}

pub(super) fn size_revisions(
    seen: &Observation,
    snapshot: Option<&Snapshot>,
    revisions: &[Revision],
    roles: &Roles,
    pool_size: u32,
    scaling_history: &mut ScalingHistory,
) -> Vec<Size> {
    scaling_history
        .revisions
        .retain(|name, _| revisions.iter().any(|revision| revision.name == *name));
    let Some(snapshot) = snapshot else {
        for count in scaling_history.revisions.values_mut() {
            count.low_need = None;
        }
        return (0..revisions.len())
            .map(|index| keep(revisions, roles, index, pool_size))
            .collect();
    };
    let mut sizes: Vec<Size> = (0..revisions.len())
        .map(|index| by_own_work(seen, snapshot, revisions, roles, index, scaling_history))
        .collect();
    match (roles.current, roles.candidate) {
        (Some(current), _) => share_pool(seen, revisions, roles, current, pool_size, &mut sizes),
        (None, Some(first)) => sizes[first] = Size::of(pool_size.max(1), FIRST),
        (None, None) => {}
    }
    sizes
}

const FIRST: &str = "it is the pool's first revision";

/// Without a count nothing shrinks, and whatever might be needed and lost its Deployment gets one.
fn keep(revisions: &[Revision], roles: &Roles, index: usize, pool_size: u32) -> Size {
    let revision = &revisions[index];
    let floor = match (roles.current, roles.candidate) {
        (None, Some(first)) if first == index => {
            return Size::of(revision.replicas().max(pool_size).max(1), FIRST);
        }
        (_, Some(candidate)) if candidate == index => 1,
        (Some(current), Some(candidate))
            if current == index && revisions[candidate].is_admitted() =>
        {
            pool_size.saturating_sub(revisions[candidate].replicas())
        }
        (Some(current), _) if current == index => pool_size,
        _ if revision.deployment.is_none() && revision.state.unneeded_since.is_none() => 1,
        _ => 0,
    };
    let pods = revision.replicas().max(floor);
    let deployed = pods > 0 || revision.deployment.is_some();
    Size {
        deployed,
        ..Size::of(pods, "it is kept as it is until the database can be read")
    }
}

/// Gives a pod to each revision that was needed when work was last counted. Its row in the database
/// still limits what it claims, so the worst that can happen is an idle pod.
pub(super) fn wake_all_that_may_be_needed(
    seen: &Observation,
    revisions: &[Revision],
    sizes: &mut [Size],
) {
    if seen.spec.max_pods() == 0 {
        return;
    }
    for (revision, size) in revisions.iter().zip(sizes) {
        if size.pods == 0 && revision.state.unneeded_since.is_none() {
            *size = Size::of(
                1,
                "it may have work, which cannot be counted on the old schema",
            );
        }
    }
}

/// The pods that a revision needs for the versions that the pool is leaving, or has left, behind.
fn by_own_work(
    seen: &Observation,
    snapshot: &Snapshot,
    revisions: &[Revision],
    roles: &Roles,
    index: usize,
    scaling_history: &mut ScalingHistory,
) -> Size {
    let (revision, role) = (&revisions[index], &roles.of[index]);
    let is_admitted = |i: usize| revisions[i].is_admitted();
    let leads = Some(index)
        == roles
            .candidate
            .filter(|&i| is_admitted(i))
            .or(roles.current);
    if leads || role.keeps.is_empty() && !role.delivers {
        scaling_history.revisions.remove(&revision.name);
        return Size {
            deployed: false,
            ..Size::of(0, "no run needs it")
        };
    }

    let min = seen.spec.min_pods();
    let max = seen.spec.max_pods();
    let is_routed = role
        .held_by
        .iter()
        .any(|id| snapshot.workflow_of(*id).routes_to(*id));
    let for_work = pods_for(seen, snapshot, &role.keeps, revision.profile.slots);
    let mut need = for_work;
    if role.delivers || (is_routed && min > 0) {
        need = need.max(1);
    }
    let need = need.min(max);
    // An operator that has just started does not know how long the pods have been idle.
    let unexplained = if roles.is_old(index) {
        revision.replicas()
    } else {
        0
    };
    let count = scaling_history
        .revisions
        .entry(revision.name.clone())
        .or_insert(StabilizedCount::new(unexplained));
    let pods = count
        .follow(seen, need, seen.spec.old_revisions.scale_down_delay)
        .min(max);

    // The pool's own route moves with the plan that replaces a revision, so it is no reason to
    // give.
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
