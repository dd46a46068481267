//! `callgate log`.

use std::io::BufWriter;

use callgate_ledger::Store;
use callgate_policy::text::quoted;
use clap::Args;
use serde_json::json;

use super::{lines, removal};
use crate::cli::{Cli, LogCommand};
use crate::failure::{Failure, Found, say};
use crate::place;

#[derive(Args)]
pub struct Export {
    /// Include arguments, findings and kept results, decrypted; `replay` needs them
    #[arg(long)]
    payloads: bool,
    /// Only this record, with the keys and the bundle that prove it
    #[arg(long, value_name = "ID")]
    record: Option<String>,
}

pub fn run(cli: &Cli, command: &LogCommand) -> Result<Found, Failure> {
    match command {
        LogCommand::Key => {
            let home = cli.home()?;
            if matches!(Store::open_existing(home.clone()), Err(callgate_ledger::Error::NoLog(_))) {
                eprintln!("There was no log in {}, so this is the key of a new one.", home.folder().display());
            }
            print_key(Store::open(home)?.public_key(), cli.json)?;
        }
        LogCommand::RotateKey => {
            let store = cli.existing_store()?;
            print_key(&store.rotate_key(&place::signed_in(&store)?)?, cli.json)?;
            eprintln!(
                "This key signs from now on, and the old one's secret is destroyed. Either verifies the whole log."
            );
        }
        LogCommand::Checkpoint => say!("{}", cli.existing_store()?.checkpoint()?)?,
        LogCommand::Show { id } => super::show::run(&cli.existing_store()?, id, cli.json)?,
        LogCommand::Search(flags) => super::search::search(cli, flags)?,
        LogCommand::Tail(flags) => super::search::tail(cli, flags)?,
        LogCommand::Export(flags) => export(&*cli.existing_store()?, flags)?,
        LogCommand::Verify(flags) => return super::verify::run(cli, flags),
        LogCommand::Status => return super::status::run(cli),
        LogCommand::Erase(flags) => return removal::erase(cli, flags),
        LogCommand::Prune(flags) => return removal::prune(cli, flags),
        LogCommand::Retain(flags) => return removal::retain(cli, flags),
    }
    Ok(Found::Nothing)
}

/// The record that an id or a sequence number names.
pub fn seq_of(store: &Store, id: &str) -> Result<i64, Failure> {
    let missing = |why: &str| Failure::Usage(format!("this log has no record {}{why}", quoted(id)));
    let seq = store.seq_of(id).ok_or_else(|| missing(""))?;
    match store.entries(seq, seq, false).next() {
        Some(_) => Ok(seq),
        None if (1..store.extent()?.0).contains(&seq) => Err(missing(": it was pruned")),
        None => Err(missing("")),
    }
}

fn print_key(key: &callgate_ledger::PublicKey, json: bool) -> std::io::Result<()> {
    if json { say!("{}", json!({ "key": key.to_string(), "id": key.id() })) } else { say!("{key}") }
}

fn export(store: &Store, Export { payloads, record }: &Export) -> Result<(), Failure> {
    let out = &mut BufWriter::with_capacity(1 << 18, std::io::stdout().lock());
    let Some(id) = record else {
        let (first, last) = store.extent()?;
        let bar = lines::progress(last.abs_diff(first) + 1);
        return Ok(store.export(out, *payloads, || bar.inc(1))?);
    };
    if let Some(erasure) = store.export_record(out, seq_of(store, id)?, *payloads)?.erased.filter(|_| *payloads) {
        eprintln!("The export has no payload: record {erasure} erased it.");
    }
    Ok(())
}
