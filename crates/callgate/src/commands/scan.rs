//! `callgate scan`.

use std::io::Read;
use std::path::{Path, PathBuf};

use callgate_gateway::files::read_text;
use callgate_policy::manifest::Manifest;
use callgate_policy::text::visible;
use callgate_policy::{Detector, Problems};
use serde::Serialize;

use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};

/// Where a value is. The value itself is never printed.
#[derive(Serialize)]
struct Finding {
    file: String,
    line: usize,
    column: usize,
    start: usize,
    end: usize,
    class: String,
    detector: String,
}

pub fn run(cli: &Cli, files: &[PathBuf]) -> Result<Found, Failure> {
    let (detector, standard_input) = (detector(cli)?, [PathBuf::from("-")]);
    let mut findings = Vec::new();
    for path in if files.is_empty() { &standard_input } else { files } {
        let text = read(path).map_err(|error| Failure::Usage(format!("cannot read {}: {error}", path.display())))?;
        scan(&detector, &path.to_string_lossy(), &text, &mut findings);
    }
    if cli.json {
        say!("{}", serde_json::json!({ "findings": findings }))?;
    } else {
        findings.iter().try_for_each(|found| {
            say!("{}:{}:{}: {} ({})", visible(&found.file), found.line, found.column, found.class, found.detector)
        })?;
        eprintln!("{}.", count(findings.len(), "finding"));
    }
    Ok(Found::when(!findings.is_empty()))
}

/// With the manifest's own classes, if there is a manifest.
fn detector(cli: &Cli) -> Result<Detector, Failure> {
    let absent = cli.config == Path::new("callgate.toml") && !cli.config.exists();
    let path = if cli.config.is_dir() { cli.config.join("callgate.toml") } else { cli.config.clone() };
    let text = if absent {
        String::new()
    } else {
        read_text(&path).map_err(|error| Failure::Usage(format!("cannot read {}: {error}", path.display())))?
    };
    let name = path.to_string_lossy();
    Ok(Manifest::parse(&name, &text)?.detector(&name, &text).map_err(Problems::from)?)
}

fn read(path: &Path) -> std::io::Result<String> {
    let mut text = String::new();
    if path == Path::new("-") {
        std::io::stdin().read_to_string(&mut text)
    } else {
        std::fs::File::open(path)?.read_to_string(&mut text)
    }?;
    Ok(text)
}

fn scan(detector: &Detector, file: &str, text: &str, findings: &mut Vec<Finding>) {
    let (mut line, mut column, mut counted) = (1, 1, 0);
    detector.scan(text, None, &mut |hit| {
        for c in text.get(counted..hit.span.start).unwrap_or_default().chars() {
            (line, column) = if c == '\n' { (line + 1, 1) } else { (line, column + 1) };
        }
        counted = hit.span.start;
        let (class, detector) = (hit.class.to_owned(), hit.detector.to_owned());
        findings.push(Finding {
            file: file.to_owned(),
            line,
            column,
            start: hit.span.start,
            end: hit.span.end,
            class,
            detector,
        });
        None
    });
}
