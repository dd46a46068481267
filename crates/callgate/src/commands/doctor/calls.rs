//! Probe calls through the real gate: does a user's scope filter results, and can a call be rebuilt from the log?

use std::sync::Arc;

use callgate_gateway::{Gate, Identity, Judged, Ran};
use callgate_ledger::record::Door;
use callgate_ledger::{Payload, Store, Verifier};
use callgate_policy::manifest::Effect;
use callgate_policy::text::quoted;
use callgate_policy::{Attributes, Bundle, Call, Caller, Reason, Tool, ToolRef};
use serde_json::{Value, json};

use super::{Line, tools};
use crate::commands::stage::Stage;
use crate::commands::{lines, replay, verify};
use crate::failure::{Failure, count};

struct Prober<'a> {
    gate: &'a Gate,
    caller: &'a Caller,
    /// The last call that was recorded, with its arguments.
    last: Option<(i64, Value)>,
}

pub(super) async fn check(
    stage: Stage,
    bundle: &Bundle,
    caller: &Caller,
    tools: &[&Tool],
    user: Option<&str>,
) -> Result<Vec<Line>, Failure> {
    let (gate, scratch) = stage.open()?;
    let (mut prober, mut lines) = (Prober { gate: &gate, caller, last: None }, Vec::new());
    for tool in tools.iter().filter(|tool| tool.effect == Effect::Read && !tool.takes_free_sql()) {
        match tool.runs.as_ref().map(|runs| &runs.scope) {
            None => {}
            Some(_) if tool.approval.is_some() => {
                lines.push(Line::unknown("scope", format!("{} needs approval, so it was not called", quoted(&tool.id))))
            }
            Some(Some(scope)) => {
                lines.push(prober.scope(tool, &scope.attribute, values(bundle, user, &scope.attribute)).await)
            }
            Some(None) => lines.push(prober.unscoped(tool).await),
        }
    }
    if prober.last.is_none() {
        prober.call("doctor.probe", json!({}), Some(Attributes::new())).await;
    }
    let (last, store) = (prober.last, Arc::clone(gate.ledger().store()));
    gate.close().await;
    lines.push(match (rebuild(&store, last), scratch) {
        (Err(fault), _) => Line::fail(
            "log",
            format!("a probe call cannot be rebuilt: {fault}"),
            "run `callgate log verify` and `callgate log status`",
        ),
        (Ok(_), Some(_)) => Line::unknown(
            "log",
            "this bundle is not the active one, so the probes went to a scratch log; run `callgate reload` first"
                .to_owned(),
        ),
        (Ok(seq), None) => {
            Line::pass("log", format!("probe call {seq} was read back with its arguments, verified and replayed"))
        }
    });
    Ok(lines)
}

fn values(bundle: &Bundle, user: Option<&str>, attribute: &str) -> Option<(String, Vec<Value>)> {
    let names = bundle
        .manifest()
        .user
        .keys()
        .map(|name| name.get_ref().as_str())
        .filter(|name| user.is_none_or(|user| user == *name));
    names.map(|name| (name.to_owned(), bundle.attribute(name, attribute))).find(|(_, values)| !values.is_empty())
}

impl Prober<'_> {
    /// With no attributes, as no user.
    async fn call(&mut self, tool: &str, arguments: Value, attributes: Option<Attributes>) -> Option<Judged> {
        let user = self.caller.user.clone().filter(|_| attributes.is_some());
        let identity = Identity::fixed(Caller { user, ..self.caller.clone() }).with(attributes.unwrap_or_default());
        let call = Call::new(Arc::clone(&identity.caller), ToolRef::Id(tool.to_owned()), Some(arguments.clone()));
        let judged = self.gate.call(&identity, call, Door::Doctor.into()).await.ok()?;
        self.last = judged.record.as_ref().map(|record| (record.seq, arguments)).or(self.last.take());
        Some(judged)
    }

    /// The rows, or why there are none to look at.
    async fn rows(&mut self, tool: &Tool, attributes: Attributes) -> Result<Vec<Value>, String> {
        self.rows_for(tool, arguments(tool), attributes).await
    }

    async fn rows_for(&mut self, tool: &Tool, arguments: Value, attributes: Attributes) -> Result<Vec<Value>, String> {
        match self.call(&tool.id, arguments, Some(attributes)).await.ok_or("the gate failed")? {
            Judged { ran: Some(Ran { reply: Ok((reply, _)), .. }), .. } => {
                let result: Value = serde_json::from_slice(reply.bytes()).unwrap_or_default();
                let note = || {
                    result.pointer("/structuredContent/notes/0").and_then(Value::as_str).unwrap_or_default().to_owned()
                };
                result.pointer("/structuredContent/rows").and_then(Value::as_array).cloned().ok_or_else(note)
            }
            Judged { ran: Some(Ran { reply: Err(message), .. }), .. } => Err(message),
            Judged { decision, .. } => Err(format!("made-up arguments were refused ({})", decision.reason())),
        }
    }

    async fn unscoped(&mut self, tool: &Tool) -> Line {
        let seen = self.rows(tool, Attributes::new()).await.map_or_else(|why| why, |rows| count(rows.len(), "row"));
        Line::unknown(
            "scope",
            format!("{} has no `scope`, so every user sees the same; a probe gave: {seen}", quoted(&tool.id)),
        )
    }

    async fn scope(&mut self, tool: &Tool, attribute: &str, real: Option<(String, Vec<Value>)>) -> Line {
        let (id, only) = (quoted(&tool.id), |values| Attributes::from([(attribute.to_owned(), values)]));
        let fix = format!("filter each table that it reads with `IN (:{attribute})`, or by row-level security");
        if self
            .call(&tool.id, arguments(tool), None)
            .await
            .is_some_and(|judged| judged.decision.reason() == Reason::Allowed)
        {
            return Line::fail("scope", format!("{id} answers a caller with no user"), fix);
        }
        let is_numeric = real.as_ref().is_some_and(|(_, values)| values.iter().all(Value::is_number));
        let nobody = if is_numeric { json!(i16::MIN) } else { json!("callgate-doctor-nowhere") };
        let mut strangers = match self.rows(tool, only(vec![nobody.clone()])).await {
            Ok(rows) => rows,
            Err(why) => return Line::unknown("scope", format!("{id}: {why}")),
        };
        for arguments in with_each_option(tool) {
            strangers.extend(self.rows_for(tool, arguments, only(vec![nobody.clone()])).await.unwrap_or_default());
        }
        if strangers.iter().any(says_something) {
            return Line::fail(
                "scope",
                format!("{id} gives data to a user whose {} match nothing", quoted(attribute)),
                fix,
            );
        }
        let Some((user, values)) = real else {
            return Line::unknown(
                "scope",
                format!("{id} gives a stranger nothing, but no user has {} to compare with", quoted(attribute)),
            );
        };
        match self.rows(tool, only(values)).await {
            Ok(rows) if rows.iter().any(says_something) => Line::pass(
                "scope",
                format!(
                    "{id} gives {} {}, a stranger nothing, and refuses a caller with no user",
                    quoted(&user),
                    count(rows.len(), "row")
                ),
            ),
            Ok(_) => Line::unknown(
                "scope",
                format!(
                    "{id} gives a stranger nothing, but nor does it {}; check what its account can see",
                    quoted(&user)
                ),
            ),
            Err(why) => Line::unknown("scope", format!("{id}: {why}")),
        }
    }
}

fn arguments(tool: &Tool) -> Value {
    tools::sample(tool.definition(&tool.name).get("inputSchema").unwrap_or(&Value::Null))
}

/// A filter that is left out may be the one that opens the scope.
fn with_each_option(tool: &Tool) -> Vec<Value> {
    let (definition, least) = (tool.definition(&tool.name), arguments(tool));
    let all = definition.pointer("/inputSchema/properties").and_then(Value::as_object).into_iter().flatten();
    let with = |(name, schema): (&String, &Value)| {
        let mut members = least.as_object().cloned().unwrap_or_default();
        members.insert(name.clone(), tools::sample(schema)).is_none().then(|| members.into())
    };
    all.filter_map(with).collect()
}

/// A count over no rows is still a row, of zeros and nulls.
fn says_something(row: &Value) -> bool {
    let is_zero = |cell: &Value| cell.as_f64().or_else(|| cell.as_str()?.parse().ok()) == Some(0.0);
    row.as_object().into_iter().flatten().any(|(_, cell)| !cell.is_null() && *cell != false && !is_zero(cell))
}

/// From an export of that one record, as an auditor would.
fn rebuild(store: &Store, last: Option<(i64, Value)>) -> Result<i64, Failure> {
    let fault = |what: &str| Failure::Usage(what.to_owned());
    let ((seq, arguments), mut export) = (last.ok_or_else(|| fault("it was not recorded"))?, Vec::new());
    let text = store.export_record(&mut export, seq, true)?.payload.unwrap_or_default();
    if !serde_json::from_str::<Payload<'_>>(&text).is_ok_and(|payload| payload.call.arguments == arguments) {
        return Err(fault("its arguments are not in its payload"));
    }
    let read = || lines::of_reader(std::io::Cursor::new(export.clone()));
    verify::verify(read()?, Verifier::new(store.public_key()), true)?.map_err(|found| fault(&found.to_string()))?;
    (replay::replay(read()?)?.matched == 1).then_some(seq).ok_or_else(|| fault("it does not replay"))
}
