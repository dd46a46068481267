//! One OpenTelemetry span for each call, sent as OTLP/HTTP JSON. None holds an argument, a result or a user.

use std::time::Duration;

use callgate_net::Client;
use callgate_policy::Call;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::{Position, Url};

use super::Judged;

/// More spans than this are dropped while the collector is slow.
const QUEUE: usize = 8192;
const BATCH: usize = 512;
const PAUSE: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(10);

/// A W3C `traceparent`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Parent {
    trace: u128,
    span: u64,
    sampled: bool,
}

pub(super) struct Tracer {
    spans: mpsc::Sender<Value>,
    /// The share of calls with no parent that are traced.
    ratio: f64,
}

pub(super) struct Span {
    spans: mpsc::Sender<Value>,
    own: Parent,
    parent: Option<u64>,
    began: Timestamp,
    method: &'static str,
    tool: Option<String>,
    agent: String,
}

impl Parent {
    pub fn parse(text: &str) -> Option<Self> {
        let parts = Vec::from_iter(text.trim().split('-'));
        let [version, trace, span, flags, later @ ..] = parts.as_slice() else { return None };
        let hex = |text: &str, length| {
            let is_hex = text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(text, 16).ok().filter(|_| is_hex)
        };
        hex(version, 2).filter(|version| *version != 0xff && (*version > 0 || later.is_empty()))?;
        let (trace, span) = (hex(trace, 32).filter(|id| *id > 0)?, hex(span, 16).filter(|id| *id > 0)?);
        Some(Self { trace, span: span.try_into().ok()?, sampled: hex(flags, 2)? & 1 == 1 })
    }
}

impl Tracer {
    /// Nothing unless the environment names a collector.
    pub fn from_environment() -> Option<Self> {
        let setting = |name: &str| std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty());
        let joined = || Some(format!("{}/v1/traces", setting("EXPORTER_OTLP_ENDPOINT")?.trim_end_matches('/')));
        let is = |name, word: &str| setting(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        let is_off = is("SDK_DISABLED", "true") || is("TRACES_EXPORTER", "none");
        let address = setting("EXPORTER_OTLP_TRACES_ENDPOINT").or_else(joined).filter(|_| !is_off)?;
        let exporter = |name| {
            setting(&format!("EXPORTER_OTLP_TRACES_{name}")).or_else(|| setting(&format!("EXPORTER_OTLP_{name}")))
        };
        let ca = exporter("CERTIFICATE").map(std::path::PathBuf::from);
        let url = Url::parse(&address).map_err(|error| error.to_string());
        let connected = url.and_then(|url| Ok((Client::new(&url, ca.as_deref(), true)?, url)));
        let (client, url) = connected
            .inspect_err(|cause| tracing::warn!("no traces are sent: the collector's address: {cause}"))
            .ok()?;
        let headers = exporter("HEADERS").unwrap_or_default().replace('+', "%2B").replace(',', "&");
        let headers = url::form_urlencoded::parse(headers.as_bytes()).into_owned().collect();
        let (spans, queued) = mpsc::channel(QUEUE);
        tokio::spawn(export(
            queued,
            client,
            url,
            headers,
            setting("SERVICE_NAME").unwrap_or_else(|| "callgate".to_owned()),
        ));
        Some(Self { spans, ratio: setting("TRACES_SAMPLER_ARG").and_then(|ratio| ratio.parse().ok()).unwrap_or(1.0) })
    }

    /// Continues the trace that the call or else its request names, and makes this span the upstream's parent.
    pub fn begin(
        &self,
        of_request: Option<Parent>,
        call: &mut Call,
        tool: Option<&callgate_policy::Tool>,
    ) -> Option<Span> {
        let stated = call.envelope.get("_meta").and_then(|meta| Parent::parse(meta.get("traceparent")?.as_str()?));
        let (parent, mut random) = (stated.or(of_request), [0; 24]);
        aws_lc_rs::rand::fill(&mut random).ok()?;
        let (trace, span) = (u128::from_le_bytes(*random.first_chunk()?), u64::from_le_bytes(*random.last_chunk()?));
        let sampled = parent.map_or((span as f64) <= self.ratio * u64::MAX as f64, |parent| parent.sampled);
        let own = Some(Parent { trace: parent.map_or(trace, |parent| parent.trace), span, sampled })
            .filter(|own| own.sampled)?;
        if let Some(meta) = call.envelope.entry("_meta").or_insert_with(|| json!({})).as_object_mut() {
            meta.insert("traceparent".to_owned(), format!("00-{:032x}-{span:016x}-01", own.trace).into());
        }
        Some(Span {
            spans: self.spans.clone(),
            own,
            parent: parent.map(|parent| parent.span),
            began: Timestamp::now(),
            method: tool.map_or(callgate_policy::Method::CallTool, |tool| tool.method).as_str(),
            tool: tool.map(|tool| tool.id.to_string()),
            agent: call.caller.agent.clone(),
        })
    }

    /// Gives the spans that wait a moment to leave.
    pub async fn flush(&self) {
        tokio::time::sleep(2 * PAUSE).await;
    }
}

impl Span {
    pub fn end(self, judged: &Judged) {
        let (record, outcome) =
            (judged.record.as_ref().map(ToString::to_string), judged.ran.as_ref().map(|ran| ran.status.as_str()));
        let error = outcome.filter(|outcome| ["error", "unknown", "not-run"].contains(outcome));
        let attributes = [
            ("mcp.method.name", Some(self.method)),
            ("gen_ai.operation.name", Some("execute_tool")),
            ("gen_ai.tool.name", self.tool.as_deref()),
            ("gen_ai.agent.name", Some(&self.agent)),
            ("callgate.decision", Some(judged.decision.word())),
            ("callgate.reason", Some(judged.decision.reason().as_str())),
            ("callgate.record", record.as_deref()),
            ("callgate.outcome", outcome),
            ("error.type", error),
        ];
        drop(self.spans.try_send(json!({
            "traceId": format!("{:032x}", self.own.trace),
            "spanId": format!("{:016x}", self.own.span),
            "parentSpanId": self.parent.map(|span| format!("{span:016x}")).unwrap_or_default(),
            "name": format!("{} {}", self.method, self.tool.as_deref().unwrap_or_default()).trim_end(),
            "kind": 2,
            "startTimeUnixNano": self.began.as_nanosecond().to_string(),
            "endTimeUnixNano": Timestamp::now().as_nanosecond().to_string(),
            "attributes": Vec::from_iter(attributes.into_iter().filter_map(|(key, value)| Some(attribute(key, value?)))),
            "status": { "code": if error.is_some() { 2 } else { 0 } },
        })));
    }
}

fn attribute(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

async fn export(
    mut queued: mpsc::Receiver<Value>,
    client: Client,
    url: Url,
    headers: Vec<(String, String)>,
    service: String,
) {
    let (mut batch, mut known) = (Vec::new(), None);
    while queued.recv_many(&mut batch, BATCH).await > 0 {
        let is_full = batch.len() == BATCH;
        let spans = json!([{ "scope": { "name": "callgate", "version": env!("CARGO_PKG_VERSION") }, "spans": std::mem::take(&mut batch) }]);
        let body = json!({ "resourceSpans": [{ "resource": { "attributes": [attribute("service.name", &service)] }, "scopeSpans": spans }] });
        let request = http::Request::post(&url[Position::BeforePath..Position::AfterQuery])
            .header("content-type", "application/json");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name.trim(), value.trim()));
        let sent = async {
            let request = request.body(body.to_string().into()).map_err(|error| error.to_string())?;
            let mut response = client.send(request).await.map_err(|failure| failure.to_string())?;
            drop(response.bytes(1 << 16).await);
            response
                .head
                .status
                .is_success()
                .then_some(())
                .ok_or_else(|| format!("the answer was {}", response.head.status))
        };
        let fault =
            tokio::time::timeout(TIMEOUT, sent).await.unwrap_or_else(|_| Err("it did not answer".to_owned())).err();
        if let Some(fault) = fault.as_ref().filter(|_| fault != known) {
            tracing::warn!("traces are dropped, because the collector failed: {fault}");
        }
        known = fault;
        if !is_full {
            tokio::time::sleep(PAUSE).await;
        }
    }
}
