use std::time::Duration;

use serde_json::json;

use crate::rig::{BINARY, Rig, Server, request};
use crate::web;

#[test]
fn a_missing_unknown_expired_or_revoked_token_gets_401_with_its_cause() {
    let rig = Rig::new();
    let mut server = rig.serve();
    let body = json!({ "tool": "up.echo" }).to_string();
    let missing = web::send(&server.address, "POST /v1/calls", &[], &body).unwrap();
    assert_eq!((missing.status(), missing.header("www-authenticate")), (401, Some("Bearer")));
    assert_eq!(server.call("up.echo", json!({}))["decision"], "allow");
    rig.ok(&["token", "revoke", &server.token]);
    let expired = rig.token(&["--ttl", "1ms"]);
    std::thread::sleep(Duration::from_millis(5));
    for (token, cause) in
        [(server.token.clone(), "token-revoked"), (expired, "token-expired"), ("cg_0".to_owned(), "token-unknown")]
    {
        server.token = token;
        for (line, body) in [
            ("POST /v1/calls", &body),
            ("POST /mcp", &request("tools/list", json!({}))),
            ("GET /v1/tools", &String::new()),
        ] {
            let answer = server.send(line, &[], body);
            assert!(answer.status() == 401 && answer.json()["error"].to_string().contains(cause), "{line}");
        }
    }
    assert_eq!(rig.upstream.received().len(), 1);
}

#[test]
fn a_token_is_stored_only_as_a_hash() {
    let rig = Rig::new();
    let token = rig.token(&[]);
    let files = std::fs::read_dir(rig.state())
        .unwrap()
        .map(|file| String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned());
    for text in files.chain([rig.ok(&["token", "list"]), rig.ok(&["log", "export", "--payloads"])]) {
        assert!(!text.contains(&token[3..]));
    }
}

#[test]
fn failed_sign_ins_are_all_counted_in_few_records() {
    let rig = Rig::new();
    let mut server = rig.serve();
    server.token = "wrong".to_owned();
    let start = std::time::Instant::now();
    (0..300).for_each(|_| assert_eq!(server.send("GET /v1/tools", &[], "").status(), 401));
    server.stop();
    let records = rig.records("rejection");
    assert_eq!(records.iter().map(|record| record["count"].as_u64().unwrap()).sum::<u64>(), 300);
    assert!(records.len() as u64 <= 6 * (start.elapsed().as_secs() + 1));
}

#[test]
fn anonymous_access_is_for_loopback_and_for_no_web_page() {
    let rig = Rig::new();
    let server = Server::start(
        rig.command(BINARY, &["serve", "--listen", "127.0.0.1:0", "--anonymous", "a"]),
        "wrong".to_owned(),
    );
    let status = |headers: &[&str]| web::send(&server.address, "GET /v1/tools", headers, "").unwrap().status();
    assert_eq!([status(&[]), status(&["Origin: http://localhost:6274"])], [200, 200]);
    assert_eq!(
        [status(&["Origin: https://example.com"]), status(&["Origin: null"]), status(&["Host: localhost.example.com"])],
        [403; 3]
    );
    assert_eq!(server.send("GET /v1/tools", &[], "").status(), 401);
    let refused = rig.run(&["serve", "--listen", "0.0.0.0:0", "--anonymous", "a", "--plain-http"]);
    assert!(refused.status.code() == Some(2) && String::from_utf8_lossy(&refused.stderr).contains("loopback only"));
}
