//! The gate's answer to one call, in the words and the era of whoever asked.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use callgate_ledger::record::{RecordId, Status};
use callgate_mcp::wire::{Kind, Members, Object, Reply, RpcError, meta, object};
use callgate_policy::{Decision, Method, Reason, Refusal};
use serde::Serialize;
use serde_json::json;

use super::InputRequired;

const DECISION: &str = "dev.callgate/decision";

/// Errors that 2026-07-28 no longer has.
const RESOURCE_NOT_FOUND: i64 = -32002;
const URL_ELICITATION_REQUIRED: i64 = -32042;

pub struct Judged {
    pub decision: Decision,
    /// Absent only where the log could not be written.
    pub record: Option<RecordId>,
    pub policy: Arc<str>,
    /// What a caller that runs the tool itself must run it with, where that is not what it sent. For a call that
    /// serves a question, what it ran with.
    pub arguments: Option<serde_json::Value>,
    /// The arguments that were cut to their limits.
    pub clamped: Vec<String>,
    /// Absent for a refusal, and where the caller runs the tool itself.
    pub ran: Option<Ran>,
}

pub struct Ran {
    pub status: Status,
    /// The upstream's reply, or what the caller is told in its place.
    pub reply: Result<(Reply, Kind), String>,
    /// Why the data gate withheld the result.
    pub(super) reason: Option<Reason>,
    /// The rows that are released, and the rows that there were.
    pub(super) cut: Option<(u64, u64)>,
    /// How the arguments were cut to their limits.
    pub(super) notes: Vec<String>,
}

impl Ran {
    pub(super) fn new(status: Status, reply: Result<(Reply, Kind), String>) -> Self {
        Self { status, reply, reason: None, cut: None, notes: Vec::new() }
    }

    pub(super) fn without_result(why: &str) -> Self {
        Self::new(Status::Withheld, Err(format!("The call ran, result withheld: {why}.")))
    }

    pub(super) fn withheld(refusal: Refusal) -> Self {
        Self {
            reason: Some(refusal.reason),
            ..Self::without_result(&format!("{} ({})", refusal.message, refusal.reason))
        }
    }

    /// What the caller is told beside the result, or in its place.
    pub fn message(&self) -> Option<Cow<'_, str>> {
        let cut = |(kept, total)| {
            format!(
                "callgate cut this result to its first {kept} of {total} rows. It is incomplete: narrow the query, or ask for a count."
            )
        };
        let changed = (!self.notes.is_empty()).then(|| format!("callgate changed this call. {}", self.notes.join(" ")));
        let notes = changed.into_iter().chain(self.cut.map(cut)).reduce(|first, second| format!("{first} {second}"));
        self.reply.as_ref().err().map(Into::into).or(notes.map(Into::into))
    }
}

/// The fields that the JSON API answers with, and that MCP carries under `_meta`.
#[derive(Serialize)]
pub(crate) struct Summary<'a> {
    decision: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    gate: Option<callgate_policy::Gate>,
    reason: Reason,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<&'a str>,
    /// The call is pending, and an identical one has run before.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    already_ran: bool,
    policy_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<&'a RecordId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a serde_json::Value>,
}

impl Judged {
    pub(crate) fn summary(&self) -> Summary<'_> {
        let reason = self.ran.as_ref().and_then(|ran| ran.reason).unwrap_or_else(|| self.decision.reason());
        let refusal = self.decision.refusal.as_ref().map(|refusal| Cow::from(&refusal.message));
        Summary {
            decision: self.decision.word(),
            gate: (reason != Reason::Allowed).then(|| reason.gate()).flatten(),
            reason,
            message: refusal.or_else(|| self.ran.as_ref()?.message()),
            approval: self.decision.approval(),
            already_ran: self.decision.already_ran,
            policy_version: &self.policy,
            record: self.record.as_ref(),
            arguments: self.arguments.as_ref(),
            outcome: self.ran.as_ref().map(|ran| if ran.status == Status::NotRun { Status::Error } else { ran.status }),
        }
    }

    pub(crate) fn succeeded(&self) -> bool {
        self.ran.as_ref().is_some_and(|ran| ran.status == Status::Ok)
    }

    pub(crate) fn input_required(&self) -> Option<InputRequired> {
        match &self.ran {
            Some(Ran { reply: Ok((reply, Kind::InputRequired)), .. }) => InputRequired::parse(reply),
            _ => None,
        }
    }

    /// Why there is no result, as the agent is told.
    pub fn explanation(&self) -> String {
        let text = match (&self.ran, &self.decision.refusal) {
            (Some(Ran { reply: Err(message), .. }), _) => message.clone(),
            (_, Some(Refusal { reason: reason @ Reason::ApprovalPending, message })) => {
                let id = self.decision.approval().unwrap_or_default();
                format!("Held by callgate ({reason}, request {id}): {message}")
            }
            (_, Some(refusal)) => format!("Refused by callgate ({}): {}", refusal.reason, refusal.message),
            (_, None) => "This call was allowed and not run.".to_owned(),
        };
        let record = self.record.as_ref().map(|record| format!(", record {record}")).unwrap_or_default();
        format!("{text} [policy {}{record}]", self.policy)
    }

    /// The upstream's own reply, or else one that says why there is none, for a client of either era.
    pub(crate) fn reply(&self, method: Method, modern: bool) -> Reply {
        if let Some(ran @ Ran { reply: Ok((reply, kind)), .. }) = &self.ran {
            let reply = if modern { for_modern(reply, *kind, method) } else { for_older(reply, *kind) };
            return ran.message().map_or_else(|| reply.clone(), |note| self.annotate(&reply, &note));
        }
        let (text, summary) = (self.explanation(), json!({ DECISION: self.summary() }));
        if method != Method::CallTool {
            // Only a tool's result can say that it failed.
            let code =
                if self.ran.is_none() && self.record.is_some() { RpcError::INVALID_PARAMS } else { RpcError::INTERNAL };
            return RpcError::new(code, text).with_data(summary).into();
        }
        // Some clients check `structuredContent` against the tool's output schema even in an error, so it stays out.
        let mut result =
            object(json!({ "content": [{ "type": "text", "text": text }], "isError": true, "_meta": summary }));
        result.extend(modern.then(|| ("resultType".to_owned(), "complete".into())));
        Reply::result(&result)
    }

    /// Says in the result's text, and in its structure, that it is not whole.
    fn annotate(&self, reply: &Reply, note: &str) -> Reply {
        reply.edit(|members| {
            let mut content =
                members.get("content").and_then(|content| content.as_array().cloned()).unwrap_or_default();
            content.push(json!({ "type": "text", "text": note }));
            members.set("content", &content);
            let mut meta = members.get("_meta").map(object).unwrap_or_default();
            meta.insert(DECISION.to_owned(), json!(self.summary()));
            members.set("_meta", &meta);
        })
    }
}

fn for_modern(reply: &Reply, kind: Kind, method: Method) -> Reply {
    let with_code = |code: i64| reply.edit(|members| members.set("code", &code));
    match kind {
        Kind::Error if reply.error_code() == Some(RESOURCE_NOT_FOUND) => with_code(RpcError::INVALID_PARAMS),
        Kind::Error if reply.error_code() == Some(URL_ELICITATION_REQUIRED) => with_code(RpcError::INTERNAL),
        Kind::Complete { .. } if method == Method::ReadResource => reply.edit(|members| {
            members.set("resultType", &"complete");
            members.set("ttlMs", &members.get("ttlMs").unwrap_or_else(|| 0.into()));
            // Whatever the server says, the next caller may not be allowed to read it.
            members.set("cacheScope", &"private");
        }),
        Kind::Complete { labelled: false, .. } => {
            let rest = reply.bytes().get(1..).unwrap_or_default().trim_ascii_start();
            let comma: &[u8] = if rest.starts_with(b"}") { b"" } else { b"," };
            Reply::Result(Bytes::from([br#"{"resultType":"complete""#, comma, rest].concat()))
        }
        _ => reply.clone(),
    }
}

fn for_older(reply: &Reply, kind: Kind) -> Reply {
    if !matches!(kind, Kind::Complete { labelled: true, .. }) {
        return reply.clone();
    }
    reply.edit(|members| {
        ["resultType", "ttlMs", "cacheScope"].into_iter().for_each(|key| members.remove(key));
        drop_server_info(members);
        // These revisions allow only an object here.
        if let Some(value) = members
            .raw("structuredContent")
            .filter(|raw| !raw.starts_with('{'))
            .and_then(|_| members.get("structuredContent"))
        {
            members.set("structuredContent", &json!({ "result": value }));
        }
    })
}

fn drop_server_info(members: &mut Members<'_>) {
    let mut holder = Object::from_iter(members.get("_meta").map(|meta| ("_meta".to_owned(), meta)));
    if meta::take(&mut holder, meta::SERVER).is_some() {
        match holder.get("_meta") {
            Some(rest) => members.set("_meta", rest),
            None => members.remove("_meta"),
        }
    }
}
