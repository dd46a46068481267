//! Checks that a request's MCP headers agree with its body. Something in front of callgate may have routed on them.

use callgate_mcp::wire::meta::{self, METHOD_HEADER, NAME_HEADER, REVISION_HEADER};
use callgate_mcp::wire::{Object, Revision, RpcError};
use http::HeaderMap;
use serde_json::Value;

use crate::mcp::Request;

pub(super) fn says_modern(headers: &HeaderMap) -> bool {
    headers.get(REVISION_HEADER).is_some_and(|revision| revision == Revision::MODERN.as_str())
}

/// Whether the request is of 2026-07-28. Checked before the body's own revision is.
pub(super) fn check_revision(headers: &HeaderMap, method: &str, params: &Object) -> Result<bool, RpcError> {
    let stated = params.get("_meta").and_then(|meta| meta.get(meta::REVISION)).filter(|revision| revision.is_string());
    if stated.is_some() {
        return agree(headers, REVISION_HEADER.as_str(), stated, true).map(|()| true);
    }
    match headers.get(REVISION_HEADER).map(|header| header.to_str().ok().and_then(Revision::parse)) {
        _ if method == "initialize" => Ok(false),
        Some(None) => Err(RpcError::new(RpcError::INVALID_REQUEST, "the MCP-Protocol-Version is not supported")),
        _ => Ok(says_modern(headers)),
    }
}

/// An older client need not send these headers, but any that it sends must agree too.
pub(super) fn check_mirrors(headers: &HeaderMap, request: &Request) -> Result<(), RpcError> {
    let required = request.modern;
    if !required && !headers.contains_key(METHOD_HEADER) && !headers.contains_key(NAME_HEADER) {
        return Ok(());
    }
    agree(headers, METHOD_HEADER.as_str(), Some(&request.method.as_str().into()), required)?;
    if let Some(name) = meta::name_of(&request.method, &request.params) {
        agree(headers, NAME_HEADER.as_str(), Some(name), required)?;
    }
    let live = request.sender().gate.live();
    let mut marks = request.called_tool(&live).and_then(|tool| tool.mirrored()).into_iter().flatten();
    marks.try_for_each(|mark| {
        agree(
            headers,
            &mark.header,
            request.params.get("arguments").and_then(|arguments| mark.value(arguments)),
            required,
        )
    })
}

fn agree(headers: &HeaderMap, name: &str, body: Option<&Value>, required: bool) -> Result<(), RpcError> {
    let mut values = headers.get_all(name).iter();
    let fault = match (values.next().map(meta::decode_header), body.and_then(meta::header_text)) {
        _ if values.next().is_some() => "is given twice",
        (None, Some(_)) if required => "is missing",
        (None, _) => return Ok(()),
        (Some(None), _) => "is malformed",
        (Some(Some(header)), Some(text))
            if header == text || (body.is_some_and(Value::is_number) && meta::whole(&header) == text) =>
        {
            return Ok(());
        }
        (Some(Some(_)), _) => "does not match the body",
    };
    Err(RpcError::new(RpcError::HEADER_MISMATCH, format!("the header {name} {fault}")))
}
