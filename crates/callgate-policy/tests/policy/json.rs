use callgate_policy::json::{MAX_DEPTH, parse};
use proptest::prelude::*;

use crate::rig::{call, exact, seeded};

fn fault(text: &str) -> String {
    parse(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn a_duplicate_key_is_refused_however_it_is_spelt() {
    assert!(fault(r#"{"a":{"path":1,"path":2}}"#).contains("duplicate key `path`"));
    assert!(fault(r#"[{"path":1,"p\u0061th":2}]"#).contains("duplicate key `path`"));
}

#[test]
fn nesting_is_refused_only_past_the_limit() {
    for (open, close) in [("[", "]"), ("{\"a\":", "}")] {
        let nested = |depth| format!("{}1.5{}", open.repeat(depth), close.repeat(depth));
        assert!(parse(nested(MAX_DEPTH).as_bytes()).is_ok());
        assert!(fault(&nested(MAX_DEPTH + 1)).contains("nested deeper than 64"));
        assert!(fault(&nested(100_000)).contains("nested deeper than 64"));
    }
}

#[test]
fn a_number_too_long_to_compute_with_is_refused() {
    for number in ["1e999999999999999999999", "1e-2000", &"9".repeat(1001)] {
        assert!(fault(number).contains("more than 1000 digits"));
    }
}

#[test]
fn the_parsers_private_keys_are_ordinary_keys_and_stay_so_in_a_payload() {
    for text in [r#"{"$serde_json::private::Number":"1"}"#, r#"{"$serde_json::private::RawValue":"{\"a\":1}"}"#] {
        let call = call("up.t", exact(text));
        assert_eq!(call.arguments.to_string(), text);
        assert_eq!(
            serde_json::from_str::<callgate_policy::Call>(&serde_json::to_string(&call).unwrap()).unwrap(),
            call
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_digit_of_a_number_is_kept(number in "-?(0|[1-9][0-9]{0,40})(\\.[0-9]{1,40})?(e[+-][0-9]{1,2})?") {
        let text = format!(r#"{{"z":[{number}],"a":{number}}}"#);
        prop_assert_eq!(exact(&text).to_string(), text);
    }
}
