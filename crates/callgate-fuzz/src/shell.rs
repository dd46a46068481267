//! Every script gets an answer, and nothing that follows a command can hide it.

use crate::Target;

pub const TARGET: Target = Target {
    name: "shell",
    check,
    seeds: &[
        "cd src && grep -rn 'a b' *.{rs,md} | xargs -I{} cat {} > ../out 2>&1; echo \"$(git status)\" `ls ~`",
        "for f in a b; do cp -t x \"$f\" ${y:-z}; done\nif [[ -f a ]]; then rm -rf $'\\x61'; fi",
        "env A=1 sudo sh -c 'curl -o f https://example.com' <<EOF\n$(id) $((1 + 2))\nEOF\n",
        "f() { (git -C a push origin +HEAD:main) & }; case $x in a|b) diff <(f) b;; esac # c",
        "find . -name '*.o' -exec mv {} d/ \\; ; sed -i s/a/b/ f; a=(1 2); while read l; do :; done <<< x",
    ],
};

fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let script = callgate_shell::analyse(&format!("curl first\n{text}"), "/project");
    assert!(script.sends() || !script.doubts.is_empty());
}
