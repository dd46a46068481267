//! The front door on standard input and output: one client, whose identity the command line fixed.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use callgate_ledger::record::Door;
use callgate_mcp::wire::{Line, Lines, Malformed, Message, Reply, RpcError};
use callgate_policy::json::MAX_MESSAGE_BYTES;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::mcp::{self, Flight, Flights, ListWatch, Request};
use crate::{Gate, Identity};

/// Beyond this many requests under way, no more input is read.
const MAX_IN_FLIGHT: usize = 4096;

/// How long requests that are under way may still take once the input has ended or a signal has come.
const DRAIN: Duration = Duration::from_secs(5);

struct Client {
    gate: Arc<Gate>,
    identity: Identity,
    output: mpsc::Sender<Bytes>,
    flights: Arc<Flights>,
    tasks: JoinSet<()>,
    lists: Option<ListWatch>,
}

/// Serves until the input ends, the output is closed, or `stop` completes.
pub async fn serve(gate: Arc<Gate>, identity: Identity, stop: impl Future<Output = ()>) {
    let (input, output) = streams();
    let (sender, queued) = mpsc::channel(256);
    let mut writer = tokio::spawn(write(output, queued));
    let mut client =
        Client { gate, identity, output: sender, flights: Arc::default(), tasks: JoinSet::new(), lists: None };
    let output = client.output.clone();
    tokio::select! {
        () = client.read(input) => {}
        () = output.closed() => {}
        () = stop => {}
    }
    tokio::select! {
        _ = timeout(DRAIN, async { while client.tasks.join_next().await.is_some() {} }) => {}
        () = output.closed() => {}
    }
    client.tasks.shutdown().await;
    drop((client, output));
    drop(timeout(DRAIN, &mut writer).await);
}

impl Client {
    async fn read(&mut self, input: impl AsyncRead + Unpin) {
        let mut lines = Lines::new(input, MAX_MESSAGE_BYTES);
        loop {
            while self.tasks.try_join_next().is_some() {}
            if self.tasks.len() >= MAX_IN_FLIGHT {
                self.tasks.join_next().await;
            }
            let changed = async {
                match &mut self.lists {
                    Some(lists) => lists.changed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                line = lines.next() => match line {
                    Ok(Some(Line::Complete(line))) => self.receive(&line),
                    Ok(Some(Line::TooLong(outline))) => self.refuse("too-large", Malformed::too_large(&outline)),
                    Ok(None) | Err(_) => return,
                },
                notification = changed => drop(self.output.send(notification).await),
            }
        }
    }

    fn receive(&mut self, line: &[u8]) {
        match Message::parse(line) {
            Ok(Message::Request { id, method, params }) => {
                if method == "tools/list" && self.lists.is_none() {
                    self.lists = Some(ListWatch::new(&self.gate, &self.identity.caller));
                }
                let request = Request {
                    gate: Arc::clone(&self.gate),
                    identity: self.identity.clone(),
                    door: Door::McpStdio,
                    method,
                    params,
                };
                self.tasks.spawn(answer(request, self.flights.begin(id.clone()), id, self.output.clone()));
            }
            Ok(Message::Notification { method, params }) => self.flights.notify(&method, &params),
            Ok(Message::Response { .. }) => {}
            Err(malformed) => self.refuse("malformed", malformed),
        }
    }

    fn refuse(&mut self, cause: &'static str, malformed: Malformed) {
        let (gate, identity, output) = (Arc::clone(&self.gate), self.identity.clone(), self.output.clone());
        self.tasks.spawn(async move {
            drop(output.send(mcp::refuse(&gate, &identity, Door::McpStdio, cause, malformed).await).await)
        });
    }
}

async fn answer(request: Request, flight: Flight, id: Value, output: mpsc::Sender<Bytes>) {
    let (listener, events) = request.has_events().then(|| mpsc::channel(mcp::EVENT_QUEUE)).unzip();
    // Ends when the request lets go of its listener, so every event is out before the reply.
    let forward = async {
        let Some(mut events) = events else { return };
        while let Some(event) = events.recv().await {
            drop(output.send(mcp::encode_event(event)).await);
        }
    };
    if let (Some(answer), ()) = tokio::join!(flight.run(request.answer(listener)), forward) {
        let reply =
            answer.unwrap_or_else(|rejected| Reply::from(RpcError::new(RpcError::INTERNAL, rejected.to_string())));
        drop(output.send(reply.response(&id)).await);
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
