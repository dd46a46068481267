//! An MCP session with a child process over its stdin and stdout.

use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;

use super::check::{self, Verdict};
use super::{INITIALIZED, Timings, initialize};
use crate::error::{Error, Result};
use crate::process::{Launch, Process};
use crate::workload::Call;

pub struct StdioSession {
    // Dropped first, so that the child sees the end of its input before it is signalled.
    input: pipe::Sender,
    output: BufReader<pipe::Receiver>,
    line: Vec<u8>,
    pub process: Process,
}

impl StdioSession {
    /// Returns as soon as `initialize` is answered.
    pub async fn start(launch: &Launch) -> Result<Self> {
        let (process, input, output) = launch.spawn_piped()?;
        let mut session = Self { input, output: BufReader::new(output), line: initialize().into(), process };
        session.send().await?;
        check::initialize_result(session.receive().await?)?;
        session.line = INITIALIZED.into();
        session.send().await?;
        Ok(session)
    }

    pub async fn run(&mut self, length: Duration) -> Result<Timings> {
        let start = Instant::now();
        let mut latencies = Vec::new();
        while start.elapsed() < length {
            let sent = Instant::now();
            let call = Call::next(false);
            self.line.clear();
            call.write_mcp(1, &mut self.line)?;
            self.send().await?;
            let reply = self.receive().await?;
            check::tool_result(reply, &call)?.must_be(Verdict::Allowed, reply)?;
            latencies.push(sent.elapsed().as_secs_f64() * 1e6);
        }
        Ok(Timings { latencies, elapsed: start.elapsed(), cpu: None })
    }

    async fn send(&mut self) -> Result<()> {
        self.line.push(b'\n');
        self.input.write_all(&self.line).await.map_err(|error| self.process.explain(error.into()))
    }

    async fn receive(&mut self) -> Result<&[u8]> {
        self.line.clear();
        match self.output.read_until(b'\n', &mut self.line).await? {
            0 => Err(self.process.explain(Error::Failed("the child closed its output".into()))),
            _ => Ok(&self.line),
        }
    }
}
