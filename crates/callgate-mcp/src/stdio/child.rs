//! Starts a server with a minimal environment, and ends it together with everything that it started.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use callgate_net::read_setting;
use callgate_policy::manifest::Setting;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

/// What programs need in order to run at all. None of these holds a credential.
const INHERITED: &[&str] = &[
    "HOME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "APPDATA",
    "COMSPEC",
    "LOCALAPPDATA",
    "PATHEXT",
    "PROGRAMFILES",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "TEMP",
    "USERPROFILE",
];

const GRACE: Duration = Duration::from_millis(700);

pub(super) struct Child {
    process: tokio::process::Child,
    group: Option<group::Group>,
}

impl Child {
    pub fn spawn(
        words: &[Setting],
        env: &[(String, Setting)],
        dir: &Path,
    ) -> Result<(Self, ChildStdin, ChildStdout, ChildStderr), String> {
        let words = words.iter().map(read_setting).collect::<Result<Vec<_>, _>>()?;
        let (program, arguments) = words.split_first().ok_or("the command is empty")?;
        let is_path = Path::new(program).components().count() > 1;
        let mut command =
            Command::new(if is_path { dir.join(program).into_os_string() } else { OsString::from(program) });
        command.args(arguments).current_dir(dir).env_clear().kill_on_drop(true);
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        for (name, setting) in env {
            command.env(name, read_setting(setting)?);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let group = group::Group::around(&mut command);
        let mut process = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound if program.contains(' ') && arguments.is_empty() => {
                format!(
                    "the command `{program}` was not found; give the program and each argument as a string of its own"
                )
            }
            ErrorKind::NotFound if !is_path => {
                format!("the command `{program}` was not found in PATH ({})", std::env::var("PATH").unwrap_or_default())
            }
            _ => format!("the command `{program}` cannot be started in {}: {error}", dir.display()),
        })?;
        match (process.stdin.take(), process.stdout.take(), process.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((Self { process, group }, stdin, stdout, stderr)),
            _ => Err("the server's pipes could not be opened".to_owned()),
        }
    }

    pub async fn wait(&mut self) -> Option<ExitStatus> {
        self.process.wait().await.ok()
    }

    /// To be called once its input is closed: waits, then terminates, then kills.
    pub async fn end(mut self) {
        if timeout(GRACE, self.wait()).await.is_err()
            && let Some(group) = &self.group
        {
            group.terminate();
            drop(timeout(GRACE, self.wait()).await);
        }
        if let Some(group) = self.group.take() {
            group.kill().await;
        }
        drop(self.process.kill().await);
    }
}

#[cfg(unix)]
mod group {
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, kill_process_group};
    use tokio::process::{Child, Command};

    /// Waits for the end of a pipe that only callgate holds, so it acts even when callgate is killed outright.
    const WATCH: &str = "trap '' TERM INT HUP; read _; kill -s TERM 0; sleep 1; kill -s KILL 0";

    /// A process group led by a small shell. While the leader lives, the group's id cannot pass to another process.
    pub struct Group {
        leader: Child,
        id: Pid,
    }

    impl Group {
        pub fn around(server: &mut Command) -> Option<Self> {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", WATCH]).env_clear().env("PATH", "/usr/bin:/bin").process_group(0);
            let leader = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
            let leader = leader
                .inspect_err(|error| {
                    tracing::warn!("/bin/sh cannot be started, so a server's own children may outlive it: {error}")
                })
                .ok()?;
            let id = Pid::from_raw(leader.id()?.try_into().ok()?)?;
            server.process_group(id.as_raw_nonzero().get());
            Some(Self { leader, id })
        }

        pub fn terminate(&self) {
            let _ = kill_process_group(self.id, Signal::TERM);
        }

        pub async fn kill(mut self) {
            let _ = kill_process_group(self.id, Signal::KILL);
            drop(self.leader.wait().await);
        }
    }
}

#[cfg(not(unix))]
mod group {
    /// There are no process groups here, so only the server itself is ended.
    pub enum Group {}

    impl Group {
        pub fn around(_: &mut tokio::process::Command) -> Option<Self> {
            None
        }

        pub fn terminate(&self) {}

        pub async fn kill(self) {}
    }
}
