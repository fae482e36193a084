//! A revision's number of pods, with its reason.

#[derive(Clone, Debug)]
pub(crate) struct Size {
    pub pods: u32,
    /// It has a Deployment, if only an empty one.
    pub deployed: bool,
    /// A superseded candidate that takes any work until the current revision has its pods back.
    pub stands_in: bool,
    pub reason: &'static str,
}

impl Size {
    pub fn of(pods: u32, reason: &'static str) -> Self {
        Self {
            pods,
            deployed: true,
            stands_in: false,
            reason,
        }
    }
}
