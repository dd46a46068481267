//! The detectors, through their public interface. Every value here is synthetic.

#![cfg(test)]

mod classes;
mod properties;
mod structures;

use callgate_detect::Detector;

fn detector() -> Detector {
    let pair = |class: &str, text: &str| (class.to_owned(), text.to_owned());
    Detector::new(&[pair("employee", r"EMP-(\d{4})")], &[pair("address", "home_address")]).unwrap()
}

/// `text` with each hit replaced by its class in angle brackets.
fn masked(text: &str) -> String {
    detector().scan(text, None, &mut |hit| Some(format!("<{}>", hit.class))).unwrap_or_else(|| text.to_owned())
}

/// Checks texts in which each hit is marked as `«class|value»`, and reports all that differ.
#[track_caller]
fn check(cases: &[&str]) {
    let marks = regex::Regex::new(r"(?s)«([a-z-]+)\|(.*?)»").unwrap();
    let outcome = |case: &&str| (masked(&marks.replace_all(case, "$2")), marks.replace_all(case, "<$1>").into_owned());
    let wrong: Vec<_> = cases.iter().map(outcome).filter(|(got, expected)| got != expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}
