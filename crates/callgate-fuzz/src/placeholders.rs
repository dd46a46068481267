//! A file that is read masked and written back is the file that it was.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use callgate_policy::{Bundle, Facts, Kept, Screening, Site, Source, json, placeholders_in, screen};
use serde_json::json;

use crate::Target;

pub const TARGET: Target = Target {
    name: "placeholders",
    check,
    seeds: &[
        "password = \"s3cr3t!Word\"\nagain s3cr3t!Word, from jan@poczta.pl, card 4111 1111 1111 1111",
        r#"{"pesel": 44051401359, "same": "44051401359", "inner": "{\"pesel\":44051401359}"}"#,
        "[[masked:email:0123abcd]] [[masked:x:abcd [[masked:jan@poczta.pl]]",
        "name,pesel\nJan,\"44051401359\"\r\ntoken=postgres://app:Tr0ub4dor3@db/x",
    ],
};

const MANIFEST: &str = r#"
[upstream.files]
in_process = true
tool.write = { effect = "write", targets = { path = "path" }, params.path.type = "string" }
"#;

static BUNDLE: LazyLock<Bundle> = LazyLock::new(|| {
    let (dir, manifest, state) = ("/project".into(), "callgate.toml".into(), "/state".into());
    let source = Source { manifest: MANIFEST.to_owned(), lock: None, rules: Default::default() };
    Bundle::restore(source, Site { dir, home: None, links: Vec::new(), manifest, state }).unwrap()
});

fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let (tool, file) = (BUNDLE.tool("files.write").unwrap(), json!({ "content": [{ "text": text }] }));
    let how = Screening { tool: Some(tool), sensitive: false, known: &[], columns: &[], tag: &tag };
    let screened = screen(&BUNDLE, &how, &file.to_string()).unwrap();
    let seen = screened.changed.map_or_else(|| file.clone(), |masked| json::parse_result(&masked).unwrap());
    let kept = |placeholder: &str| {
        let masked = screened.issued[placeholder].clone();
        (placeholder.to_owned(), Kept { masked, issued_ms: 0, origins: vec!["file".to_owned()] })
    };
    let facts = Facts { placeholders: placeholders_in(&seen).into_iter().map(kept).collect(), ..Facts::default() };
    assert_eq!(*tool.restored(&seen, &facts), file);
}

fn tag(class: &str, value: &str) -> String {
    let mut hasher = DefaultHasher::new();
    (class, value).hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
