//! An upstream that is a child process, spoken to over its standard input and output.

mod chatter;
mod child;

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use callgate_policy::manifest::Setting;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use self::chatter::Chatter;
use self::child::Child;
use crate::router::Router;
use crate::wire::{Frame, Line, Lines, outline};
use crate::{Endpoint, Failure, MAX_RESULT_BYTES};

pub(crate) struct Transport {
    router: Arc<Router>,
    requests: mpsc::Sender<Bytes>,
    /// Notifications and responses. They have a queue of their own, so that they never wait for room behind requests.
    notices: mpsc::Sender<Bytes>,
    /// Closed once the process and all that it started have ended.
    running: watch::Receiver<()>,
}

impl Transport {
    pub fn start(
        endpoint: &Endpoint,
        command: &[Setting],
        env: &[(String, Setting)],
        router: Arc<Router>,
    ) -> Result<Self, String> {
        let (child, stdin, stdout, stderr) = Child::spawn(command, env, &endpoint.dir)?;
        let (requests, queued_requests) = mpsc::channel(64);
        let (notices, queued_notices) = mpsc::channel(4096);
        let (alive, running) = watch::channel(());
        let chatter = Arc::new(Chatter::new(endpoint));
        let process = Process { child, router: Arc::clone(&router), chatter, notices: notices.clone() };
        tokio::spawn(async move {
            process.run(write(stdin, queued_requests, queued_notices), stdout, stderr).await;
            drop(alive);
        });
        Ok(Self { router, requests, notices, running })
    }

    pub async fn send(&self, request: Bytes) -> Result<(), Failure> {
        self.requests.send(request).await.map_err(|_| Failure::NotSent("the server has exited".to_owned()))
    }

    pub fn tell(&self, message: Bytes) {
        drop(self.notices.try_send(message));
    }

    pub async fn close(&self) {
        drop(self.running.clone().changed().await);
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.router.close("the connection was closed");
    }
}

struct Process {
    child: Child,
    router: Arc<Router>,
    chatter: Arc<Chatter>,
    notices: mpsc::Sender<Bytes>,
}

impl Process {
    async fn run(self, writing: impl Future<Output = ()> + Send + 'static, stdout: ChildStdout, stderr: ChildStderr) {
        let Self { mut child, router, chatter, notices } = self;
        let mut draining = tokio::spawn(drain(stderr, Arc::clone(&chatter)));
        let mut reading = tokio::spawn(read(stdout, Arc::clone(&router), notices, Arc::clone(&chatter)));
        let mut writing = tokio::spawn(writing);
        let mut signals = router.signals.subscribe();
        let grace = Duration::from_millis(200);
        let failed = tokio::select! {
            _ = signals.wait_for(|signals| signals.closed.is_some()) => false,
            _ = &mut reading => true,
            _ = &mut writing => true,
            _ = child.wait() => true,
        };
        if failed {
            // Its last answers and its last words may still be in the pipes.
            if !reading.is_finished() {
                drop(timeout(grace, &mut reading).await);
            }
            drop(timeout(grace, &mut draining).await);
            let status = timeout(grace, child.wait()).await.ok().flatten();
            let ending = status.map_or_else(|| "closed its pipes".to_owned(), |status| format!("ended ({status})"));
            router.close(&format!("the server {ending}{}", chatter.last_words()));
        }
        // Closes its input, which is the request to exit.
        writing.abort();
        child.end().await;
        reading.abort();
        draining.abort();
    }
}

async fn write(mut stdin: ChildStdin, mut requests: mpsc::Receiver<Bytes>, mut notices: mpsc::Receiver<Bytes>) {
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            biased;
            Some(notice) = notices.recv() => {
                // A cancellation must not overtake the request that it cancels; other notices go first.
                let cancels = memchr::memmem::find(notice.get(..64).unwrap_or(&notice), b"notifications/cancelled").is_some();
                batch.extend(std::iter::from_fn(|| cancels.then(|| requests.try_recv().ok()).flatten()).chain([notice]));
            }
            count = requests.recv_many(&mut batch, 64) => if count == 0 {
                return;
            },
        }
        for message in batch.drain(..) {
            if stdin.write_all_buf(&mut message.chain(&b"\n"[..])).await.is_err() {
                return;
            }
        }
    }
}

async fn read(stdout: ChildStdout, router: Arc<Router>, notices: mpsc::Sender<Bytes>, chatter: Arc<Chatter>) {
    let mut lines = Lines::new(stdout, MAX_RESULT_BYTES);
    while let Ok(Some(line)) = lines.next().await {
        match line {
            Line::Complete(line) => match frame_in(&line) {
                Some(frame) => router.route(frame, None, || {
                    let notices = notices.clone();
                    move |response| drop(notices.try_send(response))
                }),
                // A reply that is no valid JSON, as one with NaN is not, is no log line.
                None => match Frame::parse(&outline(&line)) {
                    Some(Frame::Response { id: Some(id), .. }) => router.finish(id, Err(Failure::Unreadable)),
                    _ => chatter.note(&line),
                },
            },
            Line::TooLong(outline) => {
                if let Some(Frame::Response { id: Some(id), .. }) = Frame::parse(&outline) {
                    router.finish(id, Err(Failure::TooLarge));
                }
            }
        }
        tokio::task::consume_budget().await;
    }
}

/// A banner or a prompt with no line break of its own ends up in front of the next message.
fn frame_in(line: &Bytes) -> Option<Frame> {
    Frame::parse(line).or_else(|| {
        let start = memchr::memmem::find(line, b"{\"").filter(|start| *start > 0)?;
        memchr::memmem::find(line, b"\"jsonrpc\"").and_then(|_| Frame::parse(&line.slice(start..)))
    })
}

async fn drain(stderr: ChildStderr, chatter: Arc<Chatter>) {
    let mut lines = Lines::new(stderr, chatter::MAX_LINE);
    while let Ok(Some(Line::Complete(line) | Line::TooLong(line))) = lines.next().await {
        chatter.note(&line);
        tokio::task::consume_budget().await;
    }
}
