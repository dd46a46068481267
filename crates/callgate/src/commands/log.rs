//! `callgate log`.

use std::io::BufWriter;
use std::path::Path;

use callgate_gateway::files::read_text;
use callgate_ledger::{Fault, PublicKey, Store, Verified, Verifier};
use callgate_policy::text::visible;
use serde_json::json;

use super::lines::{self, Batches};
use crate::cli::{Cli, LogCommand};
use crate::failure::{Failure, Found, count, say};

pub fn run(cli: &Cli, command: &LogCommand) -> Result<Found, Failure> {
    match command {
        LogCommand::Key => {
            let state = cli.state()?;
            if matches!(Store::open_existing(&state), Err(callgate_ledger::Error::NoLog(_))) {
                eprintln!("There was no log in {}, so this is the key of a new one.", state.display());
            }
            let store = Store::open(&state)?;
            let key = store.public_key();
            if cli.json { say!("{}", json!({ "key": key.to_string(), "id": key.id() })) } else { say!("{key}") }?;
        }
        LogCommand::Show { id } => super::show::run(&cli.existing_store()?.into(), id, cli.json)?,
        LogCommand::Search(flags) => super::search::search(cli, flags)?,
        LogCommand::Tail(flags) => super::search::tail(cli, flags)?,
        LogCommand::Export { payloads } => {
            let store = cli.existing_store()?;
            let bar = lines::progress(store.last_seq()?.unsigned_abs());
            store.export(&mut BufWriter::with_capacity(1 << 18, std::io::stdout().lock()), *payloads, || bar.inc(1))?;
        }
        LogCommand::Verify { file, key } => {
            let key = key.as_deref().map(read_key).transpose()?;
            let verdict = match (file, &key) {
                (Some(file), Some(key)) => verify(lines::of_export(file)?, key, true)?,
                _ => {
                    let store = cli.existing_store()?;
                    verify(lines::of_store(&store)?, key.as_ref().unwrap_or(store.public_key()), false)?
                }
            };
            return report(&verdict, cli.json);
        }
    }
    Ok(Found::Nothing)
}

fn read_key(given: &str) -> Result<PublicKey, Failure> {
    let text = if Path::new(given).is_file() { &read_text(Path::new(given))? } else { given };
    text.parse().map_err(|fault| Failure::Usage(format!("--key is neither a key nor a file that holds one: {fault}")))
}

pub fn verify(batches: Batches<'_>, key: &PublicKey, is_export: bool) -> Result<Result<Verified, Fault>, Failure> {
    let mut verifier = Verifier::new(key);
    for batch in batches {
        if let Err(fault) = verifier.feed(&batch?) {
            return Ok(Err(fault));
        }
    }
    Ok(verifier.finish(is_export))
}

pub fn report(verdict: &Result<Verified, Fault>, json: bool) -> Result<Found, Failure> {
    match (verdict, json) {
        (Ok(Verified { records, decisions, signatures, payloads }), true) => {
            say!(
                "{}",
                json!({ "ok": true, "records": records, "decisions": decisions, "signatures": signatures, "payloads": payloads })
            )
        }
        (Ok(Verified { records, decisions, signatures, .. }), false) => {
            say!(
                "The log verifies: {}, {}, {}.",
                count(*records, "record"),
                count(*decisions, "decision"),
                count(*signatures, "signature")
            )
        }
        (Err(fault), true) => say!("{}", json!({ "ok": false, "record": fault.seq, "message": fault.message })),
        (Err(fault), false) => say!("The log does NOT verify. At {}.", visible(&fault.to_string())),
    }?;
    Ok(Found::when(verdict.is_err()))
}
