//! Notifications on the desktop of whoever runs callgate.

use std::process::{Command, Stdio};

/// Whether a notification could be seen.
pub fn is_present() -> bool {
    cfg!(target_os = "macos")
        || ["DISPLAY", "WAYLAND_DISPLAY"]
            .iter()
            .any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
}

/// The text is passed as an argument, and never as part of a script.
pub(crate) fn notify(title: &str, text: &str) {
    let mut command = Command::new(if cfg!(target_os = "macos") { "osascript" } else { "notify-send" });
    if cfg!(target_os = "macos") {
        let script = ["on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run"];
        command.args(script.into_iter().flat_map(|line| ["-e", line])).args(["--", title, text]);
    } else {
        // Notification servers read some markup, and `notify-send` reads backslashes.
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('\\', "\\\\");
        command.args(["--app-name=callgate", "--", title, &text]);
    }
    match command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
        Ok(mut child) => drop(std::thread::Builder::new().spawn(move || child.wait())),
        Err(error) => tracing::debug!("no notification was shown: {error}"),
    }
}
