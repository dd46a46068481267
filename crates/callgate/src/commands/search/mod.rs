//! `callgate log search` and `callgate log tail`, and the index's upkeep beside `serve`.

mod flags;
mod output;
mod row;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use callgate_evidence::history::ALL_KINDS;
use callgate_evidence::{History, Query};
use callgate_ledger::Store;
use callgate_policy::text::{quoted, suggestion};

use self::flags::Filters;
pub use self::flags::{Search, Tail};
use self::output::Output;
use super::lines;
use crate::cli::Cli;
use crate::failure::Failure;

const KINDS: [&str; 13] = [
    "decision",
    "outcome",
    "approval",
    "control",
    "bundle",
    "token",
    "operator",
    "login",
    "rejection",
    "key",
    "erasure",
    "prune",
    ALL_KINDS,
];

/// Fewer records than this are indexed before a bar could be read.
const LONG_CATCH_UP: u64 = 20_000;

const POLL: Duration = Duration::from_millis(200);

pub fn search(cli: &Cli, flags: &Search) -> Result<(), Failure> {
    let mut output = Output::new(cli.json, &flags.filters)?;
    let (history, query) = open(cli, &flags.filters)?;
    let limit = if flags.all || flags.limit == 0 { usize::MAX } else { flags.limit };
    let mut hits = history.stream(&query)?;
    for hit in hits.by_ref().take(limit) {
        output.add(&history, &hit?)?;
    }
    output.finish()?;
    if hits.next().is_some() {
        eprintln!("There are more; raise --limit, or use --all.");
    }
    Ok(())
}

pub fn tail(cli: &Cli, flags: &Tail) -> Result<(), Failure> {
    let mut output = Output::new(cli.json, &flags.filters)?;
    let (history, mut query) = open(cli, &flags.filters)?;
    let mut last = history.store().last_seq()?;
    query.before = Some(last + 1);
    let mut done = match &flags.after {
        Some(id) => {
            let seq = history.store().seq_of(id).filter(|seq| (0..=last).contains(seq));
            seq.ok_or_else(|| Failure::Usage(format!("this log has no record {}; it ends at {last}", quoted(id))))?
        }
        None => history.stream(&query)?.take(flags.lines).try_fold(last, |_, hit| hit.map(|hit| hit.seq - 1))?,
    };
    loop {
        for hit in history.after(&query, done)? {
            output.add(&history, &hit?)?;
        }
        if !flags.follow {
            return Ok(output.finish()?);
        }
        output.flush()?;
        done = last;
        while last == done {
            std::thread::sleep(POLL);
            last = history.store().last_seq()?;
        }
        query.before = Some(last + 1);
    }
}

fn open(cli: &Cli, filters: &Filters) -> Result<(History, Query), Failure> {
    let history = History::open(cli.existing_store()?)?;
    let mut bar = None;
    history.catch_up(|done, total| {
        if total >= LONG_CATCH_UP {
            bar.get_or_insert_with(|| lines::progress(total)).set_position(done);
        }
    })?;
    // A later version may have written kinds that this one does not know.
    if let Some(kind) = filters.kind.as_deref().filter(|kind| !KINDS.contains(kind))
        && history.search(&Query { kind: Some(kind.into()), limit: 1, ..Query::default() })?.is_empty()
    {
        return Err(Failure::Usage(format!("no record is of kind {}; {}", quoted(kind), suggestion(kind, KINDS))));
    }
    Ok((history, filters.query()))
}

/// Keeps the index up to date on a thread of its own, until it is dropped.
pub struct Upkeep {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Upkeep {
    pub fn start(store: &Arc<Store>) -> Result<Self, Failure> {
        let (history, stop) = (History::open(Arc::clone(store))?, Arc::new(AtomicBool::new(false)));
        let stopped = Arc::clone(&stop);
        let thread = std::thread::Builder::new().name("index".into()).spawn(move || history.keep_up(&stopped))?;
        Ok(Self { stop, thread })
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.thread().unpark();
        // The thread may be waiting for a process that was suspended, and the index loses nothing by being left.
        let asked = Instant::now();
        while !self.thread.is_finished() && asked.elapsed() < Duration::from_secs(1) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
