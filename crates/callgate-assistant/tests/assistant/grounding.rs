//! What the grounding check lets through, and what it stops.

use callgate_assistant::ground::{Clock, Grounding, check};
use callgate_evidence::exchange::{Doubt, How, Lookup};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn lookup(tool: &str, outcome: &str, arguments: Value, rows: Value) -> Lookup {
    Lookup::of(&json!({
        "tool": { "id": tool, "declared": true }, "arguments": arguments,
        "summary": { "decision": "allow", "outcome": outcome }, "result": { "structuredContent": { "rows": rows } },
    }))
}

fn tickets(outcome: &str) -> Lookup {
    let row = |id, host, status, opened, priority, cost: &str| json!({ "id": id, "host": host, "status": status, "opened": opened, "priority": priority, "cost": cost });
    let rows = [
        row(10, "waw-sw-03", "open", "2027-01-02T07:05:09Z", 5, "1234.5"),
        row(19, "waw-sw-03", "open", "2027-01-02T07:50:00Z", 5, "97.456"),
        row(28, "db-main", "open", "2026-12-31T23:30:00Z", 4, "-7"),
        row(37, "waw-srv-01.example.com", "closed", "2026-07-14T12:00:00Z", 9, "9007199254740993"),
    ];
    lookup(
        "ops.tickets",
        outcome,
        json!({ "from": "2026-06-01T00:00:00Z", "to": "2026-06-02T00:00:00Z", "limit": 77 }),
        json!(rows),
    )
}

fn checked(answer: &str, calls: &[Lookup]) -> Grounding {
    let now = "2027-01-02T10:20:00Z".parse().unwrap();
    check(answer, calls, &Clock { asked: now, now, zone: jiff::tz::TimeZone::get("Europe/Warsaw").unwrap() })
}

#[test]
fn a_value_is_found_however_it_is_written() {
    let calls = [tickets("ok")];
    let values = "1 234,5 | 1,234.5 | 1.234,50 | 1\u{202f}234.5 | ۱٬۲۳۴٫۵ | 97.5 | 97,46 | −7 | 9007199254740993 | \
        four tickets | cztery zgłoszenia | trzech otwartych | 3 open tickets | 3 hosts | ticket ۱۹ | #28 | priority 9 | \
        2027-01-02 | 02.01.2027 | 1/2/2027 | 2 January 2027 | Jan 2nd | January 2, 2027 | 2 stycznia 2027 r. | 1 January | \
        14 lipca | in July | Saturday | 07:05 UTC | 08:05 | 8:05 a.m. | 08:05:09 CET | o godz. 8.05 | 14:00 CEST | 2 pm | \
        2027-01-02T08:05+01:00 | today at 08:50 | wczoraj o 00:30 | 3 hours ago | 2 h 30 min ago | 2h30m | 24 godziny | \
        WAW-SW-03 | `db-main` | waw-srv-01 | ops.tickets";
    for value in values.split(" | ") {
        let found = checked(&format!("It is {value}."), &calls);
        assert!(found.unsupported.is_empty() && found.figures.len() == 1, "{value}: {found:?}");
    }
}

#[test]
fn a_value_that_is_in_no_result_is_caught_however_it_is_written() {
    let calls = [tickets("ok")];
    let values = "1 234,6 | 12345 | 97.4 | 7 | 9007199254740992 | ۴۷ | 𝟒 | 1\u{200b}9\u{200b}0 | 1**0**0 | twenty-one | \
        dwadzieścia jeden | two hundred | hundreds | 10 tickets | 19 open tickets | 5 hosts | 77 tickets | 4 open tickets | \
        ticket 3 | priority 10 | 2027-01-03 | 3 stycznia | March | Wednesday | 08:06 | 08:05 UTC | 07:05 CET | 8:05 pm | \
        2027-01-01 08:05 | 2027-01-45 | 6 hours ago | 48 hours | waw-sw-04 | 03-waw | db-backup | `poz` | 192.0.2.4 | \
        jan@example.com | https://example.com/x | files.example.com | 50%";
    for value in values.split(" | ") {
        assert!(!checked(&format!("It is {value}."), &calls).unsupported.is_empty(), "{value}");
    }
}

#[test]
fn ordinary_prose_and_lists_raise_no_alarm() {
    let answers = [
        "No one has closed them, e.g. the read-only one. It may be a follow-up and/or a known fault today.",
        "Ten host nie działa, m.in. dlatego jest to jeden z problemów.",
        "Open tickets:\n1. Ticket 10 on waw-sw-03\n2. Ticket 19 on waw-sw-03\n3. Ticket 28 on db-main",
        "| id | host | opened |\n|---|---|---|\n| 10 | waw-sw-03 | 08:05 |\n| 28 | db-main | 2027-01-01 00:30 |",
        "Of 4 tickets, 3 are open and 1 is closed. Tickets 10, 19 and 28 are open; waw-sw-03 has two of them.",
        "They came between 08:05 and 08:50 (45 minutes), that is 08:05–08:50.",
        "The two newest are #10 and #19, and there are 2 more.",
        "By priority:\n- 5: 2 tickets\n- 4: 1 ticket",
    ];
    for answer in answers {
        let found = checked(answer, &[tickets("ok")]);
        assert!(found.unsupported.is_empty(), "{answer}: {:?}", found.unsupported);
    }
}

#[test]
fn a_value_of_another_row_and_the_size_of_a_cut_result_are_caught() {
    let why = |answer, outcome| checked(answer, &[tickets(outcome)]).unsupported.first().map(|one| one.why);
    assert_eq!(why("Ticket 28 is on waw-sw-03.", "ok"), Some(Doubt::OtherRow));
    assert_eq!(why("Ticket 37 is open.", "ok"), Some(Doubt::OtherRow));
    assert_eq!(why("There were 4 tickets in the last 24 hours.", "cut"), Some(Doubt::NoTotal));
    assert_eq!(why("There are at least 4 tickets.", "cut"), None);
    assert_eq!(why("There are 0 tickets.", "error"), Some(Doubt::NotFound));
}

#[test]
fn a_figure_links_to_its_cell_or_to_the_rows_that_it_counts() {
    let found = checked("Żółw: ticket 19 is on waw-sw-03. It has 2 tickets with waw-sw-03.", &[tickets("ok")]).figures;
    let links =
        Vec::from_iter(found.iter().map(|one| (one.start, one.how, one.rows.as_slice(), one.column.as_deref())));
    assert_eq!(
        links[..3],
        [(13, How::Cell, &[1][..], Some("id")), (22, How::Cell, &[1], Some("host")), (40, How::Count, &[0, 1], None)]
    );
}

#[test]
fn an_mcp_tool_is_read_as_text_or_as_json_and_cannot_state_its_own_status() {
    let of = |text: &str| {
        let result = json!({ "content": [{ "type": "text", "text": text }] });
        Lookup::of(
            &json!({ "tool": { "id": "a.b" }, "summary": { "decision": "allow", "outcome": "ok" }, "result": result }),
        )
    };
    let calls =
        [of("sda1 is 93% full\n\nup 12 days"), of(r#"{"status":"stale","total":812,"items":[{"clock":1798875000}]}"#)];
    assert_eq!((calls[0].rows.len(), calls[1].status.as_str()), (2, "rows"));
    assert!(
        checked("sda1 is 93% full. Up for 12 days. Of 812 items, the last came at 08:30.", &calls)
            .unsupported
            .is_empty()
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn with_no_result_no_digit_passes(text in "[a-z ][0-9a-zżİ۴ \n.,:/*#`'+\u{200b}-]{0,40}") {
        let (text, mut is_checked) = (format!("x {}", text.replace('\n', "\nx ")), vec![false; 200]);
        let found = checked(&text, &[]);
        prop_assert!(found.figures.is_empty());
        let mut from = 0;
        for one in &found.unsupported {
            let start = from + text[from..].find(&one.text).unwrap();
            from = start + one.text.len();
            is_checked[start..from].fill(true);
        }
        prop_assert!(text.char_indices().all(|(at, c)| !c.is_numeric() || is_checked[at]), "{found:?}");
    }
}
