//! What must hold for any text, tried on seeded mixtures of the pieces that the detectors react to.

use callgate_detect::Detector;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::detector;

const PIECES: &str = "PESEL |44051401359|4111 1111 1111 1111|jan@example.com|+48 601 234 567|password|home_address|\
    pesel|EMP-1234|hunter2|GB82WEST12345698765432|۱۲۳|４|ż|😀|\u{a0}|\n|\t| | |,|;|:|=|@|\"|'|\\|\\n|\\u0040|{|}|[|]|(|)|\
    {\"|\":|---|-|.|1|a|://|sk-|a1B2a1B2a1B2a1B2a1B2|[[masked:email:3f9a1c2e7b4d]]|-----BEGIN PRIVATE |KEY-----|\
    and some ordinary words that fill a good part of one block ";

fn pieces() -> Vec<&'static str> {
    PIECES.split('|').chain(["|"]).collect()
}

fn text() -> impl Strategy<Value = String> {
    let piece = prop_oneof![30 => prop::sample::select(pieces()).prop_map(String::from), 1 => any::<String>()];
    prop::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

fn document() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        text().prop_map(Value::from),
        Just(json!(44_051_401_359_u64)),
        Just(json!(-1.5)),
        Just(json!(null))
    ];
    scalar.prop_recursive(4, 24, 4, |inner| {
        let key = prop::sample::select(vec!["pesel", "password", "home_address", "rows", "columns", "name", "value"]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// Whether `after` is `before` with only the next of `hits` replaced.
fn differs_only_at(before: &Value, after: &Value, hits: &mut impl Iterator<Item = String>) -> bool {
    match (before, after) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| differs_only_at(a, b, hits))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| differs_only_at(a, b, hits))
        }
        (_, Value::String(masked)) => {
            let restore = |text: String, part: &str| text + &hits.next().unwrap() + part;
            let masked = masked.replace("\"<~number~>\"", "<~hit~>").replace("<~number~>", "<~hit~>");
            let mut parts = masked.split("<~hit~>");
            let first = parts.next().unwrap().to_owned();
            parts.fold(first, restore) == before.as_str().map_or_else(|| before.to_string(), String::from)
        }
        _ => before == after,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn hits_are_ordered_disjoint_and_inside_the_text(text in text()) {
        let mut end = 0;
        detector().scan(&text, None, &mut |hit| {
            assert!(end <= hit.span.start && !hit.value.is_empty() && hit.value == &text[hit.span.clone()]);
            assert!(!hit.value.contains("[[masked:email:3f9a1c2e7b4d]]"));
            end = hit.span.end;
            None
        });
        let _ = detector().scan_json(&text, &mut |_| Some("x".into()));
    }

    #[test]
    fn a_masked_document_parses_and_differs_only_at_hits(before in document()) {
        let (json, mut hits) = (before.to_string(), Vec::new());
        let masked = detector().scan_json(&json, &mut |hit| {
            hits.push(hit.value.to_owned());
            Some(if hit.was_number { "<~number~>" } else { "<~hit~>" }.into())
        });
        let after = serde_json::from_str(&masked.unwrap().unwrap_or(json)).unwrap();
        prop_assert!(differs_only_at(&before, &after, &mut hits.into_iter()), "{after}");
    }

    #[test]
    fn json_inside_text_still_parses(value in document(), pretty: bool) {
        let json = if pretty { format!("{:#}", json!([value])) } else { json!([value]).to_string() };
        let masked = detector().scan(&json, None, &mut |_| Some("x".into())).unwrap_or(json);
        prop_assert!(serde_json::from_str::<Value>(&masked).is_ok(), "{masked}");
    }

    #[test]
    fn skipping_a_literal_undecoded_misses_nothing(text in text()) {
        let (detector, text) = (Detector::default(), text + &" and so on".repeat(14));
        let (mut plain, mut encoded) = (Vec::new(), Vec::new());
        detector.scan(&text, None, &mut |hit| { plain.push(hit.span); None });
        detector.scan_json(&json!(text).to_string(), &mut |hit| { encoded.push(hit.span); None }).unwrap();
        prop_assert_eq!(plain, encoded);
    }
}

/// There is no clock here: a search that read the text again for each piece would not finish.
#[test]
fn long_repetitions_take_linear_time() {
    let detector = detector();
    let more = [
        "password=",
        "password=\"",
        "home_address:\n ",
        "home_address=[",
        "pesel,a\n",
        "a,\"",
        "[\"",
        "[a(",
        "1 ",
        "\"\\",
    ];
    for piece in pieces().into_iter().chain(more) {
        detector.scan(&piece.repeat(200_000 / piece.len()), None, &mut |_| Some("x".into()));
    }
}
