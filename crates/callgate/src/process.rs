//! What a long-running command needs from its process: a runtime, signals, and diagnostics that never block it.

use std::io::Write;
use std::num::NonZero;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::runtime::Builder;

/// Runs `work` on as many threads as the machine has cores, less the one that the log's writer takes.
pub fn run<T>(most_threads: usize, work: impl Future<Output = T>) -> std::io::Result<T> {
    let threads = if most_threads > 1 {
        (std::thread::available_parallelism().map_or(1, NonZero::get) - 1).min(most_threads)
    } else {
        1
    };
    let runtime = match threads {
        0 | 1 => Builder::new_current_thread().enable_all().build()?,
        _ => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
    };
    let done = runtime.block_on(work);
    // A thread may be blocked reading a terminal.
    runtime.shutdown_timeout(Duration::from_millis(100));
    Ok(done)
}

/// Completes when the process is asked to stop. The signals are caught from the moment that this is called.
#[cfg(unix)]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    // A limit on file size must fail the write, and so refuse the call, instead of killing the process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

/// Raises the limit on open files, and gives how many connections fit under it. Each may need one to an upstream, and
/// the log must never be left without a descriptor. `listeners` counts the other ones.
#[cfg(unix)]
pub fn room_for_connections(most: usize, listeners: usize) -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    // The console takes 256 connections, and the metrics fewer.
    let reserved = 128 + 256 * listeners as u64;
    let (limit, wanted) = (getrlimit(Resource::Nofile), 2 * most as u64 + reserved);
    let Some(current) = limit.current.filter(|current| *current < wanted) else { return most };
    let raised = limit.maximum.map_or(wanted, |maximum| maximum.min(wanted));
    let files = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit }).map_or(current, |()| raised);
    let fitting = (files.saturating_sub(reserved) / 2).max(16) as usize;
    if fitting < most {
        tracing::info!("{files} files may be open, so connections beyond {fitting} will wait");
    }
    fitting
}

#[cfg(not(unix))]
pub fn room_for_connections(most: usize, _: usize) -> usize {
    most
}

/// Requests to read the bundle again.
pub struct HangUps(#[cfg(unix)] tokio::signal::unix::Signal);

impl HangUps {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self(
            #[cfg(unix)]
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?,
        ))
    }

    pub async fn next(&mut self) {
        #[cfg(unix)]
        if self.0.recv().await.is_some() {
            return;
        }
        std::future::pending().await
    }
}

/// Writes diagnostics from a thread of its own, and drops them when nobody reads standard error: an editor that
/// never drains the pipe must not freeze the gate.
#[derive(Clone, Default)]
pub struct Diagnostics(Arc<OnceLock<SyncSender<Note>>>);

enum Note {
    Line(Vec<u8>),
    Flushed(SyncSender<()>),
}

impl Diagnostics {
    pub fn start() -> Self {
        let diagnostics = Self::default();
        let writer = diagnostics.clone();
        let level =
            std::env::var("CALLGATE_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
        let lines =
            tracing_subscriber::fmt().with_writer(move || writer.clone()).with_max_level(level).with_target(false);
        match std::env::var("CALLGATE_LOG_FORMAT").as_deref() {
            Ok("json") => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).init(),
            _ => lines.without_time().init(),
        }
        diagnostics
    }

    pub fn finish(self) {
        let (done, flushed) = mpsc::sync_channel(1);
        if self.0.get().is_some_and(|notes| notes.try_send(Note::Flushed(done)).is_ok()) {
            let _ = flushed.recv_timeout(Duration::from_millis(500));
        }
    }
}

impl Write for Diagnostics {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let notes = self.0.get_or_init(|| {
            let (notes, queued) = mpsc::sync_channel(1024);
            drop(std::thread::Builder::new().spawn(move || {
                for note in queued {
                    match note {
                        Note::Line(line) => drop(std::io::stderr().write_all(&line)),
                        Note::Flushed(done) => drop(done.send(())),
                    }
                }
            }));
            notes
        });
        drop(notes.try_send(Note::Line(line.to_vec())));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
