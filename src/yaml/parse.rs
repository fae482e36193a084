//! YAML text into [`WorkflowKeys`]: the parser's settings, its limits and its errors.

use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};
use serde_saphyr::{
    DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Options, Spanned, UserMessageFormatter,
};

use super::keys::WorkflowKeys;
use super::mistake::{Mistake, at_line};
use super::shapes::Extensible;
use crate::model::limits;

/// Bytes in a file.
pub(super) const FILE_BYTES: usize = 4 * 1024 * 1024;
/// Keys and values in a file, with its aliases expanded.
const VALUES: usize = 250_000;
/// Bytes of text in a file, with its aliases expanded.
const TEXT_BYTES: usize = 4 * FILE_BYTES;
/// Room for a schema or a config of the greatest depth, within a stage.
const DEPTH: usize = limits::NESTING + 28;
/// The parsers recurse, and at that depth a debug build needs more stack than most threads have.
const STACK_BYTES: usize = 32 * 1024 * 1024;

/// The workflows of a file, one to a YAML document.
pub(super) fn documents(text: &str) -> Result<Vec<Spanned<Extensible<WorkflowKeys>>>, Mistake> {
    let text = &quote_lone_dashes(text);
    refuse_lost_negations(text)?;
    serde_saphyr::from_str_multiple_with_options(text, options())
        .map_err(|error| describe(&error, text))
}

/// Runs `parse` on a thread with enough stack for the deepest file and the deepest expression.
pub(super) fn on_large_stack<T: Send>(parse: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let parser = thread.spawn_scoped(scope, parse).expect("a thread starts");
        parser.join().expect("the parsers do not panic")
    })
}

/// Strict YAML forbids the dash in `[cat, -]`, but most parsers allow it, and commands need it.
fn quote_lone_dashes(text: &str) -> String {
    // With another character in its place, the parser can tell which of them are whole values.
    let masked = text
        .replace("-,", "_,")
        .replace("-]", "_]")
        .replace("-}", "_}");
    if masked == text {
        return masked;
    }
    let mut quoted = String::new();
    let mut copied = 0;
    for (event, span) in Parser::new_from_str(&masked).map_while(Result::ok) {
        if let Event::Scalar(_, ScalarStyle::Plain, ..) = event
            && let Some(range) = span.byte_range()
            && range.start >= copied
            && text.get(range.clone()) == Some("-")
        {
            quoted += &text[copied..range.start];
            quoted += "'-'";
            copied = range.end;
        }
    }
    quoted + &text[copied..]
}

/// To YAML, the `!` in `if: ! input.paid` is a tag that means nothing, and would be dropped.
fn refuse_lost_negations(text: &str) -> Result<(), Mistake> {
    if !text.contains('!') {
        return Ok(());
    }
    let mut is_expression = false;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if let Event::Scalar(_, _, _, Some(_)) = event
            && is_expression
        {
            let mistake = "put an expression that starts with ! in single quotes";
            return Err(at_line(span.start.line() as u64, mistake));
        }
        is_expression = matches!(&event, Event::Scalar(key, ..) if key == "if" || key == "with");
    }
    Ok(())
}

fn options() -> Options {
    serde_saphyr::options! {
        // These decide what a schema's values are, and so the hash of a version.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        underscored_numbers_as_strings: true,
        null_as_string: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,

        reject_unsupported_tags: true,
        emit_comments: false,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: VALUES,
            max_total_scalar_bytes: TEXT_BYTES,
            max_recorded_anchor_bytes: TEXT_BYTES,
            max_depth: DEPTH,
            // The limits above bound these too, and every stage may well merge the same defaults.
            max_aliases: VALUES,
            max_anchors: VALUES,
            max_merge_keys: VALUES,
            max_documents: VALUES,
            enforce_alias_anchor_ratio: false,
        },
    }
}

fn describe(error: &Error, text: &str) -> Mistake {
    let line = error.location().map_or(1, |at| at.line().max(1));
    if let Some(mistake) = in_plain_words(error) {
        return at_line(line, mistake);
    }
    let message = error.render_with_formatter(&UserMessageFormatter);
    // The parser may name the line before the tab, where the value that it was reading began.
    let nearby = || (1..).zip(text.lines()).skip(line as usize - 1);
    let tabbed = nearby()
        .take(2)
        .find(|(_, line)| line.trim_start_matches(' ').starts_with('\t'));
    let has_expression = nearby()
        .take(1)
        .any(|(_, line)| line.contains("if: ") || line.contains("with: "));
    let hint = match (tabbed, error) {
        (Some((line, _)), _) if message.contains("tab") => {
            format!("; indent line {line} with spaces, not tabs")
        }
        (_, Error::ExternalMessage { .. }) if has_expression => {
            "; put the expression in single quotes".into()
        }
        _ => String::new(),
    };
    (message + &hint).into()
}

/// Those errors that the parser would give in its own terms.
fn in_plain_words(error: &Error) -> Option<String> {
    const EXPANDED: &str = "with its aliases expanded, the file";
    let too_many = || format!("{EXPANDED} has more than the limit of {VALUES} keys and values");
    match error {
        Error::AliasError { error, .. } => in_plain_words(error),
        Error::InvalidScalar { ty: "u32", .. } => Some("expected a whole number".into()),
        Error::InvalidScalar {
            ty: "floating point",
            ..
        } => Some("expected a number".into()),
        Error::Unexpected {
            expected: "mapping start",
            ..
        } => Some("expected a mapping of keys to values".into()),
        Error::AliasReplayLimitExceeded { .. } => Some(too_many()),
        Error::Budget { breach, .. } => Some(match breach {
            BudgetBreach::Depth { .. } => {
                format!("the file is nested deeper than the limit of {DEPTH} levels")
            }
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                limits::too_large(EXPANDED, TEXT_BYTES)
            }
            _ => too_many(),
        }),
        _ => None,
    }
}
