//! The transport alone keeps a source from writing, and its requests at home.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use serde_json::json;

use super::super::guard::{self, JSON, Outgoing};
use super::super::transport::Draft;
use super::*;

const POSTS: &str = r#"
post."/search" = {}
post."/rpc".methods = ["host.get"]
post."/gql".queries = { hosts = "{ hosts { id } }", drop = "mutation { drop }", two = "query A { a } query B { b }" }
"#;

#[tokio::test]
async fn the_transport_carries_no_write() {
    let server = Server::start(|_| ok("{}")).await;
    let api = server.api(POSTS);
    let call = |method| json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": {} });
    let draft = |method: &str, target: &str, body: &Value| Draft {
        method: method.parse().unwrap(),
        url: format!("{}{target}", server.origin).parse().unwrap(),
        body: Some(body.clone()).filter(|body| !body.is_null()),
    };
    let writes = [
        ("DELETE", "/api/hosts/1", Value::Null),
        ("PUT", "/api/search", json!({})),
        ("PATCH", "/api/search", json!({})),
        ("get", "/api/hosts", Value::Null),
        ("POST", "/api/hosts", json!({})),
        ("POST", "/api/search/", json!({})),
        ("POST", "/api/search/../hosts", json!({})),
        ("POST", "/api/search", json!({ "_method": "DELETE" })),
        ("POST", "/api/search?.method=DELETE", json!({})),
        ("POST", "/api/search", call("host.delete")),
        ("GET", "/api/hosts/1?a=1;%5Fmethod=DELETE", Value::Null),
        ("GET", "/api/hosts", json!({})),
        ("GET", "/apix/hosts", Value::Null),
        ("GET", "/api/..%2Fadmin", Value::Null),
        ("GET", "/api/GQL/?query=mutation", Value::Null),
        ("POST", "/api/rpc", call("host.delete")),
        ("POST", "/api/rpc", json!([call("host.get"), call("host.delete")])),
        ("POST", "/api/rpc", json!({ "method": "host.get", "Method": "host.delete" })),
        ("POST", "/api/rpc?method=host.delete", call("host.get")),
        ("POST", "/api/gql", json!({ "query": "{ users { id } }" })),
        ("POST", "/api/gql", json!({ "query": "mutation { drop }" })),
        ("POST", "/api/gql", json!({ "query": "query A { a } query B { b }" })),
        ("POST", "/api/gql", json!({ "query": "{ hosts { id } }", "id": "stored" })),
    ];
    for (method, target, body) in &writes {
        let sent = api.transport.send(draft(method, target, body)).await;
        assert!(matches!(sent, Err(Fault::Refused(_))), "{method} {target} {body}");
    }
    let overriding = server.api("headers.X-HTTP-Method-Override = \"DELETE\"");
    assert!(overriding.transport.send(draft("GET", "/api/hosts/1", &Value::Null)).await.is_err());
    assert_eq!(api.carried_writes().await.unwrap(), [""; 0]);
    assert!(server.api("writes = true").carried_writes().await.unwrap().contains(&"DELETE /callgate-probe".into()));
    assert_eq!(server.targets(), [""; 0]);

    let reads = [
        ("HEAD", "/api/hosts", Value::Null),
        ("POST", "/api/search", json!({ "method": "fuzzy" })),
        ("POST", "/api/rpc", call("host.get")),
        ("POST", "/api/gql", json!({ "query": "{ hosts { id } }" })),
    ];
    for (method, target, body) in &reads {
        assert!(api.transport.send(draft(method, target, body)).await.is_ok(), "{target}");
    }
    assert_eq!(server.targets().len(), reads.len());
}

#[test]
fn the_guard_judges_the_bytes_and_keeps_credentials_out_of_the_clear() {
    let judge = |base: &str, more: &str, body: &'static str| {
        let settings = settings(base, &format!("{more}\n{POSTS}"));
        let (headers, body) = ([(CONTENT_TYPE, JSON)].into_iter().collect(), Bytes::from(body));
        guard::judge(&settings, &Outgoing { method: http::Method::POST, url: settings.address("/rpc"), headers, body })
    };
    let (read, secret) = (r#"{"method":"host.get"}"#, "headers.X-Key = { env = \"KEY\" }");
    assert!(judge("https://api.invalid", secret, read).is_ok());
    assert!(judge("https://api.invalid", "", r#"{"method":"host.delete","method":"host.get"}"#).is_err());
    assert!(judge("https://api.invalid", "", r#"{"method":"host.get"}{"method":"host.delete"}"#).is_err());
    assert!(judge("http://api.invalid", secret, read).is_err());
    assert!(judge("http://api.invalid", &format!("{secret}\nplain_http = true"), read).is_ok());
}

#[test]
fn only_one_query_passes_for_a_graphql_read() {
    use callgate_policy::manifest::http::syntax::is_one_query;
    let reads = [
        "{ a }",
        "query Q($f: F = { a: \"}\" }) { mutation(f: $f) { ...F } } # mutation\nfragment F on T { b }",
        "{ a(text: \"\"\" \\\"\"\" } mutation { \"\"\") }",
    ];
    let others = ["", "subscription { a }", "{ a } { b }", "{ a } #\rmutation { b }", "query Q mutation { b }", "{ a"];
    assert_eq!(reads.map(is_one_query), [true; 3]);
    assert_eq!(others.map(is_one_query), [false; 6]);
}

#[tokio::test]
async fn redirects_and_next_links_are_judged_like_first_requests() {
    let other = Server::start(|_| ok(r#"[{"id":0}]"#)).await;
    let away = format!("{}/api/hosts", other.origin);
    let server = Server::start(move |received| match received.target.as_str() {
        "/api/moved" => with(301, ("location", "hosts"), ""),
        "/api/away" => with(302, ("location", &away), ""),
        "/api/above" => with(302, ("location", "../admin"), ""),
        "/api/round" => with(302, ("location", "round"), ""),
        "/api/search" => with(307, ("location", "hosts"), ""),
        "/api/paged" => with(200, ("link", &format!("<{away}>; rel=next")), r#"[{"id":1}]"#),
        _ => ok(r#"[{"id":1}]"#),
    })
    .await;
    let api = server.api(POSTS);
    assert_eq!(fetch(&api, r#"path = "/moved", fields = ["id"]"#, json!({})).await.unwrap().0, r#"{"id":1}"#);
    server.log.lock().clear();
    for members in [
        r#"path = "/away""#,
        r#"path = "/above""#,
        r#"path = "/search", method = "POST""#,
        r#"path = "/paged", page = { by = "link" }"#,
        r#"path = "/round""#,
    ] {
        let fetched = fetch(&api, &format!("{members}, fields = [\"id\"]"), json!({})).await;
        assert!(matches!(fetched, Err(Fault::Failed { .. })), "{members}: {fetched:?}");
    }
    assert_eq!(server.targets()[..4], ["/api/away", "/api/above", "/api/search", "/api/paged"]);
    assert_eq!(server.targets()[4..], ["/api/round"; 6]);
    assert_eq!(other.targets(), [""; 0]);
}

#[tokio::test]
async fn a_write_is_sent_once_and_never_redirected() {
    let server =
        Server::start(|received| with(received.target[5..].parse().unwrap(), ("location", "/api/204"), "")).await;
    let api = server.api("writes = true");
    let write = async |status: u16| fetch(&api, r#"method = "DELETE", path = "/{s}""#, json!({ "s": status })).await;
    assert!(matches!(write(307).await, Err(Fault::Lost(_))));
    assert!(matches!(write(502).await, Err(Fault::Lost(_))));
    assert!(matches!(write(409).await, Err(Fault::Failed { .. })));
    assert_eq!(write(204).await, Ok((String::new(), false)));
    assert_eq!(server.targets(), ["/api/307", "/api/502", "/api/409", "/api/204"]);
    assert!(server.log.lock().iter().all(|received| received.method == "DELETE"));
}
