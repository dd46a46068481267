//! Context from keys and columns, and replacements that leave a structure whole.

use callgate_detect::{Detector, Unreadable};
use serde_json::{Value, json};

use crate::{check, detector, masked};

#[test]
fn headings_give_context_to_their_columns() {
    check(&[
        "ref,pesel,home address\n44051401359,«pesel|44051401359»,\"«address|Długa 1, Łódź»\"\n",
        "Found:\nuser\tpassword\njan\t«password|swordfish»",
        "| a | PESEL |\n|---|---|\n| 1 | «pesel|44051401359» |\n| 2 | «pesel|02070803628» |",
        " id |    pesel\n----+------\n  1 | «pesel|44051401359»\n  2 | «pesel|02070803628»\n(2 rows)",
        "  pesel\n-------\n «pesel|44051401359»\n «pesel|02070803628»\n(2 rows)",
        "pesel\n«pesel|44051401359»\n«pesel|02070803628»",
        r#"{"columns":["ref","pesel"],"rows":[["44051401359","«pesel|44051401359»"]]}"#,
        r#"{"rows":[["44051401359","«pesel|44051401359»"]],"columns":["ref","pesel"]}"#,
    ]);
}

#[test]
fn a_table_is_read_as_a_spreadsheet_saves_it() {
    check(&[
        "Customers,,\n,,\nid,pesel,sum\n1,«pesel|44051401359»,2\n",
        "Person;;Order\r\nid;pesel;sum\r\n1;«pesel|44051401359»;2\r\n",
        "id,pesel\n\n1,«pesel|44051401359»\n  \n\n2,«pesel|02070803628»\n\n",
        "id,pesel\r1,«pesel|44051401359»\r2,«pesel|02070803628»\r",
        "pesel\n«pesel|44051401359»\n\n«pesel|02070803628»",
        "id,pesel\n1,«pesel|44051401359»\n\npesel,id\n«pesel|02070803628»,44051401359",
        "user,password\njan,«password|swordfish»\n\nThanks, Joanna",
    ]);
}

#[test]
fn restricted_fields_and_patterns_are_found_in_every_form() {
    check(&[
        "Home Address: «address|Długa 1, Łódź»\ncity: x",
        "id=1 homeAddress=«address|Długa 1» city=x",
        "home_address:\n  street: «address|Długa»\n  - «address|1»\ncity: x",
        "[{'born': datetime.date(1990, 1, 1), 'home_address': {'street': '«address|Długa»'}, 'a': None}]",
        r#"{"HOME-ADDRESS": [{"a": "«address|x»"}], "b": "EMP-«employee|1234»"} EMP-«employee|4321»"#,
    ]);
}

#[test]
fn escapes_hide_nothing_and_stay_whole() {
    check(&[
        r#"{"a":"x\n«email|jan\u0040example.com»\n"}"#,
        r#"body="{\"pesel\":\"«pesel|44051401359»\"}" done"#,
        r#"[{"pesel":"«pesel|44051401359»"},{"pesel":"«pesel|02070803628»"#,
        r#"[{"name":"DB_PASSWORD","value":"«password|swordfish»"}]"#,
    ]);
    assert_eq!(
        masked("{\"pesel\":44051401359}\n{\"id\":44051401359}"),
        "{\"pesel\":\"<pesel>\"}\n{\"id\":44051401359}"
    );
}

#[test]
fn a_masked_number_becomes_a_string_at_any_level() {
    for levels in 0..8 {
        let json = (0..levels).fold(r#"{"pesel":44051401359}"#.to_owned(), |json, _| json!([json]).to_string());
        let json = detector().scan_json(&json, &mut |hit| hit.was_number.then(|| "x".into())).unwrap().unwrap();
        let json = (0..levels).fold(json, |json, _| serde_json::from_str::<[String; 1]>(&json).unwrap()[0].clone());
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), json!({ "pesel": "x" }));
    }
}

#[test]
fn a_document_keeps_its_other_bytes_and_hits_know_their_path() {
    let json = r#"{ "a": 1.50, "a": [{"b\u0063": "\ud800 jan@example.com", "ewa@example.com": 1e400}] }"#;
    let mut seen = Vec::new();
    let out = detector().scan_json(json, &mut |hit| {
        seen.push((hit.path.join("."), hit.span));
        Some("x".into())
    });
    assert_eq!(out.unwrap().unwrap(), r#"{ "a": 1.50, "a": [{"b\u0063": "\ud800 x", "x": 1e400}] }"#);
    assert_eq!(seen, [("a.bc".to_owned(), 4..19), ("a".to_owned(), 0..15)]);
}

#[test]
fn what_cannot_be_read_is_an_error() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(detector().scan_json(&nested(256), &mut |_| None), Ok(None));
    for json in [&nested(257), "", "{\"a\":", "{} x"] {
        assert_eq!(detector().scan_json(json, &mut |_| None), Err(Unreadable));
    }
    assert!(Detector::new(&[("a".into(), "(".into())], &[]).is_err());
}
