//! `callgate watch`: decisions as they are made, and requests for approval to answer at the keyboard.

use std::collections::HashSet;
use std::io::Write;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use callgate_evidence::Hit;
use callgate_ledger::{Approval, Choice, Operator, Store};
use callgate_policy::RequestStatus;
use callgate_policy::manifest::Span;
use callgate_policy::text::{clipped, visible};

use crate::cli::Cli;
use crate::failure::{Failure, Found, say};
use crate::place;
use crate::trace::paint;

const POLL: Duration = Duration::from_millis(100);
const LOCK: &str = "watch";

pub fn is_running(store: &Store) -> bool {
    matches!(store.home().lock(LOCK, true, Duration::ZERO), Ok(None))
}

pub fn run(cli: &Cli) -> Result<Found, Failure> {
    let store = Store::open(cli.home()?)?;
    let (operator, _present) = (place::signed_in(&store)?, store.home().lock(LOCK, false, Duration::from_secs(5))?);
    let (keys, typed) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || std::io::stdin().lines().map_while(Result::ok).all(|line| keys.send(line).is_ok()))?;
    let (mut seen, mut shown) = (store.last_seq()?, HashSet::new());
    say!("Watching. Decisions appear here, and calls that need you ask. Ctrl-C stops.")?;
    loop {
        let last = store.last_seq()?;
        for entry in store.entries(seen + 1, last, true) {
            Hit::new(entry?).iter().try_for_each(print)?;
        }
        seen = last;
        let waiting = store.approvals(true, 1000)?;
        shown.retain(|id| waiting.iter().any(|approval| approval.request.id == *id));
        match waiting.into_iter().find(|approval| shown.insert(approval.request.id.clone())) {
            Some(approval) => ask(&store, &operator, &approval, &typed)?,
            None => std::thread::sleep(POLL),
        }
    }
}

fn print(hit: &Hit) -> std::io::Result<()> {
    let Some(decision) = hit.decision() else { return Ok(()) };
    let colour = match &*decision.decision {
        "allow" => "32",
        "pending" => "33",
        _ => "1;31",
    };
    let target = hit.payload().and_then(|payload| payload.findings.targets.first().map(|target| target.value.clone()));
    let what = format!("{} {}", decision.tool.as_deref().unwrap_or("?"), clipped(&target.unwrap_or_default(), 70));
    let why =
        if decision.decision == "deny" { format!("  {}, record {}", decision.reason, hit.seq) } else { String::new() };
    let time = hit.time.strftime("%H:%M:%SZ");
    say!("{time} {} {}{why}", paint(colour, &format!("{:7}", decision.decision)), visible(&what))
}

fn ask(store: &Store, operator: &Operator, approval: &Approval, typed: &Receiver<String>) -> Result<(), Failure> {
    let (id, text) = (&approval.request.id, store.payload(approval.seq)?);
    // What was typed before this request was shown is no answer to it.
    typed.try_iter().for_each(drop);
    say!("")?;
    super::approvals::print(
        approval,
        text.as_deref().and_then(|text| serde_json::from_str(text).ok()).as_ref(),
        usize::MAX,
    )?;
    loop {
        print!("{} ", paint("1;33", "Run it? y = once, h = the same for an hour, n [reason] = no, s = later:"));
        std::io::stdout().flush()?;
        let line = loop {
            match typed.recv_timeout(POLL) {
                Ok(line) => break line,
                Err(RecvTimeoutError::Disconnected) => {
                    return Ok(say!("\nThere is no keyboard, so it goes on waiting.")?);
                }
                Err(RecvTimeoutError::Timeout)
                    if store.approval(id)?.is_some_and(|now| now.status() == RequestStatus::Pending) => {}
                Err(RecvTimeoutError::Timeout) => {
                    say!("\nIt no longer waits.")?;
                    // An answer that was on its way must not reach the next request.
                    std::thread::sleep(Duration::from_secs(2));
                    return Ok(());
                }
            }
        };
        let (word, reason) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        let choice = match word.to_lowercase().as_str() {
            "y" | "yes" => Choice::Once,
            "h" => Choice::For(Span(Duration::from_hours(1))),
            "n" | "no" => Choice::Reject,
            "s" => return Ok(()),
            _ => continue,
        };
        match store.vote(id, operator, choice, reason) {
            Ok(answered) => return Ok(say!("Request {id} is {}.\n", answered.status())?),
            Err(error) => say!("{}", visible(&place::advise(error, operator).to_string()))?,
        }
    }
}
