//! Events: the compact line in which one is stored, and the CloudEvent that a sink gets.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer, ser::SerializeStruct};

use super::{Definition, DefinitionId, Json, Labels, RunId, Timestamp};

macro_rules! event_kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)*) => {
        /// What an event tells.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum EventKind { $($(#[$doc])* $kind,)* }

        impl EventKind {
            /// The CloudEvent's `type`, less the leading `dev.hostpool.`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$kind),)* _ => None }
            }
        }
    };
}

event_kinds! {
    /// The run was accepted.
    WorkflowCreated = "workflow.created",
    /// Its first stage began, or began again after a redrive.
    WorkflowStarted = "workflow.started",
    /// One of its stages began a wait.
    WorkflowSuspended = "workflow.suspended",
    /// It was pinned to another version.
    WorkflowMoved = "workflow.moved",
    /// It ended well.
    WorkflowCompleted = "workflow.completed",
    /// It ended with an error.
    WorkflowFailed = "workflow.failed",
    /// It was cancelled.
    WorkflowCancelled = "workflow.cancelled",
    /// An attempt at a stage began.
    StageStarted = "stage.started",
    /// A stage reported progress.
    StageProgress = "stage.progress",
    /// A stage began a wait.
    StageSuspended = "stage.suspended",
    /// An attempt failed, and another will follow.
    StageRetrying = "stage.retrying",
    /// A stage ended well.
    StageCompleted = "stage.completed",
    /// A stage was skipped, because its condition did not hold.
    StageSkipped = "stage.skipped",
    /// A stage failed for good.
    StageFailed = "stage.failed",
    /// The run got a signal.
    StepSignalled = "step.signalled",
    /// The run got a message.
    MessageSent = "message.sent",
    /// A stage annotated the run.
    AnnotationCreated = "annotation.created",
}

/// The events that one commit adds to one run, a line each: kind, microseconds, definition and
/// data.
#[derive(Clone, Debug, Default)]
pub(crate) struct EventLines {
    bytes: Vec<u8>,
    pub count: i32,
}

impl EventLines {
    pub fn push(
        &mut self,
        kind: EventKind,
        at: Timestamp,
        definition: DefinitionId,
        data: &impl Serialize,
    ) {
        // Room for the lines of an ordinary commit.
        if self.count == 0 {
            self.bytes.reserve(384)
        } else {
            self.bytes.push(b'\n')
        }
        let start = self.bytes.len();
        self.bytes.extend(kind.name().as_bytes());
        // Several times quicker than `write!`.
        for number in [at.micros(), definition.into()] {
            self.bytes.push(b' ');
            serde_json::to_writer(&mut self.bytes, &number).expect("a vector takes any write");
        }
        self.bytes.push(b' ');
        serde_json::to_writer(&mut self.bytes, data).expect("event data has string keys only");
        // A line break in JSON text can only be white space.
        if self.bytes[start..].contains(&b'\n') {
            self.bytes[start..]
                .iter_mut()
                .filter(|byte| **byte == b'\n')
                .for_each(|byte| *byte = b' ');
        }
        self.count += 1;
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.bytes).expect("only text is written")
    }
}

/// What every event of a run carries. It is not in their lines, but read from the run when they are
/// delivered.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EventContext {
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<Labels>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_run_id: Option<RunId>,
}

/// Something that happened to a run. It serializes as a CloudEvent.
#[derive(Clone, Debug)]
pub struct Event {
    run_id: RunId,
    sequence: i32,
    time: Timestamp,
    definition: Arc<Definition>,
    line: Arc<str>,
    data_start: usize,
    /// `None` for a run with neither labels nor a parent.
    context: Option<Arc<EventContext>>,
}

/// One of the lines that [`EventLines`] wrote.
pub(crate) struct EventLine<'a> {
    text: &'a str,
    time: Timestamp,
    pub definition_id: DefinitionId,
    data_start: usize,
}

impl<'a> EventLine<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.split_ascii_whitespace();
        let [kind, micros, definition] = [fields.next()?, fields.next()?, fields.next()?];
        let data_start = kind.len() + micros.len() + definition.len() + 3;
        text.get(data_start..)?;
        Some(Self {
            text,
            time: Timestamp::from_micros(micros.parse().ok()?),
            definition_id: definition.parse().ok()?,
            data_start,
        })
    }
}

impl Event {
    pub(crate) fn new(
        run_id: RunId,
        sequence: i32,
        line: &EventLine<'_>,
        definition: Arc<Definition>,
        context: Option<Arc<EventContext>>,
    ) -> Self {
        Self {
            run_id,
            sequence,
            time: line.time,
            definition,
            line: line.text.into(),
            data_start: line.data_start,
            context,
        }
    }

    pub(crate) fn definition(&self) -> &Arc<Definition> {
        &self.definition
    }

    pub(crate) fn line(&self) -> &str {
        &self.line
    }

    /// The same at every delivery, so that a receiver can drop duplicates.
    pub fn id(&self) -> String {
        format!("{}-{}", self.run_id, self.sequence)
    }

    /// What happened, such as `workflow.completed`.
    pub fn name(&self) -> &str {
        self.line.split(' ').next().unwrap_or_default()
    }

    /// What happened, or `None` if a later release wrote an event that this one does not know.
    pub fn kind(&self) -> Option<EventKind> {
        EventKind::from_name(self.name())
    }

    /// The run that it happened to.
    pub fn run_id(&self) -> RunId {
        self.run_id
    }

    /// Its place among the run's events, from 1 and without gaps.
    pub fn sequence(&self) -> u32 {
        self.sequence as u32
    }

    /// When it happened.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// The run's workflow.
    pub fn workflow(&self) -> &str {
        &self.definition.pair.workflow
    }

    /// The run's version.
    pub fn version(&self) -> &str {
        &self.definition.pair.version
    }

    /// The run's labels.
    pub fn labels(&self) -> &Labels {
        static NONE: Labels = Labels::new();
        let labels = self.context.as_ref().and_then(|run| run.labels.as_ref());
        labels.unwrap_or(&NONE)
    }

    /// The run whose step created this event's run.
    pub fn parent_run_id(&self) -> Option<RunId> {
        self.context.as_ref()?.parent_run_id
    }

    /// The details, as an object. It has the run's `labels` and `parentRunId` too, if there are any.
    pub fn data(&self) -> Json {
        let data = &self.line[self.data_start..];
        let (Some(context), Some(unclosed)) = (&self.context, data.strip_suffix('}')) else {
            return Json::trusted(data);
        };
        let context = serde_json::to_string(&**context).expect("labels have string keys");
        let comma = if unclosed == "{" { "" } else { "," };
        Json::trusted(format!("{unclosed}{comma}{}", &context[1..]))
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // `source` is a URI reference, and a workflow's id may be in any script.
        // It names the run, because `sequence` orders the events of one source.
        let workflow: String =
            url::form_urlencoded::byte_serialize(self.workflow().as_bytes()).collect();
        let mut event = serializer.serialize_struct("Event", 11)?;
        event.serialize_field("specversion", "1.0")?;
        event.serialize_field("id", &self.id())?;
        event.serialize_field(
            "source",
            &format_args!("/hostpool/workflows/{workflow}/runs/{}", self.run_id),
        )?;
        event.serialize_field("type", &format_args!("dev.hostpool.{}", self.name()))?;
        event.serialize_field("subject", &self.run_id)?;
        event.serialize_field("time", &self.time)?;
        // The sequence extension is a string that sorts as text.
        event.serialize_field("sequence", &format_args!("{:010}", self.sequence))?;
        event.serialize_field("workflow", self.workflow())?;
        event.serialize_field("version", self.version())?;
        event.serialize_field("datacontenttype", "application/json")?;
        event.serialize_field("data", &self.data())?;
        event.end()
    }
}
