//! Gives a command its input, as a line on stdin.

use std::io::{self, PipeReader, Write};

use bytes::Buf;
use nix::libc::PIPE_BUF;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;

use crate::model::Json;

/// What has yet to be written to a command's stdin.
pub(super) struct Stdin(Option<(Sender, Json)>);

impl Stdin {
    /// Makes the pipe. A small input is written at once, so the command never has to wait for it.
    pub fn open(input: Json) -> io::Result<(Self, PipeReader)> {
        let (reader, mut writer) = io::pipe()?;
        // An empty pipe always has room for so much.
        if input.as_str().len() < PIPE_BUF {
            writer.write_all(format!("{input}\n").as_bytes())?;
            return Ok((Self(None), reader));
        }
        let sender = Sender::from_owned_fd(writer.into())?;
        Ok((Self(Some((sender, input))), reader))
    }

    pub async fn feed(self) {
        if let Some((mut sender, input)) = self.0 {
            let mut line = Buf::chain(input.as_str().as_bytes(), &b"\n"[..]);
            // A command need not read its input.
            let _ = sender.write_all_buf(&mut line).await;
        }
    }
}
