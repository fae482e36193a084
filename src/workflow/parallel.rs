//! The stages of a parallel group, as a tuple or as a list.

use std::collections::BTreeMap;

use super::{Stage, stage::Untyped};

/// The stages of a group, without their types.
pub struct Branches {
    pub(super) stages: Vec<Untyped>,
    pub(super) as_tuple: bool,
}

/// Stages that can run side by side on an `I`: a tuple of two to eight, or a `Vec`.
pub trait Parallel<I> {
    /// What the next stage gets.
    type Output;

    #[doc(hidden)]
    fn into_branches(self) -> Branches;
}

impl<I, O> Parallel<I> for Vec<Stage<I, O>> {
    type Output = BTreeMap<String, O>;

    fn into_branches(self) -> Branches {
        Branches {
            stages: self.into_iter().map(|stage| stage.untyped).collect(),
            as_tuple: false,
        }
    }
}

macro_rules! parallel_tuples {
    ($(($($output:ident $index:tt),+))*) => {$(
        impl<I, $($output),+> Parallel<I> for ($(Stage<I, $output>,)+) {
            type Output = ($($output,)+);

            fn into_branches(self) -> Branches {
                Branches { stages: vec![$(self.$index.untyped),+], as_tuple: true }
            }
        }
    )*};
}

parallel_tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

impl std::fmt::Debug for Branches {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Branches")
            .field("stages", &self.stages.len())
            .finish_non_exhaustive()
    }
}
