//! Reads a command's stdout or stderr to its very end.

use std::io;
use std::os::fd::AsFd;

use nix::errno::Errno;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

/// The most that Linux lets a pipe hold.
const CAPACITY: usize = 1024 * 1024;

pub(in crate::action) struct Pipe<R> {
    source: R,
    buffer: Vec<u8>,
    stopped: CancellationToken,
    read_since_stop: usize,
}

impl<R: AsyncRead + AsFd + Unpin> Pipe<R> {
    /// `stopped` says when the command's processes are all gone.
    pub fn new(source: R, piece_bytes: usize, stopped: CancellationToken) -> Self {
        Self {
            source,
            buffer: vec![0; piece_bytes],
            stopped,
            read_since_stop: 0,
        }
    }

    /// The next bytes, or `None` at the end. It is safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<&[u8]>> {
        let length = tokio::select! {
            biased;
            () = self.stopped.cancelled() => self.read_leftovers()?,
            length = self.source.read(&mut self.buffer) => length?,
        };
        Ok((length > 0).then(|| &self.buffer[..length]))
    }

    /// Takes what is in the pipe without waiting for it to close, since the command may have
    /// passed it to a process that is not its own, such as a shared SSH connection.
    fn read_leftovers(&mut self) -> io::Result<usize> {
        if self.read_since_stop > CAPACITY {
            return Ok(0);
        }
        let length = match nix::unistd::read(&self.source, &mut self.buffer) {
            Err(Errno::EAGAIN) => 0,
            length => length?,
        };
        self.read_since_stop += length;
        Ok(length)
    }
}
