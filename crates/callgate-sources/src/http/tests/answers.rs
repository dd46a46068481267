//! What comes back: the chosen fields with every digit, or a failure.

use serde_json::json;
use tokio::io::AsyncReadExt;

use super::*;

#[tokio::test]
async fn only_the_chosen_fields_come_back_with_every_digit() {
    let row = r#"{"a":9007199254740993,"b":123456789012345678901234567890,"c":0.25,"d":0.12345678901234567890123,
        "e":{"id":9007199254740993,"n":1},"tags":[{"name":"x"},{"name":"y"}],"private":1}"#;
    let server = Server::start(move |_| ok(format!("\u{feff}{row}"))).await;
    let members = r#"path = "/h", fields = ["a", "b", "c", "d", "e", "e.n", "tags[].name", "gone"]"#;
    let expected = json!({
        "a": "9007199254740993", "b": "123456789012345678901234567890", "c": 0.25, "d": "0.12345678901234567890123",
        "e": { "id": "9007199254740993", "n": 1 }, "e.n": 1, "tags[].name": ["x", "y"], "gone": null,
    });
    assert_eq!(fetch(&server.api(""), members, json!({})).await.unwrap(), (expected.to_string(), false));
}

#[tokio::test]
async fn no_failure_passes_for_an_empty_result() {
    let answers = [
        (200, "<html>Sign in</html>".to_owned()),
        (200, String::new()),
        (200, r#"{"other":[]}"#.into()),
        (200, r#"{"data":"none"}"#.into()),
        (200, r#"{"data":{"message":"try later"}}"#.into()),
        (200, r#"{"data":null,"error":"down"}"#.into()),
        (200, r#"{"data":[],"errors":[{"message":"denied"}]}"#.into()),
        (200, r#"{"data":[],"jsonrpc":"2.0","error":{"code":1}}"#.into()),
        (200, r#"{"data":[{"id":1,"id":2}]}"#.into()),
        (200, format!(r#"{{"data":[]{}}}"#, " ".repeat(16 << 20))),
        (200, r#"{"data":[],"error":"backend down"}"#.into()),
        (200, r#"{"data":[],"errors":["no permission"]}"#.into()),
        (200, r#"{"data":null,"success":false}"#.into()),
        (404, r#"{"data":[]}"#.into()),
        (503, r#"{"data":[]}"#.into()),
    ];
    for (status, body) in answers {
        let shown = format!("{status} {body:.60}");
        let server = Server::start(move |_| with(status, ("server", "test"), &body)).await;
        let fetched = fetch(&server.api(""), r#"path = "/h", rows = "data", fields = ["id"]"#, json!({})).await;
        assert!(matches!(fetched, Err(Fault::Failed { .. })), "{shown}: {fetched:?}");
    }
}

#[tokio::test]
async fn a_time_out_closes_the_connection() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let api = Api::new(&settings(&format!("http://{}", listener.local_addr().unwrap()), ""));
    let (request, values) = (request(r#"path = "/h", fields = ["id"]"#), serde_json::Map::new());
    let fetched = api.fetch(&request, &values, Duration::from_millis(500), Collector::new((1, 1 << 20), None)).await;
    assert_eq!(fetched.err(), Some(Fault::TimedOut));
    let closed = async { listener.accept().await?.0.read_to_end(&mut Vec::new()).await };
    tokio::time::timeout(PATIENCE, closed).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_scope_field_that_no_row_has_is_a_failure_and_one_that_is_null_is_not() {
    let server = Server::start(|_| {
        ok(r#"[{"id": 1, "site": {"slug": "waw"}, "rack": null}, {"id": 2, "site": {"slug": "krk"}, "rack": null}]"#)
    })
    .await;
    let count = async |place: &str| {
        let (request, sink) = (
            request(&format!(r#"path = "/h", fields = {{ id = "id", site = "{place}" }}"#)),
            Collector::new((9, 1 << 20), Some(("site".into(), vec!["waw".into()]))),
        );
        server.api("").fetch(&request, &Default::default(), PATIENCE, sink).await.ok().map(|rows| rows.count)
    };
    assert_eq!(
        [count("site.slug").await, count("site.slugg").await, count("rack.site").await],
        [Some(1), None, Some(0)]
    );
}
