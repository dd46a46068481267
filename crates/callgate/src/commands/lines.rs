//! Reads a log from the store or from an export, in batches, behind a progress bar.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use callgate_ledger::{Line, Store, in_batches, read_export};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::failure::Failure;

type Batch = Result<Vec<Line>, callgate_ledger::Error>;

/// Read by a thread of its own, one batch ahead of whoever works on them.
pub struct Batches {
    batches: Receiver<Batch>,
    reader: Option<JoinHandle<()>>,
}

impl Batches {
    fn spawn(read: impl FnOnce(SyncSender<Batch>) + Send + 'static) -> Result<Self, Failure> {
        let (sender, batches) = sync_channel(1);
        Ok(Self { batches, reader: Some(std::thread::Builder::new().spawn(|| read(sender))?) })
    }
}

impl Iterator for Batches {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        // A reader that broke must not pass for a log that ended.
        self.batches
            .recv()
            .ok()
            .or_else(|| self.reader.take()?.join().err().map(|panic| std::panic::resume_unwind(panic)))
    }
}

fn send_all(lines: impl Iterator<Item = Result<Line, callgate_ledger::Error>>, sender: &SyncSender<Batch>) {
    drop(in_batches(lines).try_for_each(|batch| sender.send(batch)));
}

pub fn of_store(store: &Arc<Store>) -> Result<Batches, Failure> {
    let (store, last) = (Arc::clone(store), store.last_seq()?);
    Batches::spawn(move |sender| {
        let entries = progress(last.unsigned_abs()).wrap_iter(store.entries(i64::MIN, last, true));
        send_all(entries.map(|entry| entry.map(Line::Entry)), &sender);
    })
}

pub fn of_export(path: &Path) -> Result<Batches, Failure> {
    let unreadable = |error: std::io::Error| Failure::Usage(format!("cannot read {}: {error}", path.display()));
    if path == Path::new("-") {
        return of_reader(std::io::stdin());
    }
    let file = File::open(path).map_err(unreadable)?;
    of_reader(progress(file.metadata().map_err(unreadable)?.len()).wrap_read(file))
}

pub fn of_reader(input: impl Read + Send + 'static) -> Result<Batches, Failure> {
    Batches::spawn(move |sender| send_all(read_export(BufReader::with_capacity(1 << 18, input)), &sender))
}

/// Shown only on a terminal.
pub fn progress(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
}
