//! The terms that a record is filed under, and those that a query asks for. Each is a keyed hash of a field and a value.

use callgate_ledger::Store;

use super::fields::{Payload, Record, Target};
use super::{ALL_KINDS, Query, Result};

/// The caller chooses a path, and must not be able to make its terms cost the square of its length.
const MOST_FOLDERS: usize = 32;

/// The id that a caller sent is filed apart from pseudonyms, or it could name another caller's.
const SENT_SESSION: &str = "sent-session";

/// By its form alone, so that the answer is the same after the caller's state is gone.
pub(super) fn is_pseudonym(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub(super) fn keyed(store: &Store, field: &str, value: &str) -> i64 {
    i64::from_le_bytes(store.tag(&["index", field, value]).as_bytes().first_chunk().copied().unwrap_or_default())
}

pub(super) fn of_record(record: &Record<'_>, payload: &Payload<'_>, mut file: impl FnMut(&str, &str)) {
    let body = &record.body;
    file("kind", &record.kind);
    file("kind", ALL_KINDS);
    let plain = [
        ("agent", &body.agent),
        ("user", &body.user),
        ("task", &body.task),
        ("session", &body.session),
        (SENT_SESSION, &payload.call.claims.session),
        ("tool", &body.tool),
        ("decision", &body.decision),
        ("reason", &body.reason),
        ("policy", &body.policy),
        ("approval", &record.links.approval),
    ];
    for (field, value) in plain {
        value.iter().for_each(|value| file(field, value));
    }
    if let Some((upstream, _)) = body.tool.as_ref().and_then(|tool| tool.split_once('.')) {
        file("upstream", upstream);
    }
    if let Some((gate, _)) = body.reason.as_ref().and_then(|reason| reason.split_once('-')) {
        file("reason", gate);
    }
    body.rules.iter().for_each(|rule| file("rule", rule));
    for Target { kind, value } in &payload.findings.targets {
        file("target", value);
        match &**kind {
            "path" => {
                let folders = value.match_indices('/').filter_map(|(at, _)| value.get(..at.max(1)));
                folders.take(MOST_FOLDERS).for_each(|folder| file("target", folder));
            }
            "url" | "host" | "email" => file("host", &host_of(value).to_lowercase()),
            "table" => file("table", &bare_table(value)),
            _ => {}
        }
    }
}

/// One list for each filter, of which a record must have at least one term. The likely rare ones come first.
pub(super) fn of_query(store: &Store, query: &Query) -> Result<Vec<Vec<i64>>> {
    let filters = [
        ("approval", &query.approval),
        ("target", &query.target),
        ("session", &query.session),
        ("user", &query.user),
        ("table", &query.table),
        ("task", &query.task),
        ("rule", &query.rule),
        ("reason", &query.reason),
        ("tool", &query.tool),
        ("policy", &query.policy),
        ("agent", &query.agent),
        ("decision", &query.decision),
    ];
    let mut clauses = Vec::new();
    for (field, value) in filters {
        clauses.extend(value.as_deref().map(|value| spellings(store, field, value)).transpose()?);
    }
    if let Some(text) = query.text.as_deref().map(str::trim).filter(|text| !text.is_empty()) {
        // What follows the last dot of a path or an address is no table.
        let fields = filters.iter().filter(|(field, _)| *field != "table" || !text.contains(['/', '@']));
        let fields = fields.map(|(field, _)| *field).chain(is_pseudonym(text).then_some(SENT_SESSION));
        clauses.push(fields.map(|field| spellings(store, field, text)).collect::<Result<Vec<_>>>()?.concat());
    }
    clauses.push(vec![keyed(store, "kind", query.kind.as_deref().unwrap_or("decision"))]);
    Ok(clauses)
}

fn spellings(store: &Store, field: &str, value: &str) -> Result<Vec<i64>> {
    let term = |field, value: &str| keyed(store, field, value);
    let mut terms = match field {
        "user" => vec![term(field, &store.user_pseudonym(value)), term(field, value)],
        "session" if !is_pseudonym(value) => vec![term(SENT_SESSION, value)],
        "tool" => vec![value.strip_suffix(".*").map_or_else(|| term(field, value), |name| term("upstream", name))],
        "table" => vec![term(field, &bare_table(value))],
        "target" => {
            let path = value.trim_end_matches('/');
            let host = value.trim_start_matches('@').to_lowercase();
            let mut terms = vec![term(field, value), term(field, path), term("host", &host)];
            // As in a call, a relative path starts at the bundle's folder.
            if !value.starts_with('/')
                && let Some(active) = store.active()?
            {
                terms.push(term(field, &format!("{}/{}", active.site.dir, path.trim_start_matches("./"))));
            }
            terms
        }
        _ => vec![term(field, value)],
    };
    terms.dedup();
    Ok(terms)
}

/// Of a URL, a host with its port, or an e-mail address, each in the normal form in which it was judged.
fn host_of(target: &str) -> &str {
    let authority = match target.split_once("://") {
        Some((_, rest)) => rest.split(['/', '?', '#']).next().unwrap_or(rest),
        None => target,
    };
    let host = authority.rsplit('@').next().unwrap_or(authority);
    host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(host, _)| host)
}

fn bare_table(name: &str) -> String {
    name.rsplit('.').next().unwrap_or(name).to_lowercase()
}
