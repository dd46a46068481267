//! `callgate learn`.

use callgate_evidence::draft::{Disk, Learner, Learnt};
use callgate_gateway::files::real;
use callgate_policy::text::visible;
use clap::Args;
use serde_json::json;

use super::{check, drafts};
use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    period: drafts::Period,
    /// Change the manifest, instead of only showing the diff
    #[arg(long)]
    write: bool,
}

pub fn run(cli: &Cli, flags: &Flags) -> Result<Found, Failure> {
    let (location, file) = (cli.location()?, flags.period.file.as_deref());
    if file.is_some_and(|file| file.as_os_str() == "-" || file.metadata().is_ok_and(|file| !file.is_file())) {
        return Err(Failure::Usage("the export must be a file, since it is read again to check the draft".to_owned()));
    }
    let (present, site) = (check::validated(location.compile()?)?.0, location.site());
    let (old, disk) = (present.source().clone(), Disk { site: &site, real: &real });
    let mut learner = Learner::new(present, disk, flags.period.selection()).map_err(Failure::Usage)?;
    drafts::read(cli, file, |lines| learner.feed(lines))?;
    let (learnt, mut check) = learner.finish().map_err(Failure::Usage)?;
    drafts::check_whole(&learnt.coverage, file)?;
    if learnt.source != old {
        drafts::read(cli, file, |lines| check.feed(lines))?;
        check.finish().map_err(Failure::Usage)?;
    }
    let patches = drafts::patches(&location, &old, &learnt.source)?;
    if flags.write {
        drafts::write(&location, &patches)?;
    }
    let ok = learnt.learnt_from > 0 && learnt.without_payload == 0;
    if cli.json {
        let written = flags.write && !patches.is_empty();
        say!("{}", json!({ "ok": ok, "written": written, "learnt": learnt, "patches": patches }))?;
        return Ok(Found::when(!ok));
    }
    drafts::show(&patches)?;
    explain(&learnt);
    match patches.as_slice() {
        [] if learnt.learnt_from == 0 => eprintln!("There is no allowed call to learn from."),
        [] => eprintln!("The manifest cannot be narrowed any further."),
        patches => {
            eprintln!(
                "The draft loads, and grants each of these calls. Work that is rarer than this period is not covered."
            );
            drafts::tell_what_is_next(patches, flags.write);
        }
    }
    Ok(Found::when(!ok))
}

fn explain(learnt: &Learnt) {
    eprintln!("Learnt from {}, of {}.", count(learnt.learnt_from, "allowed call"), learnt.coverage);
    if learnt.without_payload > 0 {
        eprintln!(
            "  {} had no payload: erased, or exported without --payloads.",
            count(learnt.without_payload, "call")
        );
    }
    if learnt.no_longer_granted > 0 {
        eprintln!("  Left out: {} that the manifest no longer grants.", count(learnt.no_longer_granted, "call"));
    }
    learnt.notes.iter().for_each(|note| eprintln!("  {}: {}.", visible(&note.holder.to_string()), visible(&note.text)));
}
