//! The gate as an editor's hook uses it: one call or one result, in a process that ends at once.

use std::sync::Arc;

use callgate_ledger::record::Door;
use callgate_policy::{Call, Caller, Refusal, Screening, screen, unreadable};
use serde_json::Value;

use super::{Gate, Identity, Judged, Rejected, Via};

impl Gate {
    /// Decides and records, and runs nothing. A `patient` caller waits for a person, as an MCP client does.
    pub async fn judge_for_hook(&self, identity: &Identity, call: Call, patient: bool) -> Result<Judged, Rejected> {
        let via = Via { waits: patient, ..Via::from(Door::Hook) };
        let admitted = self.admit(identity, call, via).await?;
        self.outbox.flush().await;
        Ok(admitted.run(via).await)
    }
}

/// Masks what an editor's own tool returned. Gives nothing if there is nothing to mask. The values are not kept, so a
/// call that holds one of these placeholders is refused.
pub fn screen_output(
    (bundle, store): (&callgate_policy::Bundle, &callgate_ledger::Store),
    caller: &Arc<Caller>,
    tool: &str,
    output: &Value,
) -> Result<Option<Value>, Refusal> {
    let tag = |class: &str, value: &str| store.placeholder_tag(caller, class, value);
    let how = Screening { tool: bundle.tool(tool), sensitive: false, known: &[], columns: &[], tag: &tag };
    let masked =
        screen(bundle, &how, &serde_json::json!({ "structuredContent": { "output": output } }).to_string())?.changed;
    let read = |text: String| {
        serde_json::from_str::<Value>(&text).ok()?.pointer_mut("/structuredContent/output").map(Value::take)
    };
    masked.map(|text| read(text).ok_or_else(|| unreadable("it is no JSON once masked"))).transpose()
}
