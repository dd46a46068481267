//! Runs one permitted call to a declared tool, and words its result so that no failure can pass for "nothing found".

use std::sync::Arc;

use callgate_ledger::record::Status;
use callgate_ledger::{Permit, Receipt};
use callgate_policy::manifest::{SourceKind, TimeFormat, Upstream};
use callgate_policy::text::{clock, quoted};
use callgate_policy::{Action, Declared, SQL_ARGUMENT, Site, Tool};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::collect::Collector;
use crate::link::{Job, Link, Settings};
use crate::sql::Query;
use crate::{Fault, mirror};

pub struct Source {
    name: String,
    settings: Settings,
    link: Link,
    /// How the last call went, once there was one.
    last: Mutex<Option<Result<(), Fault>>>,
}

/// An MCP tool result, as JSON text.
pub struct Answer {
    pub status: Status,
    pub result: String,
}

impl Source {
    /// Nothing for an upstream that is no source. `kept` is used again if it still fits. A mirrored source is never
    /// contacted from here.
    pub fn of(name: &str, entry: &Upstream, site: &Site, kept: Option<&Arc<Self>>) -> Option<Arc<Self>> {
        let settings = mirror::settings(name, entry, site).map(Settings::File).or_else(|| Settings::of(entry, site))?;
        Some(match kept.filter(|kept| kept.settings == settings) {
            Some(kept) => Arc::clone(kept),
            None => {
                Arc::new(Self { name: name.to_owned(), link: Link::new(&settings), settings, last: Mutex::default() })
            }
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn last(&self) -> Option<Result<(), Fault>> {
        self.last.lock().clone()
    }

    /// The only way in which a caller's arguments reach a source.
    pub async fn dispatch(&self, permit: Permit) -> (Answer, Receipt) {
        let (findings, record) = (&permit.submission().findings, permit.record().to_string());
        let (bound, mut notes) =
            (findings.bound.clone(), Vec::from_iter(findings.clamped.iter().map(|one| one.note.clone())));
        let tables = Vec::from_iter(findings.sql.iter().flat_map(|analysis| analysis.tables.iter().cloned()));
        let (bundle, call, receipt) = permit.spend();
        let tool = bundle.granted_tool(&call).and_then(|tool| Some((tool, tool.runs.as_ref()?)));
        let fetched = match tool {
            Some((tool, declared)) => self.fetch(tool, declared, &call.arguments, &bound, tables).await,
            None => Err(Fault::Refused("this is no declared tool".to_owned())),
        };
        *self.last.lock() = Some(fetched.as_ref().map(drop).map_err(Fault::clone));
        let mut about = Map::from_iter([
            ("source".to_owned(), self.name.as_str().into()),
            ("arguments".to_owned(), call.arguments),
        ]);
        let declared = tool.map(|(_, declared)| declared);
        about.extend(
            declared
                .and_then(|declared| declared.scope.as_ref())
                .map(|scope| ("scope".to_owned(), json!({ &scope.attribute: bound }))),
        );
        about.insert("record".into(), record.into());
        let (word, status, rows) = match fetched {
            Ok((rows, copied_ms)) => {
                let (word, status) = self.describe(&rows, copied_ms, declared, &mut about, &mut notes);
                (word, status, Some(rows))
            }
            Err(fault) => ("failed", self.excuse(&fault, declared, &mut notes), None),
        };
        (Answer { result: render(word, &notes, rows.as_ref(), &about), status }, receipt)
    }

    async fn fetch(
        &self,
        tool: &Tool,
        declared: &Declared,
        arguments: &Value,
        bound: &[Value],
        free_tables: Vec<String>,
    ) -> Result<(Collector, Option<i64>), Fault> {
        let mut values = arguments.as_object().cloned().unwrap_or_default();
        for (name, format) in
            declared.times.iter().flat_map(|(names, format)| names.iter().map(move |name| (name, *format)))
        {
            values.get_mut(name).into_iter().for_each(|value| *value = time_as(value, format));
        }
        let (scope, timeout) = (declared.scope.as_ref(), tool.timeout);
        let texts = || {
            bound
                .iter()
                .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
                .collect::<Vec<_>>()
        };
        // MySQL compares a number with a text column as floats, so 0 would match every name.
        let as_text = matches!(&self.settings, Settings::Server(server) if server.kind == SourceKind::Mysql);
        values
            .extend(scope.map(|scope| (scope.attribute.clone(), if as_text { texts().into() } else { bound.into() })));
        let name = scope
            .and_then(|scope| if declared.max_age.is_some() { Some(&scope.attribute) } else { scope.setting.as_ref() });
        let setting = name.map(|name| (name.clone(), texts()));
        let job = match &declared.action {
            Action::Request(request) => Job::Request(request, &values, timeout),
            Action::FreeSql => Job::Query(Query {
                setting,
                secured: free_tables,
                ..Query::plain(values.get(SQL_ARGUMENT).and_then(Value::as_str).unwrap_or_default(), timeout)
            }),
            Action::Statement(template) => {
                let (sql, values) = template.bind(|slot| match values.get(&slot.name) {
                    Some(Value::Array(items)) if slot.spreads => items.clone(),
                    value => vec![value.cloned().unwrap_or_default()],
                });
                let filters_itself = scope.is_some_and(|scope| {
                    template.slots().any(|slot| slot.name == scope.attribute)
                        || scope.setting.as_ref().is_some_and(|name| sql.contains(name))
                });
                let secured = if setting.is_none() || filters_itself { Vec::new() } else { declared.tables.clone() };
                Job::Query(Query { sql, values, setting, secured, unfiltered: false, timeout, free: false })
            }
        };
        let checked = scope.and_then(|scope| Some((scope.column.clone()?, texts()))).filter(|_| !declared.writes);
        self.link.run(job, Collector::new(tool.caps_when(false), checked)).await
    }

    fn describe(
        &self,
        rows: &Collector,
        copied_ms: Option<i64>,
        declared: Option<&Declared>,
        about: &mut Map<String, Value>,
        notes: &mut Vec<String>,
    ) -> (&'static str, Status) {
        if rows.dropped > 0 {
            tracing::warn!(
                "source {} returned {} rows with no scope value or another user's, which were dropped",
                quoted(&self.name),
                rows.dropped
            );
        }
        let now_ms = Timestamp::now().as_millisecond();
        let age = copied_ms.map(|copied| (now_ms - copied).max(0).unsigned_abs());
        let stale = age
            .zip(declared.and_then(|declared| declared.max_age))
            .is_some_and(|(age, most)| u128::from(age) > most.as_millis());
        about.insert("as_of".into(), clock(copied_ms.unwrap_or(now_ms)).into());
        about.extend(age.map(|age| ("age_seconds".to_owned(), (age / 1000).into())));
        about.extend(rows.changed.map(|changed| ("changed".to_owned(), changed.into())));
        if stale {
            notes.push(format!(
                "This is STALE: the data was copied at {}, and may have changed since.",
                clock(copied_ms.unwrap_or_default())
            ));
        }
        if rows.cut {
            notes.push(format!("This is only the first {} rows, and there are more. It is no total: narrow the question, or ask for a count.", rows.count));
        }
        let word = match rows {
            _ if stale => "stale",
            Collector { cut: true, .. } => "cut",
            _ if declared.is_some_and(|declared| declared.writes) => "done",
            Collector { count: 0, .. } => "empty",
            _ => "rows",
        };
        (word, if rows.cut { Status::Cut } else { Status::Ok })
    }

    fn excuse(&self, fault: &Fault, declared: Option<&Declared>, notes: &mut Vec<String>) -> Status {
        // A source's own words may quote the arguments.
        let logged = match fault {
            Fault::Failed { summary, .. } if !tracing::enabled!(tracing::Level::DEBUG) => {
                format!("{summary}; CALLGATE_LOG=debug shows its words")
            }
            fault => fault.to_string(),
        };
        tracing::warn!(
            "a call to source {} failed: {}",
            quoted(&self.name),
            logged.split('\n').map(callgate_policy::text::visible).collect::<Vec<_>>().join("\n")
        );
        let writes = declared.is_some_and(|declared| declared.writes);
        let may_see_detail =
            declared.is_some_and(|declared| matches!(declared.action, Action::FreeSql) && declared.scope.is_none());
        let (why, status) = match fault {
            Fault::Unreachable(_) if declared.is_some_and(|declared| declared.max_age.is_some()) => {
                ("there is no usable copy of it yet".to_owned(), Status::NotRun)
            }
            Fault::Unreachable(_) => ("it cannot be reached".to_owned(), Status::NotRun),
            Fault::CanWrite(_) => ("it is switched off until an operator mends its account".to_owned(), Status::NotRun),
            Fault::Refused(_) => (fault.to_string(), Status::NotRun),
            Fault::Failed { .. } if may_see_detail => (fault.to_string(), Status::Error),
            Fault::Failed { summary, .. } => (summary.clone(), Status::Error),
            Fault::TimedOut => (fault.to_string(), if writes { Status::Unknown } else { Status::Error }),
            Fault::Lost(_) => {
                ("the connection failed".to_owned(), if writes { Status::Unknown } else { Status::Error })
            }
        };
        let advice = match (writes, status) {
            (true, Status::Unknown) => "The change may have been made, outcome unknown. Check before you repeat it.",
            (true, _) => "Tell the user.",
            (false, _) => "This is a failure and not an empty result: it says nothing about the data.",
        };
        notes.push(format!("The source {} failed: {why}. {advice}", quoted(&self.name)));
        status
    }
}

fn time_as(value: &Value, format: TimeFormat) -> Value {
    match (value.as_str().and_then(|text| text.parse::<Timestamp>().ok()), format) {
        (None, _) | (_, TimeFormat::Rfc3339) => value.clone(),
        (Some(time), TimeFormat::Sql) => time.strftime("%F %T").to_string().into(),
        (Some(time), TimeFormat::Unix) => time.as_second().into(),
        (Some(time), TimeFormat::UnixMs) => time.as_millisecond().into(),
    }
}

/// The status and the notes come first, where a model reads them before any row. Models see only the text.
fn render(word: &str, notes: &[String], rows: Option<&Collector>, about: &Map<String, Value>) -> String {
    let mut body = format!(r#"{{"status":"{word}","#);
    if !notes.is_empty() {
        body.extend([r#""notes":"#, &json!(notes).to_string(), ","]);
    }
    if let Some(Collector { rows, count, cut, .. }) = rows {
        body.extend([
            &format!(r#""row_count":{count},"complete":{},"rows":["#, !cut),
            &*String::from_utf8_lossy(rows),
            "],",
        ]);
    }
    body.push_str(serde_json::to_string(about).unwrap_or_default().get(1..).unwrap_or("}"));
    let text = serde_json::to_string(&body).unwrap_or_default();
    format!(
        r#"{{"content":[{{"type":"text","text":{text}}}],"structuredContent":{body},"isError":{}}}"#,
        rows.is_none()
    )
}
