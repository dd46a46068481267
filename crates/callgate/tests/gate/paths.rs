use std::os::unix::fs::symlink;

use serde_json::json;

use crate::rig::Rig;

#[test]
fn a_path_is_judged_where_it_really_leads_and_the_server_gets_that_path() {
    let rig = Rig::new();
    for name in ["store/v1/a.md", "store/v1/real.cfg", "private/key.txt"] {
        rig.write(name, "text");
    }
    let links = [
        ("docs", "store/v1"),
        ("docs/out", "../../private"),
        ("docs/key", "../../private/key.txt"),
        ("docs/dangling", "../../private/new.txt"),
        ("docs/inner", "a.md"),
        ("docs/.env", "real.cfg"),
        ("docs/loop", "loop"),
        ("docs/caf\u{e9}", "../../private"),
    ];
    links.into_iter().for_each(|(link, target)| symlink(target, rig.dir.join(link)).unwrap());
    symlink(rig.state(), rig.dir.join("docs/state")).unwrap();
    let server = rig.serve();
    let reason = |tool, path: &str| server.call(tool, json!({ "path": path }))["reason"].take();
    let outside = [
        "docs/../x",
        "docs/out/key.txt",
        "docs/key",
        "docs/dangling",
        "docs/out/../x",
        "docs/new/../out/new/x",
        "docs/.env",
        "docs/cafe\u{301}/key.txt",
    ];
    for path in outside {
        assert_eq!(reason("up.write", path), "scope-path", "{path}");
    }
    assert_eq!([reason("up.read", "docs/loop"), reason("up.read", "docs/a\0b")], ["scope-target"; 2]);
    assert_eq!(reason("up.read", "docs/state/secret.key"), "scope-protected");
    assert!(rig.upstream.received().is_empty());

    let allowed = [
        ("up.read", "docs/inner", "a.md"),
        ("up.write", "./docs//new/deep/../b.md", "new/b.md"),
        ("up.remove", "docs/inner", "inner"),
    ];
    for (tool, path, sent) in allowed {
        assert_eq!(reason(tool, path), "allowed", "{path}");
        assert_eq!(
            rig.upstream.received().last().unwrap()["arguments"]["path"],
            rig.dir.join("store/v1").join(sent).to_str().unwrap()
        );
    }
    std::fs::remove_file(rig.dir.join("docs")).unwrap();
    rig.assert_log_holds();
}
