//! Tells approvers of a new request. A message holds no argument, and its link grants nothing.

use callgate_policy::text::{clipped, clock, visible};
use callgate_policy::{Bundle, Call, Request};
use serde_json::{Value, json};

use crate::webhook::{Message, Outbox};

pub(super) fn announce(outbox: &Outbox, bundle: &Bundle, call: &Call, request: &Request) {
    let (settings, site, id) = (&bundle.manifest().approvals, bundle.site(), &request.id);
    let tool = bundle.granted_tool(call).map_or("", |tool| &tool.id);
    let link =
        settings.console_url.as_ref().map(|url| format!("{}/approvals/{id}", url.get_ref().trim_end_matches('/')));
    if settings.notify {
        let text = format!(
            "{} asks to call {tool}. Answer in `callgate watch`, or see `callgate approvals show {id}`.",
            call.caller
        );
        crate::desktop::notify("callgate: a call needs your approval", &visible(&text));
    }
    if let Some(hook) = &settings.webhook {
        let body = event(call, tool, request, link.as_deref()).to_string();
        outbox.send(Message::signed("the webhook", id.clone(), hook.get_ref(), site, body));
    }
    if let Some(url) = &settings.slack {
        let body = slack(call, tool, request, link.as_deref()).to_string();
        outbox.send(Message::plain("the Slack message", id.clone(), url.get_ref(), site, body));
    }
}

fn event(Call { caller, .. }: &Call, tool: &str, request: &Request, link: Option<&str>) -> Value {
    json!({
        "type": "approval.requested",
        "timestamp": clock(request.opened_ms),
        "data": {
            "id": request.id, "agent": caller.agent, "user": caller.user, "task": caller.task, "tool": tool,
            "asks": request.asks.iter().map(callgate_policy::Ask::to_json).collect::<Vec<_>>(),
            "expires": clock(request.expires_ms), "already_ran": request.ran_before_ms.map(clock), "url": link,
        },
    })
}

/// Names and reasons go into `plain_text`, where Slack reads no markup and no mention.
fn slack(call: &Call, tool: &str, request: &Request, link: Option<&str>) -> Value {
    let reasons = request.asks.iter().map(|ask| format!("{} It needs {}.", ask.text, ask.quorum));
    let lines: Vec<_> = std::iter::once(format!("Agent {} asks to call {tool}.", call.caller))
        .chain(request.ran_before_ms.map(|at| format!("An identical call already ran at {}.", clock(at))))
        .chain(reasons)
        .map(|line| visible(&line).into_owned())
        .collect();
    let how = match link {
        Some(link) => format!("<{}|Review it>", link.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")),
        None => format!("Review it with `callgate approvals show {}`", request.id),
    };
    json!({
        "text": format!("callgate: request {} needs approval", request.id),
        "blocks": [
            { "type": "section", "text": { "type": "plain_text", "text": clipped(&lines.join("\n"), 2900), "emoji": false } },
            { "type": "section", "text": { "type": "mrkdwn", "text": format!("{how} before {}.", clock(request.expires_ms)) } },
        ],
    })
}
