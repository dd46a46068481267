//! The analysis, against a table and against bash itself.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::process::Command;

use callgate_shell::{Access, MAX_BYTES, analyse};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn programs(text: &str) -> Vec<String> {
    analyse(text, "/p").commands.iter().map(|command| command.program().to_owned()).collect()
}

#[test]
fn every_command_is_found_wherever_it_stands() {
    let cases = [
        "a | b && c; d &",
        "d $(a) \"`b`\" <(c)",
        "if a; then b; else c; fi; for x in 1; do d; done",
        "env CI=1 a; timeout 5 b; bash -c 'c'; command 'd'",
        "x=$(a); b > >(c) <<END\n$(d)\nEND",
        "\\a; \"b\"; /usr/bin/c; {d,e}",
    ];
    for text in cases {
        let mut found = programs(text);
        found.sort();
        assert_eq!(found, ["a", "b", "c", "d"], "{text}");
    }
    assert_eq!(programs("echo 'rm x' # rm y\ncat <<'END'\n$(rm z)\nEND"), ["echo", "cat"]);
}

#[test]
fn paths_are_taken_from_the_folder_that_the_command_runs_in() {
    let paths = |text: &str| {
        Vec::from_iter(analyse(text, "/p").paths.into_iter().map(|operand| (operand.path, operand.access)))
    };
    let path = |text: &str, access| (text.to_owned(), access);
    assert_eq!(paths("cd src && cat ../a"), [path("/p/src", Access::Read), path("/p/src/../a", Access::Read)]);
    assert_eq!(paths("(cd src); : > \"$HOME/b\" 2>&1"), [path("/p/src", Access::Enter), path("~/b", Access::Write)]);
    assert_eq!(paths("grep -rn /api '~' \"a*\"b*"), [path("/p/./~", Access::Read), path("/p/a[*]b*", Access::Read)]);
    assert_eq!(paths("git commit -m \"$(echo /)\""), []);
    assert_eq!(paths("cd a && true; rm x").len(), 3);
}

#[test]
fn what_cannot_be_told_is_a_doubt() {
    let doubtful = [
        "cat $FILE",
        "$EDITOR x",
        "cat \"$(echo x)\"",
        "ls | xargs cat",
        "f() { ls; }",
        "cd -",
        "PATH=. ls",
        "cat 'open",
        "echo ${x:=$(ls)}",
        "echo $((x))",
        "find . -delete",
        "sed -n '1w x' y",
        "sed 's/a/b/e' y",
        "rg --pre x y",
        "git -c a=b status",
        "git push",
        "git push origin HEAD:main",
        "git push -f origin topic",
        "git branch -D topic",
        "git diff --outp=x",
        "while true; do cd x; done",
        "cat $'\\x2eenv'",
        "cat ~root/x",
        "export LD_PRELOAD=x",
        "ln -s a b",
        "[[ x -eq 1 ]]",
        "printf $y x",
        "set -ek",
        "sed -n p -e '1e ls' x",
        "xargs -I echo env echo",
        "git stash -u",
        "git checkout HEAD~1 ./",
        "git add -f x",
        ": 1<x >/dev/stdout",
        "echo 99999999999999999999>a",
        "sort --compress-prog=x",
    ];
    for text in doubtful {
        assert_ne!(analyse(text, "/p").doubts, [""; 0], "{text}");
    }
    for text in [
        "git push -u origin topic",
        "sed -i 's/a/b/g' x",
        "echo \"$USER\" $?",
        "RUST_LOG=debug cargo test 2>&1 | tail -5",
        "git log --all",
    ] {
        assert_eq!(analyse(text, "/p").doubts, [""; 0], "{text}");
    }
}

#[test]
fn long_or_deep_scripts_end_in_a_doubt() {
    let pieces = [
        "(",
        "$(",
        "if a; then ",
        "a | ",
        "${x:-",
        "env ",
        "eval ",
        "[[ ! ",
        "\"$(echo \")\" ",
        "{a,",
        "{a,\")\"",
        "! ",
        "find . -exec ",
        "$((",
    ];
    for (piece, times) in pieces.iter().flat_map(|piece| [20, 200, MAX_BYTES / piece.len()].map(|times| (piece, times)))
    {
        let script = analyse(&piece.repeat(times), "/p");
        assert!(times == 20 || !script.doubts.is_empty() || script.commands.is_empty(), "{piece}");
    }
}

fn script() -> impl Strategy<Value = String> {
    let word =
        prop::sample::select(vec!["p1", "'p2'", "\"p\"3", "p\\4", "p5 'a;p6'", "p7 \"#\" x", "{p8,x}", "x=1 p9"]);
    word.prop_map(str::to_owned).prop_recursive(3, 12, 2, |inner| {
        let forms = vec![
            "A | B",
            "A && B",
            "A || B",
            "A; B",
            "( A )\nB",
            "{ A; } && B",
            "echo $( A ) \"$( B )\"",
            "if A; then B; fi",
            "echo <( A ) && B",
            "case x in x) A;; esac; B",
            "echo \"'\" $( A ) \"'\"; B",
            ": <<E\n$( A )\nE\nB",
            "echo x#$( A ); B",
            "A #'\nB",
        ];
        (prop::sample::select(forms), inner.clone(), inner)
            .prop_map(|(form, one, other)| form.replace('A', &one).replace('B', &other))
    })
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_bash_runs_was_found_or_doubted(text in script()) {
        let (found, is_doubted) = (programs(&text), !analyse(&text, "/p").doubts.is_empty());
        let traced = format!("PATH=/nonexistent; command_not_found_handle() {{ echo \"ran $1\" >&2; }}\n{text}\nwait");
        let output = Command::new("bash").args(["--norc", "-c", &traced]).output().unwrap();
        for program in String::from_utf8_lossy(&output.stderr).lines().filter_map(|line| line.strip_prefix("ran ")) {
            prop_assert!(is_doubted || found.iter().any(|own| own == program), "{program} in {text}");
        }
    }
}
