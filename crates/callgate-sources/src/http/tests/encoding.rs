//! An argument arrives as the value that it is, in its own place, or nothing is sent.

use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::*;

const AWKWARD: [&str; 28] = [
    "a", "7", "ż", ".", "..", "/", "\\", "?", "#", "&", "=", ";", " ", "+", "%", "%2F", "%2e", "%252f", "%5C", "\r\n",
    "\0", "\"", "@", ":", "{id}", "{q}", "_method", "／",
];

#[test]
fn no_argument_changes_the_route() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let server = runtime.block_on(Server::start(|_| ok("[]")));
    let api = server.api("");
    let text = || prop::collection::vec(prop::sample::select(&AWKWARD[..]), 0..4).prop_map(|parts| parts.concat());
    let config = Config { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let members = r#"path = "/hosts/{id}/ports", query = { q = "{q}" }, fields = ["id"]"#;
    let result = TestRunner::new(config).run(&(text(), text()), |(id, q)| {
        let fetched = runtime.block_on(fetch(&api, members, json!({ "id": id, "q": q })));
        let Some(received) = server.log.lock().pop() else {
            prop_assert!(
                matches!(fetched, Err(Fault::Refused(_)))
                    && !id.chars().next().is_some_and(|c| id == c.to_string() && c.is_alphanumeric())
            );
            return Ok(());
        };
        let (path, query) = received.target.split_once('?').unwrap();
        prop_assert_eq!(decoded(path), format!("/api/hosts/{id}/ports"));
        prop_assert_eq!((query.split(['&', ';']).count(), received.param("q")), (1, Some(q)));
        // As a server behind a proxy sees it, if both decode before they route.
        let twice = decoded(&decoded(path));
        let segments: Vec<_> = twice.split(['/', '\\']).collect();
        prop_assert!(segments.len() == 5 && !["", ".", ".."].contains(&segments[3].split(';').next().unwrap()));
        Ok(())
    });
    result.unwrap();
}

#[tokio::test]
async fn lists_are_repeated_or_joined_and_never_vanish() {
    let server = Server::start(|_| ok("[]")).await;
    let api = server.api("");
    let members =
        r#"path = "/h", query = { a = "{a}", b = { value = "{b}", join = "," }, c = "{c}", n = 5 }, fields = ["id"]"#;
    fetch(&api, members, json!({ "a": ["x y", 2], "b": ["p", "q"] })).await.unwrap();
    for values in [json!({ "a": [] }), json!({ "b": [] }), json!({ "b": ["p,q"] }), json!({ "c": { "k": 1 } })] {
        assert!(matches!(fetch(&api, members, values).await, Err(Fault::Refused(_))));
    }
    assert_eq!(server.targets(), ["/api/h?a=x%20y&a=2&b=p%2Cq&n=5"]);
}

#[tokio::test]
async fn a_body_keeps_types_and_digits() {
    let server = Server::start(|_| ok(r#"{"result":[]}"#)).await;
    let api = server.api(r#"post."/rpc".methods = ["host.get"]"#);
    let members = r#"path = "/rpc", rpc = "host.get", body = { ids = "{ids}", s = { name = "{name}", up = "{up}" } }, fields = ["id"]"#;
    fetch(&api, members, json!({ "ids": [u64::MAX], "name": "\"},{ids}" })).await.unwrap();
    assert!(matches!(fetch(&api, members, json!({ "ids": [] })).await, Err(Fault::Refused(_))));
    let params = json!({ "ids": [u64::MAX], "s": { "name": "\"},{ids}" } });
    let bodies: Vec<_> = server.log.lock().iter().map(|received| received.body.clone()).collect();
    assert_eq!(bodies, [json!({ "jsonrpc": "2.0", "id": 1, "method": "host.get", "params": params }).to_string()]);
}
