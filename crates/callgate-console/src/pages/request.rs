//! One request for approval: all that its approver must see, and the choices.

use askama::Template;
use callgate_evidence::{Hit, Query};
use callgate_ledger::Approval;
use callgate_policy::manifest::Effect;
use callgate_policy::{Bundle, Request, RequestStatus};
use jiff::Timestamp;

use super::decision::Call;
use super::rows::{Rows, who};
use super::{Context, Page};
use crate::exchange::Problem;
use crate::reads_requests;
use crate::text::{Prose, Text, When};

const EARLIER_CALLS: usize = 15;

/// In minutes.
const SPANS: [(u64, &str); 4] = [(15, "15 minutes"), (60, "1 hour"), (240, "4 hours"), (480, "8 hours")];

#[derive(Template)]
#[template(path = "request.html")]
struct Shown<'a> {
    approval: &'a Approval,
    request: &'a Request,
    status: RequestStatus,
    pass_until: Option<When>,
    who: Text,
    note: Option<Text>,
    effect: Option<Effect>,
    risk: Option<u8>,
    reasons: Vec<Reason>,
    private: bool,
    call: Option<Call>,
    earlier: Result<Rows, Problem>,
    /// Why the reader cannot approve it.
    barred: Option<Prose>,
    may_reject: bool,
    spans: Vec<(u64, &'static str)>,
    csrf: &'a str,
}

struct Reason {
    text: Prose,
    quorum: Prose,
    members: Option<Text>,
    missing: usize,
}

pub fn show(context: &Context<'_>, id: &str) -> Result<Page, Problem> {
    let (console, private, now) = (context.console, reads_requests(context.role()), Timestamp::now().as_millisecond());
    let approval = console.store.approval(id)?.ok_or_else(|| Problem::missing("request"))?;
    let (bundle, request) = (console.store.active_bundle()?, &approval.request);
    // No live region shows these two, which may be large.
    let opening = if context.live { None } else { console.record(approval.seq)? };
    let earlier = if context.live {
        Ok(Rows::default())
    } else {
        Rows::find(console, &Query::preceding(&approval, EARLIER_CALLS), private)
    };
    let longest = bundle.manifest().approvals.longest().0.as_secs() / 60;
    let call = opening.as_ref().filter(|_| private).and_then(Hit::payload).as_ref().map(Call::of);
    let unseen = (call.is_none() && !context.live).then(|| Prose::sentence("what cannot be shown cannot be approved"));
    let shown = Shown {
        approval: &approval,
        request,
        status: request.status_at(now),
        pass_until: request.pass_until_ms.filter(|_| request.is_pass(now)).map(When::at_ms),
        who: Text::of(who(&approval.caller, private)),
        note: request.note.as_ref().filter(|_| private).map(Text::of),
        effect: bundle.tool(&approval.tool).map(|tool| tool.effect),
        risk: opening.as_ref().and_then(|hit| Some(hit.decision()?.risk?.score)),
        reasons: reasons(&approval, &bundle, private),
        private,
        call,
        earlier,
        barred: approval.check_approver(&bundle, &context.visitor.operator).err().map(Prose::sentence).or(unseen),
        may_reject: context.role().approves() && request.is_live(now),
        spans: SPANS.into_iter().filter(|(minutes, _)| *minutes <= longest).collect(),
        csrf: context.csrf(),
    };
    Page::new(&approval.tool, &shown)
}

fn reasons(Approval { request, caller, .. }: &Approval, bundle: &Bundle, names: bool) -> Vec<Reason> {
    let reason = |ask: &callgate_policy::Ask| {
        let members =
            ask.quorum.group.as_ref().map(|group| Vec::from_iter(bundle.manifest().members(group)).join(", "));
        Reason {
            text: Prose(ask.text.clone()),
            quorum: Prose(ask.quorum.to_string()),
            members: members.filter(|members| names && !members.is_empty()).map(Text::of),
            missing: request.missing(&ask.quorum, bundle, caller),
        }
    };
    request.asks.iter().map(reason).collect()
}
