//! Keeps a revision's pods on the image that its first pod ran, although the tag may move.
//!
//! A change of a Deployment's template replaces its pods. So the template is pinned to the digest
//! only while there are none, and until then each new pod that gets another image is corrected.

use std::collections::BTreeMap;

use super::observation::{Observation, Pod, Revision};

/// Learns the digest from a pod that works, and gives up one that a node cannot use.
///
/// A node may report a digest that no registry has, or that is for its architecture alone. The tag
/// is then the better chance, and the status says so if that has moved.
pub(super) fn resolve(revision: &mut Revision) {
    let state = &mut revision.state;
    let is_refused = |digest: &mut String| {
        let mut pods = revision.pods.iter();
        pods.any(|pod| pod.unusable_image.as_ref() == Some(digest))
    };
    if let Some(digest) = state.resolved_image.take_if(is_refused) {
        state.unusable_images.insert(digest);
        state.launch.pinned_image = None;
    }
    if state.resolved_image.is_none() {
        state.resolved_image = revision
            .pods
            .iter()
            .filter(|pod| pod.ready && !pod.leaving)
            .filter_map(|pod| pod.resolved_image.clone())
            .find(|digest| !state.unusable_images.contains(digest));
    }
}

/// The image that each pod should be given, by the pod's name, if it has a wrong one.
pub(super) fn corrections(seen: &Observation, revision: &Revision) -> BTreeMap<String, String> {
    let state = &revision.state;
    let image_for = |pod: &Pod| {
        if let Some(image) = &pod.unusable_image {
            let is_given_up = state.unusable_images.contains(image);
            return is_given_up.then(|| revision.profile.image.clone());
        }
        let digest = state.resolved_image.as_ref()?;
        // A change of image restarts the container, which a pod that is at work is spared.
        let is_at_work = pod.ready && !seen.may_be_unreported(pod);
        (pod.resolved_image.as_ref()? != digest && !is_at_work).then(|| digest.clone())
    };
    revision
        .live_pods()
        .filter_map(|pod| Some((pod.name.clone(), image_for(pod)?)))
        .collect()
}
