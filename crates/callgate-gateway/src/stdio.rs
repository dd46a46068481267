//! The front door on standard input and output: one client, whose identity the command line fixed.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use callgate_ledger::record::Door;
use callgate_mcp::wire::{Line, Lines, Malformed, Message, Reply};
use callgate_policy::json::MAX_MESSAGE_BYTES;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::mcp::{Client, Output, Sender, serve_notices};
use crate::{Gate, Identity};

/// Beyond this many requests under way, no more input is read.
const MAX_IN_FLIGHT: usize = 4096;

/// How long requests that are under way may still take once the input has ended or a signal has come.
const DRAIN: Duration = Duration::from_secs(5);

struct Reader {
    from: Sender,
    output: Output,
    tasks: JoinSet<()>,
}

/// Serves until the input ends, the output is closed, or `stop` completes. `only` names the one upstream to serve.
pub async fn serve(gate: Arc<Gate>, identity: Identity, only: Option<String>, stop: impl Future<Output = ()>) {
    let (input, stdout) = streams();
    let (output, queued) = mpsc::channel(256);
    let mut writer = tokio::spawn(write(stdout, queued));
    let from = Sender {
        client: Client::new(only, Some(gate.seat(&identity.caller, true))),
        gate,
        identity,
        door: Door::McpStdio,
        presence: None,
    };
    let mut reader = Reader { from: from.clone(), output: output.clone(), tasks: JoinSet::new() };
    tokio::select! {
        () = reader.read(input) => {}
        () = serve_notices(&from, &output) => {}
        () = output.closed() => {}
        () = stop => {}
    }
    from.gate.draining.send_replace(true);
    from.client.fall_silent();
    tokio::select! {
        _ = timeout(DRAIN, async { while reader.tasks.join_next().await.is_some() {} }) => {}
        () = output.closed() => {}
    }
    reader.tasks.shutdown().await;
    drop((reader, output));
    drop(timeout(DRAIN, &mut writer).await);
}

impl Reader {
    async fn read(&mut self, input: impl AsyncRead + Unpin) {
        let mut lines = Lines::new(input, MAX_MESSAGE_BYTES);
        while let Ok(Some(line)) = lines.next().await {
            match line {
                Line::Complete(line) => {
                    self.receive(&line).unwrap_or_else(|malformed| self.refuse("malformed", malformed))
                }
                Line::TooLong(outline) => self.refuse("too-large", Malformed::too_large(&outline)),
            }
            while self.tasks.try_join_next().is_some() {}
            if self.tasks.len() >= MAX_IN_FLIGHT {
                self.tasks.join_next().await;
            }
        }
    }

    fn receive(&mut self, line: &[u8]) -> Result<(), Malformed> {
        match Message::parse(line)? {
            Message::Request { id, method, params } => {
                let request = self.from.clone().request(id.clone(), method, params, false)?;
                let (events, output) = (request.may_stream().then(|| self.output.clone()), self.output.clone());
                let answer = request.answer(events);
                self.tasks.spawn(async move {
                    if let Some(reply) = answer.await {
                        drop(output.send(reply.unwrap_or_else(Reply::from).response(&id)).await);
                    }
                });
            }
            Message::Notification { method, params } => self.from.client.notify(&method, &params),
            Message::Response { id, reply } => self.from.client.respond(&id, reply),
        }
        Ok(())
    }

    fn refuse(&mut self, cause: &'static str, malformed: Malformed) {
        let (from, output) = (self.from.clone(), self.output.clone());
        self.tasks.spawn(async move { drop(output.send(from.refuse(cause, malformed).await).await) });
    }
}

async fn write(mut output: impl AsyncWrite + Unpin, mut queued: mpsc::Receiver<Bytes>) -> std::io::Result<()> {
    while let Some(message) = queued.recv().await {
        output.write_all_buf(&mut message.chain(&b"\n"[..])).await?;
        output.flush().await?;
    }
    Ok(())
}

/// tokio's own standard streams go through a thread. Pipes and sockets, which is what clients give, need none.
fn streams() -> (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>) {
    #[cfg(unix)]
    {
        use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
        use std::os::unix::fs::FileTypeExt;

        use tokio::net::unix::pipe::{Receiver, Sender};

        fn pollable(stream: BorrowedFd<'_>) -> Option<OwnedFd> {
            let file = std::fs::File::from(stream.try_clone_to_owned().ok()?);
            file.metadata()
                .ok()
                .map(|metadata| metadata.file_type())
                .filter(|kind| kind.is_fifo() || kind.is_socket())?;
            let stream = std::os::unix::net::UnixStream::from(OwnedFd::from(file));
            stream.set_nonblocking(true).ok().map(|()| stream.into())
        }
        let input = pollable(std::io::stdin().as_fd()).and_then(|fd| Receiver::from_owned_fd_unchecked(fd).ok());
        let output = pollable(std::io::stdout().as_fd()).and_then(|fd| Sender::from_owned_fd_unchecked(fd).ok());
        (
            input.map_or_else(|| Box::new(tokio::io::stdin()) as _, |pipe| Box::new(pipe) as _),
            output.map_or_else(|| Box::new(tokio::io::stdout()) as _, |pipe| Box::new(pipe) as _),
        )
    }
    #[cfg(not(unix))]
    (Box::new(tokio::io::stdin()), Box::new(tokio::io::stdout()))
}
