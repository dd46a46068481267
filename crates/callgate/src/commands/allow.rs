//! `callgate allow`.

use std::path::PathBuf;

use callgate_evidence::Wanted;
use callgate_evidence::draft::{Disk, Exception, exception};
use callgate_gateway::files::real;
use callgate_policy::text::visible;
use callgate_policy::{Decision, Reason};
use clap::Args;
use serde_json::{Value, json};

use super::drafts;
use crate::cli::Cli;
use crate::failure::{Failure, Found, say};

#[derive(Args)]
pub struct Flags {
    /// The id of a refusal's record, or its sequence number
    record: String,
    /// An export made with --payloads, or - for standard input; the store if left out
    file: Option<PathBuf>,
    /// Change the bundle, instead of only showing the diff
    #[arg(long)]
    write: bool,
}

pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let location = cli.location()?;
    let (source, site) = (location.source()?, location.site());
    let (found, _) = drafts::find(cli, flags.file.as_deref(), Wanted::Record(flags.record.clone()), None)?;
    let Some(recorded) = found.first() else { return Ok(Found::Something) };
    let Exception { before, draft } = exception(&source, Disk { site: &site, real: &real }, recorded)?;
    let patches = draft.as_ref().map_or(Ok(Vec::new()), |draft| drafts::patches(&location, &source, &draft.source))?;
    if flags.write {
        drafts::write(&location, &patches)?;
    }
    let after = draft.as_ref().map_or(&before, |draft| &draft.decision);
    let ok = after.refusal.is_none();
    if cli.json {
        let (grants, advice) = (draft.as_ref().ok().map(|draft| &draft.grants), draft.as_ref().err().filter(|_| !ok));
        let report = json!({
            "ok": ok, "written": flags.write && !patches.is_empty(), "record": recorded.id, "before": to_json(&before),
            "after": to_json(after), "grants": grants, "advice": advice, "patches": patches,
        });
        say!("{report}")?;
        return Ok(Found::when(!ok));
    }
    drafts::show(&patches)?;
    let id = visible(&recorded.id);
    match (&before.refusal, &draft) {
        (None, _) if recorded.reason == Reason::Allowed => {
            eprintln!("Record {id} was allowed, and needs no exception.")
        }
        (None, _) => eprintln!("The bundle on disk allows the call of record {id}. `callgate reload` makes it active."),
        (Some(refusal), Err(advice)) => {
            eprintln!("Record {id} is stopped by {}\nThere is no narrow exception:", visible(&refusal.to_string()));
            advice.lines().for_each(|line| eprintln!("  {}", visible(line)));
        }
        (Some(refusal), Ok(draft)) => {
            eprintln!("Record {id} is stopped by {}. The draft adds:", refusal.reason);
            draft.grants.iter().for_each(|grant| eprintln!("  {}", visible(grant)));
            match &after.refusal {
                None => eprintln!("With it, the call passes every gate."),
                Some(next) => {
                    eprintln!("With it, the call is still stopped, by {}", visible(&next.to_string()));
                    eprintln!("Once this is applied, `callgate allow {id}` looks at that one.");
                }
            }
            drafts::tell_what_is_next(&patches, flags.write);
        }
    }
    Ok(Found::when(!ok))
}

fn to_json(decision: &Decision) -> Value {
    let message = decision.refusal.as_ref().map(|refusal| &refusal.message);
    json!({ "decision": decision.word(), "reason": decision.reason(), "rules": decision.rules, "message": message })
}
