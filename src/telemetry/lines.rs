//! Log lines on stderr, as text or JSON. Whatever an event holds, it is one line that a terminal
//! takes as text.

use std::borrow::Cow;
use std::{fmt, io};

use serde_json::{Map, Value};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{JsonFields, Writer, debug_fn};
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::registry::LookupSpan;

use crate::model::Timestamp;
use crate::text::escape::{printable, printable_json};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(
        self,
        least: Level,
    ) -> Box<dyn Layer<S> + Send + Sync> {
        // The writer escapes whole lines, so a span's fields need no escaping at each stage.
        let layer = tracing_subscriber::fmt::layer()
            .with_ansi(false)
            .with_ansi_sanitization(false);
        match self {
            Self::Text => layer
                .fmt_fields(debug_fn(write_field).delimited(" "))
                .with_target(false)
                .with_writer((|| Escaped(printable)).with_max_level(least))
                .boxed(),
            Self::Json => layer
                .fmt_fields(JsonFields::new())
                .event_format(FlatJson)
                .with_writer((|| Escaped(printable_json)).with_max_level(least))
                .boxed(),
        }
    }
}

/// As the default does without colours, in half the time. That counts, since each stage has a span.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        writer.write_str(field.name())?;
        writer.write_char('=')?;
    }
    write!(writer, "{value:?}")
}

/// Stderr. It is given a whole event in each write.
struct Escaped(fn(&str) -> Cow<'_, str>);

impl io::Write for Escaped {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = self.0(String::from_utf8_lossy(event).trim_end()).into_owned() + "\n";
        io::stderr()
            .write_all(line.as_bytes())
            .map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Puts the fields of an event and of its spans side by side, so that one query finds every line
/// about a run.
struct FlatJson;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for FlatJson {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let parse =
            |fields: &str| serde_json::from_str::<Map<String, Value>>(fields).unwrap_or_default();
        let mut line = Map::new();
        for span in context
            .event_scope()
            .into_iter()
            .flat_map(|scope| scope.from_root())
        {
            line.extend(
                span.extensions()
                    .get::<FormattedFields<JsonFields>>()
                    .into_iter()
                    .flat_map(|fields| parse(fields)),
            );
        }
        let mut own = String::new();
        context.format_fields(Writer::new(&mut own), event)?;
        line.extend(parse(&own));
        line.insert("timestamp".into(), Timestamp::now().to_string().into());
        line.insert("level".into(), event.metadata().level().as_str().into());
        writeln!(writer, "{}", Value::Object(line))
    }
}
