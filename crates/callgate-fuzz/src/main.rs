//! Hands libFuzzer the target that `TARGET` names, and puts its seeds into the folder that `CORPUS` names.

#![no_main]
#![allow(clippy::expect_used, reason = "`scripts/fuzz` is the only caller")]

use std::sync::LazyLock;
use std::{env, fs, panic};

use callgate_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("TARGET").expect("TARGET is set");
    TARGETS.into_iter().find(|target| target.name == name).expect("TARGET names a target")
});

fn start() {
    let corpus = env::var("CORPUS").expect("CORPUS is set");
    for (number, seed) in TARGET.seeds.iter().enumerate() {
        fs::write(format!("{corpus}/seed-{number}"), seed).expect("the corpus can be written");
    }
    // The SQL and shell analyses contain their libraries' panics. One that escapes still ends the run.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if info.location().is_none_or(|place| place.file().starts_with("crates/")) {
            report(info);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| (TARGET.check)(input));
