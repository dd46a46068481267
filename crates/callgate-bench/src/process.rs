//! Child processes that end when they are dropped, so that no way out of a run leaves one behind.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpStream;
use tokio::net::unix::pipe;

use crate::error::{Context, Error, Result, within};
use crate::usage::Family;

/// How long a subject may take beyond the work asked of it.
pub const PATIENCE: Duration = Duration::from_secs(60);
const GRACE: Duration = Duration::from_secs(10);

/// A command that can be started many times.
#[derive(Clone)]
pub struct Launch {
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(&'static str, PathBuf)>,
    /// Receives stderr, if it is kept.
    log: Option<PathBuf>,
}

impl Launch {
    pub fn new(program: &Path, log: Option<PathBuf>) -> Self {
        Self { program: program.to_owned(), args: Vec::new(), env: Vec::new(), log }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: &'static str, value: &Path) -> Self {
        self.env.push((name, value.to_owned()));
        self
    }

    pub fn spawn(&self) -> Result<Process> {
        self.spawn_with(Stdio::null(), Stdio::null())
    }

    /// Also returns the child's stdin and stdout.
    pub fn spawn_piped(&self) -> Result<(Process, pipe::Sender, pipe::Receiver)> {
        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        let process = self.spawn_with(stdin.into(), stdout.into())?;
        Ok((process, pipe::Sender::from_owned_fd(input.into())?, pipe::Receiver::from_owned_fd(output.into())?))
    }

    /// Runs the command to a successful end and returns what it printed.
    pub async fn output(&self, limit: Duration) -> Result<String> {
        let mut stdout = tempfile::tempfile()?;
        let mut process = self.spawn_with(Stdio::null(), stdout.try_clone()?.into())?;
        let exit = async {
            loop {
                match process.child.try_wait()? {
                    Some(status) => return Ok(status),
                    None => tokio::time::sleep(Duration::from_millis(2)).await,
                }
            }
        };
        let status = within(limit, exit).await.context(self.name())?;
        let mut printed = String::new();
        stdout.rewind()?;
        stdout.read_to_string(&mut printed)?;
        if !status.success() {
            return Err(process.explain(Error::Failed(format!("{} ended with {status}\n{printed}", self.name()))));
        }
        Ok(printed)
    }

    fn spawn_with(&self, stdin: Stdio, stdout: Stdio) -> Result<Process> {
        let stderr = self.log.as_ref().map(File::create).transpose()?.map_or_else(Stdio::null, Stdio::from);
        let mut command = Command::new(&self.program);
        command.args(&self.args).envs(self.env.iter().cloned()).stdin(stdin).stdout(stdout).stderr(stderr);
        Ok(Process { child: command.spawn().context(self.name())?, launch: self.clone() })
    }

    fn name(&self) -> String {
        format!("`{} {}`", self.program.display(), self.args.join(OsStr::new(" ")).display())
    }
}

pub struct Process {
    child: Child,
    launch: Launch,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Connects as soon as the process listens.
    pub async fn connect(&mut self, address: SocketAddr) -> Result<TcpStream> {
        let start = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Err(self.explain(Error::Failed(format!("{} ended with {status}", self.launch.name()))));
            }
            match TcpStream::connect(address).await {
                Ok(stream) => return Ok(stream),
                Err(_) if start.elapsed() > PATIENCE => return Err(self.explain(Error::Stalled(PATIENCE))),
                // The runtime's timers count whole milliseconds, too coarse for timing a start.
                Err(_) => thread::sleep(Duration::from_micros(100)),
            }
            tokio::task::yield_now().await;
        }
    }

    /// Adds the end of the process's stderr, which is about to be deleted with the scratch folder.
    pub fn explain(&self, error: Error) -> Error {
        let log = self.launch.log.as_ref().and_then(|log| fs::read_to_string(log).ok()).unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        match lines.rchunks(30).next() {
            Some(tail) => Error::Failed(format!("{error}\n{} said:\n{}", self.launch.name(), tail.join("\n"))),
            None => error,
        }
    }

    fn running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once a child is reaped its id may be someone else's.
        if !self.running() {
            return;
        }
        // Asked first, so that nginx stops its worker and callgate commits its last outcomes.
        signal(self.id(), Signal::TERM);
        let asked = Instant::now();
        while self.running() {
            if asked.elapsed() > GRACE {
                Family::of(self.id()).pids().iter().for_each(|&pid| signal(pid, Signal::KILL));
                let _ = self.child.wait();
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        // Failure means that it has ended already.
        let _ = kill_process(pid, signal);
    }
}

/// A loopback address that is free now: on `port`, or on any.
pub fn free_address(port: Option<u16>) -> Result<SocketAddr> {
    let port = port.unwrap_or(0);
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).context(format_args!("port {port}"))?.local_addr()?)
}

/// Looks on PATH, then in `/usr/sbin`, where Debian keeps nginx off ordinary users' PATH.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).chain(["/usr/sbin".into()]).map(|dir| dir.join(name)).find(|file| file.is_file())
}
