//! A record with its attachments, as the store yields it and as one line of an export holds it.

use std::io::{BufRead, Read, Write};
use std::num::NonZero;

use callgate_policy::Source;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Error;
use crate::record::Record;

/// Escaping can make a payload several times the size of the message that it records.
const MAX_LINE_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone)]
pub struct Entry {
    /// The record's exact bytes.
    pub record: String,
    pub signature: Option<String>,
    /// JSON, kept as text so that its digest holds whatever reads the line.
    pub payload: Option<String>,
    /// The files of a bundle, beside the first record that activates it.
    pub bundle: Option<Source>,
    /// The sequence number of the record that erased the payload.
    pub erased: Option<i64>,
    /// Records after this one may be absent: it outlived pruning, or belongs to an export of one record.
    pub kept: bool,
}

#[derive(Debug, Clone)]
pub enum Line {
    Entry(Entry),
    Checkpoint {
        checkpoint: String,
        signature: String,
    },
    /// A line that is neither, and what is wrong with it.
    Unreadable(String),
}

impl Entry {
    pub fn parse(&self) -> Result<Record<'_, &RawValue>, serde_json::Error> {
        serde_json::from_str(&self.record)
    }

    /// Whether the payload, where there is one, is the one that the record was made for.
    pub fn payload_fits<B>(&self, record: &Record<'_, B>) -> bool {
        let digest = |payload: &String| const_hex::encode(crate::sha256(payload.as_bytes()));
        self.payload.as_ref().is_none_or(|payload| record.payload.as_deref() == Some(&digest(payload)))
    }

    pub(crate) fn size(&self) -> usize {
        self.record.len() + self.payload.as_ref().map_or(0, String::len)
    }

    pub fn write(&self, out: &mut impl Write) -> Result<(), Error> {
        write!(out, r#"{{"record":{}"#, self.record)?;
        let mut member =
            |name: &str, value: Option<String>| value.map_or(Ok(()), |value| write!(out, r#","{name}":{value}"#));
        member("signature", self.signature.as_ref().map(serde_json::to_string).transpose()?)?;
        member("payload", self.payload.as_ref().map(serde_json::to_string).transpose()?)?;
        member("bundle", self.bundle.as_ref().map(serde_json::to_string).transpose()?)?;
        member("erased", self.erased.map(|seq| seq.to_string()))?;
        member("kept", self.kept.then(|| true.to_string()))?;
        Ok(out.write_all(b"}\n")?)
    }
}

/// The lines of an export. Blank ones are passed over.
pub fn read_export(mut input: impl BufRead) -> impl Iterator<Item = Result<Line, Error>> {
    let mut buffer = Vec::new();
    let mut number = 0_u64;
    std::iter::from_fn(move || {
        loop {
            buffer.clear();
            number += 1;
            match input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut buffer) {
                Ok(0) => return None,
                Ok(_) => {}
                Err(error) => return Some(Err(error.into())),
            }
            let text = buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&buffer).trim_ascii();
            if !text.is_empty() {
                let unreadable = |fault| Line::Unreadable(format!("line {number} is no line of an export: {fault}"));
                return Some(Ok(parse_line(text).unwrap_or_else(unreadable)));
            }
        }
    })
}

fn parse_line(text: &[u8]) -> Result<Line, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Members<'a> {
        #[serde(borrow)]
        record: Option<&'a RawValue>,
        #[serde(borrow)]
        checkpoint: Option<&'a RawValue>,
        signature: Option<String>,
        payload: Option<String>,
        bundle: Option<Source>,
        erased: Option<i64>,
        #[serde(default)]
        kept: bool,
    }
    match serde_json::from_slice(text).map_err(|error| error.to_string())? {
        Members { record: Some(record), checkpoint: None, signature, payload, bundle, erased, kept } => {
            Ok(Line::Entry(Entry { record: record.get().to_owned(), signature, payload, bundle, erased, kept }))
        }
        Members {
            record: None,
            checkpoint: Some(checkpoint),
            signature: Some(signature),
            payload: None,
            bundle: None,
            erased: None,
            kept: false,
        } => Ok(Line::Checkpoint { checkpoint: checkpoint.get().to_owned(), signature }),
        _ => Err("it holds neither a record nor a checkpoint".to_owned()),
    }
}

/// Gathers lines into batches of a few megabytes, to be worked on by all cores.
pub fn in_batches(
    mut lines: impl Iterator<Item = Result<Line, Error>>,
) -> impl Iterator<Item = Result<Vec<Line>, Error>> {
    std::iter::from_fn(move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(line) = (bytes < 4 << 20).then(|| lines.next()).flatten() {
            bytes += match &line {
                Ok(Line::Entry(entry)) => entry.size() + 100,
                _ => 1 << 20,
            };
            match line {
                Ok(line) => batch.push(line),
                Err(error) => return Some(Err(error)),
            }
        }
        (!batch.is_empty()).then_some(Ok(batch))
    })
}

/// Cores take small shares as they come free, so that none waits for another that is also reading.
pub fn parallel_map<'a, T: Sync, U: Send>(items: &'a [T], work: impl Fn(&'a T) -> U + Sync) -> Vec<U> {
    const SHARE: usize = 64;
    let mut done: Vec<Vec<U>> = items.chunks(SHARE).map(|_| Vec::new()).collect();
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(done.len());
    let shares = parking_lot::Mutex::new(items.chunks(SHARE).zip(&mut done));
    let next = || shares.lock().next();
    let take_shares = || std::iter::from_fn(next).for_each(|(share, done)| *done = share.iter().map(&work).collect());
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| drop(scope.spawn(take_shares)));
        take_shares();
    });
    done.into_iter().flatten().collect()
}
