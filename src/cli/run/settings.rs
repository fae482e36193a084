//! The flags that say what a new run is like, beside its input and its key.

use crate::cli::input;
use crate::client::{Label, collect_labels};
use crate::model::Timestamp;
use crate::{NewRun, Result};

#[derive(clap::Args)]
pub(super) struct RunSettings {
    /// The stages' config, as an object keyed by stage id: JSON, @FILE, or - for stdin.
    #[arg(long, value_name = "JSON")]
    config: Option<String>,
    /// Give the run a label. This can be repeated.
    #[arg(long = "label", value_name = "NAME=VALUE")]
    labels: Vec<Label>,
    /// Pin the run to this version instead of the routed one.
    #[arg(long)]
    pub version: Option<String>,
    /// Higher runs first. Default: 5.
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i16>,
    /// Hold the run back until then, such as 2030-01-31T09:00:00Z or '2030-01-31 10:00+01'.
    #[arg(long, value_name = "TIME")]
    start_at: Option<Timestamp>,
    /// The W3C trace context that the run's stages continue.
    #[arg(long, env = "TRACEPARENT", value_name = "CONTEXT")]
    traceparent: Option<String>,
}

impl RunSettings {
    /// The flags that are a mistake where no run is created. A trace context may be inherited.
    pub const FLAGS: [&str; 5] = ["config", "labels", "version", "priority", "start_at"];

    pub fn apply<I>(&self, run: NewRun<I>) -> Result<NewRun<I>> {
        let config = self
            .config
            .as_ref()
            .map(|config| input::json("--config", config))
            .transpose()?;
        Ok(run
            .labels(collect_labels(&self.labels)?)
            .with(config, NewRun::config)
            .with(self.version.as_ref(), NewRun::version)
            .with(self.priority, NewRun::priority)
            .with(self.start_at, NewRun::start_at)
            .with(self.traceparent.as_ref(), NewRun::traceparent))
    }
}
