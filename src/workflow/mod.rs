//! What authors use: stages, the builder, the stage's context and its durable steps.

mod builder;
mod context;
mod error;
pub(crate) mod execution;
mod registry;
mod stage;
mod steps;

pub use builder::{Parallel, Workflow, WorkflowBuilder};
pub use context::Context;
pub use error::{StageError, StageResult};
pub use registry::Registry;
pub(crate) use registry::SharedState;
pub use stage::Stage;
pub(crate) use stage::StageCode;
pub use steps::Poll;
