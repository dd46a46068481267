//! A source's local copy, and `doctor`.

use serde_json::{Value, json};

use crate::approvals::until;
use crate::rig::Rig;
use crate::sources::{MIRROR, database, operations, result, serve_anna};

fn sync(rig: &Rig, flags: &[&str]) -> (i32, String) {
    let output = rig.run(&[&["mirror", "sync"], flags].concat());
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn a_sync_that_fails_or_shrinks_sharply_leaves_the_old_copy_and_says_so() {
    let rig = operations(MIRROR);
    let server = serve_anna(&rig);
    let count = || result(&server, "copy.count", json!({}));
    assert_eq!(count()["status"], "failed", "an external sync has not run, and the gateway must not");
    assert_eq!(sync(&rig, &[]).0, 0);
    database(&rig).execute("DELETE FROM tickets WHERE id >= 14", []).unwrap();
    let (status, said) = sync(&rig, &[]);
    assert!(status == 1 && said.contains("shrink from 42 rows to 14"), "{said}");
    assert_eq!((&count()["rows"][0]["n"], rig.run(&["mirror", "status"]).status.code()), (&json!(12), Some(1)));
    assert_eq!((sync(&rig, &["--allow-shrink"]).0, &count()["rows"][0]["n"]), (0, &json!(4)));
    std::fs::remove_file(rig.dir.join("ops.db")).unwrap();
    assert!(sync(&rig, &[]).1.contains("cannot be reached"));
    let served = count();
    assert!(served["status"] == "rows" && served["rows"][0]["n"] == 4 && served["age_seconds"].is_u64());
}

#[test]
fn the_gateway_syncs_on_schedule_swaps_whole_copies_and_says_when_one_is_stale() {
    let rig = operations(&MIRROR.replace("external = true", "every = \"1ms\", max_age = \"2s\""));
    let server = serve_anna(&rig);
    let count = || result(&server, "copy.count", json!({}));
    assert_eq!(count()["rows"][0]["n"], 12, "the first copy is waited for");
    database(&rig).execute("INSERT INTO tickets SELECT id + 42, site, title FROM tickets", []).unwrap();
    until(|| {
        let seen = count()["rows"][0]["n"].as_u64().unwrap();
        assert!(seen == 12 || seen == 24);
        (seen == 24).then_some(())
    });
    std::fs::remove_file(rig.dir.join("ops.db")).unwrap();
    let stale = until(|| Some(count()).filter(|result| result["status"] == "stale"));
    assert!(stale["rows"][0]["n"] == 24 && stale["notes"][0].as_str().unwrap().contains("STALE"));
}

/// Each line's check and status.
fn doctor(rig: &Rig) -> (i32, Vec<String>) {
    let output = rig.run(&["doctor", "--agent", "a", "--json"]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let lines = report["agents"][0]["checks"].as_array().unwrap_or_else(|| panic!("{report}")).iter();
    (
        output.status.code().unwrap(),
        lines.map(|line| format!("{} {}", line["check"], line["status"]).replace('"', "")).collect(),
    )
}

#[test]
fn doctor_passes_a_sound_deployment_and_changes_nothing_in_it() {
    let rig = operations(&MIRROR.replace("external = true,", ""));
    database(&rig).execute("UPDATE tickets SET site = 'waw' WHERE id = 1", []).unwrap();
    let before = std::fs::read(rig.dir.join("ops.db")).unwrap();
    let (status, lines) = doctor(&rig);
    let count = |line: &str| lines.iter().filter(|own| *own == line).count();
    assert_eq!(
        ["reads pass", "mirror pass", "transport pass", "arguments pass", "scope pass", "log pass"].map(count),
        [1, 1, 3, 1, 5, 1],
        "{lines:?}"
    );
    assert_eq!((status, count("account could-not-check")), (0, 2));
    assert_eq!(std::fs::read(rig.dir.join("ops.db")).unwrap(), before);
    rig.assert_log_holds();
}

#[test]
fn doctor_finds_each_fault_by_probing_and_activates_no_bundle() {
    let rig = operations("");
    rig.ok(&["reload"]);
    let sound = std::fs::read_to_string(rig.dir.join("callgate.toml")).unwrap();
    let free = "tables = [\"*\"]\n[upstream.ops.tool.sql]\neffect = \"read\"\nfree_sql = true";
    let writer = "[upstream.w]\nsqlite = \"ops.db\"\nwrites = true\ntool.wipe = { effect = \"delete\", statement = \"DELETE FROM tickets\" }";
    for (manifest, expected) in [
        (
            sound.replace("FROM tickets WHERE site IN (:sites)", "FROM tickets WHERE site IN (:sites) OR id > 3"),
            "scope fail",
        ),
        (sound.replace("maxLength = 50, ", ""), "arguments fail"),
        (
            sound.replace("tables = [\"*\"]", free).replace("tools = [\"*\"", "tools = [\"*\", \"ops.sql\""),
            "arguments fail",
        ),
        (sound.clone() + writer, "reads fail"),
        (sound.clone() + MIRROR, "mirror fail"),
    ] {
        rig.write("callgate.toml", &manifest);
        let (status, lines) = doctor(&rig);
        let failed: Vec<_> = lines.iter().filter(|line| line.ends_with("fail")).collect();
        assert!(status == 1 && failed == [expected] && lines.contains(&"log could-not-check".to_owned()), "{lines:?}");
    }
    assert_eq!((rig.records("bundle").len(), rig.records("approval").len()), (1, 0));
}

#[test]
fn a_statement_answers_alike_on_its_source_and_on_a_mirror() {
    let cases = [
        ("id NOT IN (:v)", "array", json!([]), 42),
        ("NOT id IN ( :v ) AND id < 5", "array", json!([]), 5),
        ("id IN (:v)", "array", json!([]), 0),
        ("id NOT IN (:v)", "array", json!([1, 2]), 40),
        ("id = :v", "string", json!("1"), 1),
        ("site = :v", "integer", json!(7), 6),
    ];
    let mut more = "[upstream.copy]\nsqlite = \"ops.db\"\nmirror.external = true\n".to_owned()
        + "mirror.table.tickets = { statement = \"SELECT * FROM tickets\", index = [\"id\"] }\n";
    for upstream in ["ops", "copy"] {
        for (at, (filter, kind, ..)) in cases.iter().enumerate() {
            more += &format!(
                "[upstream.{upstream}.tool.{upstream}{at}]\neffect = \"read\"\nparams.v.type = \"{kind}\"\n\
                 statement = \"SELECT count(*) AS n FROM tickets WHERE {filter}\"\n"
            );
        }
    }
    let rig = operations(&more);
    let (code, said) = sync(&rig, &[]);
    assert_eq!(code, 0, "{said}");
    let server = serve_anna(&rig);
    for upstream in ["ops", "copy"] {
        for (at, (filter, _, value, count)) in cases.iter().enumerate() {
            let answer = result(&server, &format!("{upstream}.{upstream}{at}"), json!({ "v": value }));
            assert_eq!(answer["rows"][0]["n"], *count, "{upstream}: {filter}: {answer}");
        }
    }
}

#[test]
fn a_mirror_compares_times_by_the_moment_however_they_are_written() {
    let rig = operations(
        r#"[upstream.copy]
sqlite = "ops.db"
mirror.external = true
mirror.table.events = { statement = "SELECT * FROM events", index = ["at"] }
[upstream.copy.tool.events]
effect = "read"
statement = "SELECT id FROM events WHERE at >= :from AND at < :to ORDER BY at"
range = { from = "from", to = "to", max = "7d", format = "rfc3339" }
"#,
    );
    let in_order = [
        "2026-05-01",
        "2026-05-01T12:00:04.999Z",
        "2026-05-01T12:00:05",
        "2026-05-01 12:00:05.05",
        "2026-05-01T12:00:05.1Z",
        "2026-05-01T14:00:05.2+02:00",
        "2026-05-01T07:00:06-05:00",
    ];
    let db = database(&rig);
    db.execute("CREATE TABLE events (id, at)", []).unwrap();
    for (id, at) in (0..7).zip(in_order).rev() {
        db.execute("INSERT INTO events VALUES (?, ?)", (id, at)).unwrap();
    }
    assert_eq!(sync(&rig, &[]).0, 0);
    let server = serve_anna(&rig);
    let ids = |from: &str, to: &str| {
        let answer = result(&server, "copy.events", json!({ "from": from, "to": to }));
        Vec::from_iter(answer["rows"].as_array().unwrap().iter().map(|row| row["id"].as_u64().unwrap()))
    };
    assert_eq!(ids("2026-05-01", "2026-05-01"), [0, 1, 2, 3, 4, 5, 6]);
    assert_eq!(ids("2026-05-01T12:00:05Z", "2026-05-01T12:00:06Z"), [2, 3, 4, 5]);
}
