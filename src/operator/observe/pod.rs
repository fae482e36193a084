//! What the planner needs to know of a pod.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time as KubeTime;
use kube::ResourceExt;

use crate::operator::crd::Time;
use crate::operator::plan::{self, ContainerExit};
use crate::operator::resources::WORKER;

/// The annotation by which a ReplicaSet chooses the pods to remove, lowest first.
pub(crate) const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

#[derive(Clone, Debug)]
pub(crate) struct PodSummary {
    pub pod: plan::Pod,
    /// The latest end of its worker's container.
    pub exit: Option<ContainerExit>,
}

pub(super) fn summary(pod: &Pod) -> PodSummary {
    let no_status = PodStatus::default();
    let status = pod.status.as_ref().unwrap_or(&no_status);
    let worker = status
        .container_statuses
        .iter()
        .flatten()
        .find(|container| container.name == WORKER);
    let is_final = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
    let readiness = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "Ready");
    let ready = readiness.is_some_and(|condition| condition.status == "True");
    let uid = pod.uid().unwrap_or_default();
    let image = pod
        .spec
        .iter()
        .flat_map(|spec| &spec.containers)
        .find(|c| c.name == WORKER)
        .and_then(|c| c.image.as_deref());
    // The kubelet says this only once it has stopped the containers, whose status it may then lose.
    let is_evicted = is_final && status.reason.as_deref() == Some("Evicted");
    let ended_at = worker
        .and_then(last_end)
        .and_then(|end| end.finished_at.as_ref());
    let exit = (is_evicted || ended_at.is_some()).then(|| ContainerExit {
        pod_name: pod.name_any(),
        pod_uid: uid.clone(),
        at: if is_evicted { None } else { ended_at.map(time) },
        is_final,
        eviction: status.message.clone().filter(|_| is_evicted),
    });
    PodSummary {
        exit,
        pod: plan::Pod {
            name: pod.name_any(),
            uid,
            created_at: pod
                .metadata
                .creation_timestamp
                .as_ref()
                .map(time)
                .unwrap_or_default(),
            ready,
            readiness_changed_at: readiness
                .and_then(|condition| condition.last_transition_time.as_ref())
                .map(time)
                .unwrap_or_default(),
            leaving: is_final || pod.metadata.deletion_timestamp.is_some(),
            finishing: false,
            is_stray: false,
            restarts: worker.map_or(0, |worker| worker.restart_count.unsigned_abs()),
            deletion_cost: pod
                .annotations()
                .get(DELETION_COST)
                .and_then(|cost| cost.parse().ok())
                .unwrap_or(0),
            resolved_image: image
                .zip(worker)
                .and_then(|(image, worker)| by_digest(image, &worker.image_id)),
            unusable_image: image
                .filter(|_| worker.is_some_and(|it| cannot_pull(it) || cannot_execute(it)))
                .map(str::to_owned),
            trouble: if ready { None } else { trouble(status) },
        },
    }
}

fn time(time: &KubeTime) -> Time {
    Time::from_timestamp(time.0.as_second(), 0).unwrap_or_default()
}

/// The latest end that the container runtime saw. For a container that it lost track of, the
/// kubelet makes one up.
fn last_end(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    let mut ends = [&container.state, &container.last_state]
        .into_iter()
        .filter_map(|state| state.as_ref()?.terminated.as_ref());
    ends.find(|end| end.reason.as_deref() != Some("ContainerStatusUnknown"))
}

/// `image_id`, if it names `image`'s repository with a digest. An image that was loaded into the
/// node has no such name.
fn by_digest(image: &str, image_id: &str) -> Option<String> {
    let image_id = image_id.trim_start_matches("docker-pullable://");
    let (resolved, _) = image_id.split_once('@').filter(|_| !image.contains('@'))?;
    let repository = image
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(image, |(repository, _)| repository);
    (resolved == repository || resolved.ends_with(&format!("/{repository}")))
        .then(|| image_id.to_owned())
}

/// Why a pod is not ready, in words that stay the same from one retry of the kubelet's to the next.
fn trouble(status: &PodStatus) -> Option<String> {
    let containers = [&status.init_container_statuses, &status.container_statuses]
        .into_iter()
        .flatten()
        .flatten();
    let of_container = containers
        .filter(|container| !container.ready)
        .find_map(container_trouble);
    of_container.or_else(|| {
        let mut conditions = status.conditions.iter().flatten();
        let unscheduled = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False");
        unscheduled?.message.clone()
    })
}

fn cannot_pull(container: &ContainerStatus) -> bool {
    let waiting = container.state.as_ref().and_then(|it| it.waiting.as_ref());
    matches!(
        waiting.and_then(|waiting| waiting.reason.as_deref()),
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName")
    )
}

/// Whether its image is for another architecture than the node's.
fn cannot_execute(container: &ContainerStatus) -> bool {
    let words = last_end(container).and_then(|end| end.message.as_deref());
    !container.ready && words.is_some_and(|it| it.to_lowercase().contains("exec format error"))
}

fn container_trouble(container: &ContainerStatus) -> Option<String> {
    if cannot_pull(container) {
        return Some(format!("the image {} cannot be pulled", container.image));
    }
    if let Some(waiting) = &container.state.as_ref()?.waiting
        && let Some("CreateContainerConfigError" | "CreateContainerError" | "RunContainerError") =
            waiting.reason.as_deref()
    {
        return waiting.message.clone();
    }
    let end = last_end(container)?;
    let cause = match end.reason.as_deref() {
        Some("OOMKilled") => Some("OOMKilled"),
        _ => {
            let log = end.message.as_deref().unwrap_or_default();
            log.lines().map(str::trim).rfind(|line| !line.is_empty())
        }
    };
    let exit = format!("container {} exited with {}", container.name, end.exit_code);
    Some(match cause {
        Some(cause) => format!("{exit} ({cause})"),
        None => exit,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_digest_of_the_same_repository_pins_an_image() {
        for (image, image_id, pins) in [
            (
                "example.org:5000/billing:1.4",
                "example.org:5000/billing@sha256:ab",
                true,
            ),
            (
                "example.org:5000/billing",
                "example.org:5000/billing@sha256:ab",
                true,
            ),
            ("billing:1", "docker.io/library/billing@sha256:ab", true),
            (
                "billing:1",
                "docker.io/library/import-2027-01-02@sha256:ab",
                false,
            ),
            ("billing:1", "sha256:ab", false),
            (
                "billing@sha256:ab",
                "docker.io/library/billing@sha256:ab",
                false,
            ),
        ] {
            assert_eq!(
                by_digest(image, image_id),
                pins.then(|| image_id.to_owned()),
                "{image}"
            );
        }
    }

    #[test]
    fn an_image_is_unusable_if_it_cannot_be_pulled_or_is_for_another_architecture() {
        let ended = |message| json!({"terminated": {"exitCode": 1, "message": message}});
        for (state, is_unusable) in [
            (json!({"waiting": {"reason": "ImagePullBackOff"}}), true),
            (ended("exec /hostpool: exec format error"), true),
            (
                ended("exec container process `/hostpool`: Exec format error"),
                true,
            ),
            (ended("cannot read the workflows"), false),
        ] {
            let pod = json!({
                "spec": {"containers": [{"name": "worker", "image": "billing@sha256:ab"}]},
                "status": {"containerStatuses": [{"name": "worker", "state": state}]},
            });
            let pod = summary(&serde_json::from_value(pod).unwrap()).pod;
            assert_eq!(pod.unusable_image.is_some(), is_unusable, "{state}");
        }
    }

    #[test]
    fn an_evicted_pod_has_ended_although_its_containers_status_is_lost() {
        let lost = json!({"terminated": {"reason": "ContainerStatusUnknown", "exitCode": 137}});
        let status = json!({
            "phase": "Failed",
            "reason": "Evicted",
            "message": "The node was low on memory.",
            "containerStatuses": [{"name": "worker", "state": lost}],
        });
        let pod = serde_json::from_value(json!({"status": status})).unwrap();
        let exit = summary(&pod).exit.unwrap();
        assert_eq!(exit.at, None);
        assert_eq!(exit.eviction.unwrap(), "The node was low on memory.");
    }

    #[test]
    fn only_an_end_that_the_runtime_saw_is_an_ending() {
        let has_ended = |phase: &str, state: Value| {
            let worker = json!({"name": "worker", "state": state});
            summary(
                &serde_json::from_value(
                    json!({"status": {"phase": phase, "containerStatuses": [worker]}}),
                )
                .unwrap(),
            )
            .exit
            .is_some()
        };
        let end = |reason| json!({"terminated": {"reason": reason, "exitCode": 137, "finishedAt": "2027-01-02T06:00:00Z"}});
        assert!(has_ended("Running", end("OOMKilled")));
        assert!(!has_ended("Failed", end("ContainerStatusUnknown")));
        // What the control plane makes of a pod whose node is lost.
        assert!(!has_ended("Failed", json!({"running": {}})));
    }
}
