//! What authors use: stages, the builder, the stage's context and its durable steps.

mod builder;
mod built;
mod children;
mod context;
mod error;
pub(crate) mod execution;
#[cfg(feature = "yaml")]
mod for_files;
mod parallel;
mod race;
mod registry;
mod stage;
mod steps;

#[cfg(feature = "yaml")]
pub(crate) use self::children::check_width;
pub use builder::WorkflowBuilder;
pub use built::Workflow;
pub use context::Context;
pub use error::{StageError, StageResult};
pub use parallel::Parallel;
pub use race::Race;
pub use registry::Registry;
pub(crate) use registry::SharedState;
pub use stage::Stage;
pub(crate) use stage::StageCode;
pub use steps::Poll;
