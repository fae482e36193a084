//! The body of a reply, which may be compressed, in any charset, and JSON or plain text.

use std::io::{self, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use mime::Mime;
use reqwest::Response;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE};
use serde::de::IgnoredAny;

use crate::action::output::{Spool, invalid, parse};
use crate::action::variables::Secrets;
use crate::model::Json;
use crate::net::outbound;
use crate::{Context, StageResult};

const WHAT: &str = "the reply";
/// How much of a refusal goes into the stage's error.
const EXCERPT_BYTES: usize = 1024;
/// How much of the body is read for that, since it may be compressed or in a wider charset.
const EXCERPT_SOURCE_BYTES: usize = 8 * EXCERPT_BYTES;
const PIECE_BYTES: usize = 64 * 1024;

/// What a reply's headers say of its body.
struct Format {
    compression: Option<String>,
    /// `None` is UTF-8, or what a byte-order mark says.
    charset: Option<&'static Encoding>,
    is_json: bool,
}

impl Format {
    fn of(response: &Response) -> Self {
        let header = |name| response.headers().get(name)?.to_str().ok();
        let media_type = header(CONTENT_TYPE).and_then(|text| text.parse::<Mime>().ok());
        let is_json = media_type
            .as_ref()
            .is_some_and(|it| it.subtype() == mime::JSON || it.suffix() == Some(mime::JSON));
        let charset = media_type
            .as_ref()
            .and_then(|it| Encoding::for_label(it.get_param(mime::CHARSET)?.as_str().as_bytes()));
        Self {
            compression: header(CONTENT_ENCODING).map(str::to_ascii_lowercase),
            // JSON has no charset, whichever a server names out of habit.
            charset: charset.filter(|charset| *charset != UTF_8 && !is_json),
            is_json,
        }
    }

    fn decoder<'a>(&self, body: impl Read + 'a) -> io::Result<impl Read> {
        let uncompressed: Box<dyn Read + 'a> = match self.compression.as_deref() {
            Some("gzip" | "x-gzip") => Box::new(MultiGzDecoder::new(body)),
            Some("deflate") => Box::new(ZlibDecoder::new(body)),
            Some(other @ ("br" | "zstd")) => {
                return Err(io::Error::other(format!(
                    "it is compressed with {other}; ask for gzip in Accept-Encoding"
                )));
            }
            // Servers put other things here too, such as a charset.
            _ => Box::new(body),
        };
        Ok(DecodeReaderBytesBuilder::new()
            .encoding(self.charset)
            .utf8_passthru(true)
            .build(uncompressed))
    }
}

/// A successful reply as the stage's output: JSON if it is that, and otherwise a string.
pub(super) async fn output(
    mut response: Response,
    secrets: &Secrets,
    context: &Context,
) -> StageResult<Json> {
    let format = Format::of(&response);
    let is_json = format.is_json;
    let mut body = Spool::new(WHAT);
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(reqwest::Error::without_url)?
    {
        body.push(&chunk)?;
    }
    if !body.is_empty() && (format.compression.is_some() || format.charset.is_some()) {
        body = tokio::task::spawn_blocking(move || decode(body, &format)).await??;
    }

    let mut text = body.load(context).await?;
    if !is_json && !text.trim().is_empty() && serde_json::from_str::<IgnoredAny>(&text).is_err() {
        // Escapes can make it six times as large, so the string waits for its own turn.
        text = quote(text)?.load(context).await?;
    }
    parse(&text, secrets).map_err(|cause| invalid(format_args!("{WHAT}: {cause}")))
}

/// The body, uncompressed and in UTF-8. It stops at the limit of an output.
fn decode(mut body: Spool, format: &Format) -> StageResult<Spool> {
    let unreadable = |error| invalid(format_args!("cannot read {WHAT}: {error}"));
    let mut source = format.decoder(body.reader()?).map_err(unreadable)?;
    let mut decoded = Spool::new(WHAT);
    let mut piece = vec![0; PIECE_BYTES];
    loop {
        match source.read(&mut piece).map_err(unreadable)? {
            0 => return Ok(decoded),
            length => decoded.push(&piece[..length])?,
        }
    }
}

/// `text` as a JSON string.
fn quote(text: String) -> StageResult<Spool> {
    let mut quoted = Spool::new(WHAT);
    quoted.push(b"\"")?;
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
        let escaped = serde_json::to_vec(piece)?;
        quoted.push(&escaped[1..escaped.len() - 1])?;
        rest = after;
    }
    quoted.push(b"\"")?;
    Ok(quoted)
}

/// The start of a reply, as far as it can be read.
pub(super) async fn excerpt(response: Response, secrets: &Secrets) -> String {
    let format = Format::of(&response);
    // The status has said what matters, so a body that breaks off is no failure of its own.
    let body = outbound::read_up_to(response, EXCERPT_SOURCE_BYTES)
        .await
        .unwrap_or_default();
    let mut start = vec![];
    let read = format
        .decoder(&body[..])
        .and_then(|text| text.take(EXCERPT_BYTES as u64).read_to_end(&mut start));
    let is_cut =
        read.is_err() || start.len() == EXCERPT_BYTES || body.len() == EXCERPT_SOURCE_BYTES;
    let text = String::from_utf8_lossy(&start);
    // The cut may have gone through a character.
    secrets.redact(text.trim_end_matches(char::REPLACEMENT_CHARACTER), is_cut)
}
