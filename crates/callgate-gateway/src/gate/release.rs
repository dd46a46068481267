//! The way of a result back to its caller: screened, settled, and only then released.

use std::sync::Arc;

use callgate_ledger::record::Status;
use callgate_ledger::{Permit, Receipt, Settlement, Store, Submission};
use callgate_mcp::wire::{Kind, Object, Reply};
use callgate_mcp::{Ask, Event, Failure, Origin, Upstream};
use callgate_policy::{Bundle, Caller, Masked, Refusal, Screened, Screening, screen, unreadable};

use super::{Gate, Ran};

/// A larger result is screened on another thread, so that other calls do not wait for it. For a smaller one, the hand-over
/// costs more than it saves.
const INLINE_BYTES: usize = 256 << 10;

/// What screening a call's result needs of the call, which dispatch consumes.
pub(super) struct Plan {
    bundle: Arc<Bundle>,
    caller: Arc<Caller>,
    tool: Arc<str>,
    sensitive: bool,
    /// The one file that the call names, into which its masked values may go back.
    file: Option<String>,
    files: Vec<String>,
    columns: Vec<String>,
    restored: Vec<Masked>,
}

impl Plan {
    pub fn of(Submission { bundle, call, facts, findings, .. }: &Submission) -> Self {
        let tool = bundle.granted_tool(call);
        Self {
            files: tool.into_iter().flat_map(|tool| tool.files(findings)).collect(),
            columns: findings.identity_columns(),
            tool: tool.map(|tool| Arc::clone(&tool.id)).unwrap_or_default(),
            bundle: Arc::clone(bundle),
            caller: Arc::clone(&call.caller),
            sensitive: findings.data.sensitive,
            file: tool.and_then(|tool| tool.origin(findings)),
            restored: facts.placeholders.values().map(|kept| kept.masked.clone()).collect(),
        }
    }

    pub async fn release(
        mut self,
        store: &Arc<Store>,
        mut receipt: Receipt,
        (reply, kind): (Reply, Kind),
        status: Status,
    ) -> Ran {
        if self.bundle.tool(&self.tool).is_some_and(|tool| tool.keeps_result) {
            // The caller may leave during the wait.
            receipt.answered(status, reply.bytes());
            Box::pin(receipt.keep(reply.bytes())).await;
        }
        let recalled = if self.files.is_empty() { Ok(()) } else { Box::pin(self.recall(store)).await };
        let is_slow = reply.bytes().len() > INLINE_BYTES;
        let (store, read) = (Arc::clone(store), reply.clone());
        let examine = move || {
            receipt.answered(status, read.bytes());
            let screened = recalled.and_then(|()| self.screen(&store, &read));
            (self, receipt, screened)
        };
        let Ok((plan, receipt, screened)) =
            (if is_slow { tokio::task::spawn_blocking(examine).await } else { Ok(examine()) })
        else {
            return Ran::withheld(unreadable("its inspection failed"));
        };
        let Screened { changed, findings, issued } = match screened {
            Ok(screened) => screened,
            Err(refusal) => {
                receipt.withhold(refusal.reason);
                return Ran::withheld(refusal);
            }
        };
        let cut = findings.cut_from.map(|total| (findings.rows, total));
        let status = if cut.is_some() && status == Status::Ok { Status::Cut } else { status };
        if findings.changes_state() {
            let Self { bundle, caller, tool, file, .. } = plan;
            let settlement = Box::new(Settlement { bundle, caller, tool, file, issued });
            if let Err(refusal) = Box::pin(receipt.settle(status, findings, settlement)).await {
                return Ran::withheld(refusal);
            }
        } else {
            receipt.release(status, findings);
        }
        let reply = match (changed, reply) {
            (None, reply) => reply,
            (Some(text), Reply::Result(_)) => Reply::Result(text.into()),
            (Some(text), Reply::Error(_)) => Reply::Error(text.into()),
        };
        Ran { cut, ..Ran::new(status, Ok((reply, kind))) }
    }

    /// Adds the values that were masked in earlier reads of the call's files.
    async fn recall(&mut self, store: &Arc<Store>) -> Result<(), Refusal> {
        let (caller, files) = (Arc::clone(&self.caller), std::mem::take(&mut self.files));
        let earlier = store.look_up(move |store| {
            files.iter().map(|file| store.masked_in(&caller, file)).collect::<Result<Vec<_>, _>>()
        });
        self.restored.extend(earlier.await.map_err(unreadable)?.into_iter().flatten());
        Ok(())
    }

    fn screen(&self, store: &Store, reply: &Reply) -> Result<Screened, Refusal> {
        let tag = |class: &str, value: &str| store.placeholder_tag(&self.caller, class, value);
        let how = Screening {
            tool: self.bundle.tool(&self.tool),
            sensitive: self.sensitive,
            known: &self.restored,
            columns: &self.columns,
            tag: &tag,
        };
        screen(&self.bundle, &how, str::from_utf8(reply.bytes()).map_err(unreadable)?)
    }

    /// A server may quote what it was sent in its progress, so the values that were restored are masked there too.
    pub async fn dispatch(
        &self,
        store: &Store,
        upstream: &Upstream,
        permit: Permit,
        origin: Origin<'_>,
    ) -> (Result<Reply, Failure>, Receipt) {
        let Some(client) = origin.listener.filter(|_| !self.restored.is_empty()) else {
            return upstream.dispatch(permit, origin).await;
        };
        let (listener, mut events) = tokio::sync::mpsc::channel(client.max_capacity());
        let dispatch = async move { upstream.dispatch(permit, Origin { listener: Some(&listener), ..origin }).await };
        let forward = async {
            while let Some(event) = events.recv().await {
                let masked = mask_event(event, |method, params| {
                    screen_message(&self.bundle, store, &self.caller, &self.restored, method, params)
                });
                drop(masked.map(|event| client.try_send(event)));
            }
        };
        Box::pin(async { tokio::join!(dispatch, forward).0 }).await
    }
}

/// A message that cannot be inspected is dropped.
pub(crate) fn mask_event(event: Event, mask: impl Fn(&str, Object) -> Option<Object>) -> Option<Event> {
    Some(match event {
        Event::Notification { method, params } => Event::Notification { params: mask(&method, params)?, method },
        Event::Ask(ask) => Event::Ask(Ask { params: mask(&ask.method, ask.params)?, ..ask }),
    })
}

impl Gate {
    /// Masks a notification, or a request that a server makes of the client's model. Its values are not kept, so their
    /// placeholders can be restored only if a result holds them too. Gives nothing if it cannot be inspected.
    pub(crate) fn screen_message(&self, caller: &Caller, method: &str, params: Object) -> Option<Object> {
        screen_message(&self.live().bundle, &self.hub.store, caller, &[], method, params)
    }
}

fn screen_message(
    bundle: &Bundle,
    store: &Store,
    caller: &Caller,
    known: &[Masked],
    method: &str,
    params: Object,
) -> Option<Object> {
    // The others are for the person, or must match what the client knows.
    if !matches!(method, "notifications/progress" | "notifications/message" | "sampling/createMessage") {
        return Some(params);
    }
    let tag = |class: &str, value: &str| store.placeholder_tag(caller, class, value);
    let how = Screening { tool: None, sensitive: false, known, columns: &[], tag: &tag };
    match screen(bundle, &how, &serde_json::to_string(&params).ok()?).ok()?.changed {
        Some(masked) => serde_json::from_str(&masked).ok(),
        None => Some(params),
    }
}
