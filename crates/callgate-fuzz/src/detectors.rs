//! Hits are in order and inside their text, a text is judged alike bare and in JSON, and masked JSON is still JSON.

use callgate_detect::Detector;
use callgate_policy::json;
use serde_json::json;

use crate::{Target, stretched};

pub const TARGET: Target = Target {
    name: "detectors",
    check,
    seeds: &[
        "Card 4111 1111 1111 1111, IBAN PL61 1090 1014 0000 0712 1981 2874, SSN 123-45-6789, tel. +48 601 234 567",
        "PESEL: 44051401359\nNIP 123-456-32-18, REGON 123456785, dowód ABA300000, کد ملی ۰۴۹۹۳۷۰۸۹۹ <jan@poczta.pl>",
        "DB_PASSWORD='s3cr3t!Word'\nurl = postgres://app:Tr0ub4dor3@db/x\nAuthorization: Bearer abcDEF123456ghiJKL789012\u{1}",
        "-----BEGIN PRIVATE KEY-----\nTm90IGEga2V5LCBvbmx5IHRleHQgdGhhdCBsb29rcyBsaWtlIG9uZS4uLi4u\n-----END PRIVATE KEY-----",
        "name,pesel,phone\n\"Jan\",44051401359,601234567\n| id | ssn |\n|---|---|\n| 1 | 123456789 |",
        r#"{"rows":[{"pesel":44051401359,"mail":"jan\u0040poczta.pl"}],"text":"{\"password\":\"a\\\"b9Xk2!\",\"card\":4111111111111111}"}"#,
    ],
};

fn check(input: &[u8]) {
    let (detector, text) = (Detector::default(), String::from_utf8_lossy(&stretched(input)).into_owned());
    let (mut end, mut bare) = (0, Vec::new());
    detector.scan(&text, None, &mut |hit| {
        assert!(end <= hit.span.start && !hit.span.is_empty());
        assert_eq!(hit.value, &text[hit.span.clone()]);
        end = hit.span.end;
        bare.push(hit.value.to_owned());
        Some("_".to_owned())
    });
    let mut quoted = Vec::new();
    masks_to_json(&detector, &json!([text]).to_string(), &mut quoted);
    assert_eq!(bare, quoted);
    masks_to_json(&detector, &text, &mut quoted);
}

fn masks_to_json(detector: &Detector, text: &str, found: &mut Vec<String>) {
    let masked = detector.scan_json(text, &mut |hit| {
        found.push(hit.value.to_owned());
        Some(format!("_{}_", found.len()))
    });
    if json::parse(text.as_bytes()).is_ok()
        && let Some(masked) = masked.unwrap()
    {
        serde_json::from_str::<&serde_json::value::RawValue>(&masked).unwrap();
    }
}
