//! Reads a log from the store or from an export, in batches, behind a progress bar.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use callgate_ledger::{Line, Store, in_batches, read_export};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::failure::Failure;

pub type Batches<'a> = Box<dyn Iterator<Item = Result<Vec<Line>, callgate_ledger::Error>> + 'a>;

pub fn of_store(store: &Store) -> Result<Batches<'_>, Failure> {
    let last = store.last_seq()?;
    let bar = progress(last.unsigned_abs());
    Ok(Box::new(in_batches(bar.wrap_iter(store.entries(i64::MIN, last, true)).map(|entry| entry.map(Line::Entry)))))
}

pub fn of_export(path: &Path) -> Result<Batches<'static>, Failure> {
    let unreadable = |error: std::io::Error| Failure::Usage(format!("cannot read {}: {error}", path.display()));
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        let file = File::open(path).map_err(unreadable)?;
        Box::new(progress(file.metadata().map_err(unreadable)?.len()).wrap_read(file))
    };
    Ok(Box::new(in_batches(read_export(BufReader::with_capacity(1 << 18, input)))))
}

/// Shown only on a terminal.
pub fn progress(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
}
