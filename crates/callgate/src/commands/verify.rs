//! `callgate log verify`.

use std::path::{Path, PathBuf};

use callgate_gateway::files::read_text;
use callgate_ledger::{Fault, PublicKey, SignedCheckpoint, Verified, Verifier};
use callgate_policy::text::visible;
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::lines::{self, Batches};
use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};

#[derive(Args)]
pub struct Flags {
    /// An export, or - for standard input; the store if left out
    #[arg(requires = "key")]
    file: Option<PathBuf>,
    /// Any key that `log key` has printed for this log, or a file that holds it
    #[arg(long)]
    key: Option<String>,
    /// Checkpoints that were kept elsewhere, one to a line; they reveal a cut-off end and a rewritten history
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let key = flags.key.as_deref().map(read_key).transpose()?;
    // Before the store's end is read, so that none of them is newer than that.
    let checkpoints = flags.checkpoint.as_deref().map(read_checkpoints).transpose()?.unwrap_or_default();
    let verdict = match (&flags.file, &key) {
        (Some(file), Some(key)) => verify(lines::of_export(file)?, Verifier::new(key).against(checkpoints), true)?,
        _ => {
            let store = cli.existing_store()?;
            let verifier = Verifier::new(key.as_ref().unwrap_or(store.public_key())).against(checkpoints);
            let _stillness = store.hold_still();
            verify(lines::of_store(&store)?, verifier, false)?
        }
    };
    report(&verdict, cli.json)
}

fn read_key(given: &str) -> Result<PublicKey, Failure> {
    let text = if Path::new(given).is_file() { &read_text(Path::new(given))? } else { given };
    text.parse().map_err(|fault| Failure::Usage(format!("--key is neither a key nor a file that holds one: {fault}")))
}

/// A crash may have torn a line, so one that cannot be read is only mentioned.
fn read_checkpoints(path: &Path) -> Result<Vec<SignedCheckpoint>, Failure> {
    let text = read_text(path).map_err(|error| Failure::Usage(format!("cannot read {}: {error}", path.display())))?;
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    let checkpoints: Vec<_> = lines.clone().filter_map(SignedCheckpoint::parse).collect();
    match lines.count() - checkpoints.len() {
        _ if checkpoints.is_empty() => return Err(Failure::Usage(format!("{} holds no checkpoint", path.display()))),
        0 => {}
        others => eprintln!("warning: {} has {} with no checkpoint", path.display(), count(others, "line")),
    }
    Ok(checkpoints)
}

pub fn verify(
    batches: Batches,
    mut verifier: Verifier<'_>,
    is_export: bool,
) -> Result<Result<Verified, Fault>, Failure> {
    for batch in batches {
        if let Err(fault) = verifier.feed(&batch?) {
            return Ok(Err(fault));
        }
    }
    Ok(verifier.finish(is_export))
}

pub fn report(verdict: &Result<Verified, Fault>, json: bool) -> Result<Found, Failure> {
    #[derive(Serialize)]
    struct Json<'a> {
        ok: bool,
        complete: bool,
        #[serde(flatten)]
        verified: &'a Verified,
    }
    match (verdict, json) {
        (Ok(verified), true) => say!("{}", json!(Json { ok: true, complete: verified.only.is_none(), verified })),
        (Ok(verified), false) => describe(verified),
        (Err(fault), true) => say!("{}", json!({ "ok": false, "record": fault.seq, "message": fault.message })),
        (Err(fault), false) => say!("The log does NOT verify. At {}.", visible(&fault.to_string())),
    }?;
    Ok(Found::when(verdict.is_err()))
}

fn describe(verified: &Verified) -> std::io::Result<()> {
    let Verified { records, decisions, signatures, erased, keys, pruned, only, .. } = *verified;
    if let Some(seq) = only {
        let what = if verified.payloads > 0 { ", with its payload" } else { "" };
        return say!("Record {seq} verifies{what}. This proves that record alone, and not that the log is complete.");
    }
    let counts = [count(records, "record"), count(decisions, "decision"), count(signatures, "signature")];
    say!("The log verifies: {}.", counts.join(", "))?;
    let Verified { checkpoints, pruned_checkpoints: past, other_checkpoints: others, .. } = *verified;
    let remarks = [
        (keys > 1, format!("It was signed by {keys} keys in turn.")),
        (
            pruned > 0,
            format!(
                "Records up to {pruned} were pruned, on record, as written before {}.",
                visible(verified.pruned_before.as_deref().unwrap_or_default())
            ),
        ),
        (erased > 0, format!("Erased, on record: {}.", count(erased, "payload"))),
        (checkpoints > 0, format!("It agrees with {}.", count(checkpoints, "checkpoint"))),
        (past > 0, format!("Passed over: {} in the pruned past.", count(past, "checkpoint"))),
        (others > 0, format!("Passed over: {} of another log.", count(others, "checkpoint"))),
    ];
    remarks.iter().filter(|(applies, _)| *applies).try_for_each(|(_, remark)| say!("{remark}"))
}
