//! Holds each request and answer while it travels, so that a slow caller never holds a turn.
//!
//! A body waits in memory if it is small and there is room, and otherwise in a temporary file.

use std::io;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use futures::{StreamExt, TryStreamExt};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};
use tokio_util::io::ReaderStream;

use super::problem::Problem;
use super::request::{HEALTH_PATH, is_api_path, is_public};
use super::turn::{Turn, Turns};
use crate::Error;
use crate::memory::{Budget, Reservation};
use crate::model::limits;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The largest payload, and room for what goes with it.
pub(super) const API_BODY_BYTES: usize = limits::PAYLOAD_BYTES + MIB;
const FORM_BYTES: usize = 2 * MIB;
/// Where anybody may post.
const PUBLIC_BODY_BYTES: usize = 8 * KIB;

/// Every connection may have a body this small in memory.
const TINY_BYTES: usize = 16 * KIB;
const LARGEST_IN_MEMORY: usize = MIB;
const ALL_IN_MEMORY: usize = 32 * MIB;
const ALL_ON_DISK: usize = 2048 * MIB;
const FILE_BUFFER_BYTES: usize = 64 * KIB;

/// A body may pause for this long, and lag this far behind the slowest rate.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const SLOWEST_BYTES_A_SECOND: usize = KIB;

#[derive(Clone)]
pub(super) struct Buffers {
    memory: Budget,
    disk: Budget,
    turns: Turns,
}

impl Buffers {
    pub fn new(turns: Turns) -> Self {
        Self {
            memory: Budget::new(ALL_IN_MEMORY),
            disk: Budget::new(ALL_ON_DISK),
            turns,
        }
    }
}

pub(super) async fn buffer(
    State(buffers): State<Buffers>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if request.body().is_end_stream() {
        return hold_answer(&buffers, next.run(request).await).await;
    }
    let (head, body) = request.into_parts();
    let received = receive(&buffers, body, body_limit(head.uri.path())).await?;
    let _turn = buffers.turns.take(received.length).await?;
    let request = Request::from_parts(head, received.read().await?.into());
    hold_answer(&buffers, next.run(request).await).await
}

fn body_limit(path: &str) -> usize {
    if is_api_path(path) {
        API_BODY_BYTES
    } else if is_public(path) || path == HEALTH_PATH {
        PUBLIC_BODY_BYTES
    } else {
        FORM_BYTES
    }
}

async fn receive(buffers: &Buffers, body: Body, limit: usize) -> Result<Buffer, Problem> {
    let too_large = || {
        let detail = limits::too_large("the body", limit);
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "TOO_LARGE", detail)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let mut buffer = Buffer::new(buffers, &body);
    let mut chunks = body.into_data_stream();
    let start = Instant::now();
    loop {
        let earned = Duration::from_secs((buffer.length / SLOWEST_BYTES_A_SECOND) as u64);
        let deadline = Instant::now().min(start + earned) + BODY_TIMEOUT;
        let Ok(chunk) = timeout_at(deadline, chunks.next()).await else {
            let detail = "the body stopped, or came slower than 1 KiB a second";
            return Err(Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "TOO_SLOW",
                detail,
            ));
        };
        match chunk {
            None => return Ok(buffer),
            Some(Ok(chunk)) if buffer.length + chunk.len() > limit => return Err(too_large()),
            Some(Ok(chunk)) => buffer.write(&chunk).await?,
            Some(Err(error)) => {
                return Err(Problem::malformed(format!("cannot read the body: {error}")));
            }
        }
    }
}

/// Moves the answer out of the memory that its turn stood for, and ends that turn.
async fn hold_answer(buffers: &Buffers, response: Response) -> Result<Response, Problem> {
    let (mut head, body) = response.into_parts();
    let _turn = head.extensions.remove::<Turn>();
    if known_length(&body).is_some_and(|length| length <= TINY_BYTES) {
        return Ok(Response::from_parts(head, body));
    }
    let mut buffer = Buffer::new(buffers, &body);
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.try_next().await.map_err(answer_failed)? {
        buffer.write(&chunk).await?;
    }
    head.headers
        .insert(header::CONTENT_LENGTH, buffer.length.into());
    Ok(Response::from_parts(head, buffer.into_body().await?))
}

fn known_length(body: &Body) -> Option<usize> {
    body.size_hint().exact()?.try_into().ok()
}

/// Only an answer that is read from the database in parts can fail.
fn answer_failed(error: axum::Error) -> Problem {
    let error = error.into_inner().downcast::<Error>();
    (*error.expect("answers fail with this crate's errors")).into()
}

fn file_failed(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    let what = format!(
        "cannot keep a large body in {}, which TMPDIR can change",
        folder.display()
    );
    Error::io(what)(error)
}

/// One body: in `bytes` until that has no room, and from then on in `file`.
struct Buffer {
    bytes: Vec<u8>,
    file: Option<File>,
    length: usize,
    /// How long it may grow in the place where it is, and the shares that pay for that.
    room: usize,
    shares: Vec<Reservation>,
    disk: Budget,
}

impl Buffer {
    fn new(buffers: &Buffers, body: &Body) -> Self {
        let expected = known_length(body).unwrap_or(LARGEST_IN_MEMORY);
        let mut room = TINY_BYTES;
        let mut shares = vec![];
        if expected > TINY_BYTES
            && expected <= LARGEST_IN_MEMORY
            && let Some(share) = buffers.memory.try_reserve(expected)
        {
            room = expected;
            shares.push(share);
        }
        Self {
            bytes: Vec::with_capacity(expected.min(room)),
            file: None,
            length: 0,
            room,
            shares,
            disk: buffers.disk.clone(),
        }
    }

    async fn write(&mut self, chunk: &[u8]) -> Result<(), Problem> {
        self.length += chunk.len();
        if self.file.is_none() && self.length > self.room {
            self.move_to_file().await.map_err(file_failed)?;
        }
        let Some(file) = &mut self.file else {
            self.bytes.extend_from_slice(chunk);
            return Ok(());
        };
        while self.room < self.length {
            let full = || Problem::busy("too many large bodies are under way; try again");
            self.shares
                .push(self.disk.try_reserve(MIB).ok_or_else(full)?);
            self.room += MIB;
        }
        Ok(file.write_all(chunk).await.map_err(file_failed)?)
    }

    async fn move_to_file(&mut self) -> io::Result<()> {
        let mut file = File::from_std(tempfile::tempfile()?);
        file.set_max_buf_size(FILE_BUFFER_BYTES);
        file.write_all(&std::mem::take(&mut self.bytes)).await?;
        self.file = Some(file);
        self.shares.clear();
        self.room = 0;
        Ok(())
    }

    async fn read(mut self) -> Result<Vec<u8>, Error> {
        if let Some(file) = &mut self.file {
            rewind(file).await?;
            self.bytes.reserve_exact(self.length);
            file.read_to_end(&mut self.bytes)
                .await
                .map_err(file_failed)?;
        }
        Ok(self.bytes)
    }

    /// A body that keeps its shares until it has been sent.
    async fn into_body(mut self) -> Result<Body, Error> {
        let Some(mut file) = self.file.take() else {
            return Ok(Bytes::from_owner(self).into());
        };
        rewind(&mut file).await?;
        let chunks = ReaderStream::with_capacity(file, FILE_BUFFER_BYTES);
        Ok(Body::from_stream(chunks.inspect(move |_| {
            let _kept = &self.shares;
        })))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

async fn rewind(file: &mut File) -> Result<(), Error> {
    // The flush reports a failure of the last write.
    file.flush().await.map_err(file_failed)?;
    file.rewind().await.map_err(file_failed)?;
    Ok(())
}
