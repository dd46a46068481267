//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum, value_parser};

use crate::workload::FEW_TOOLS;

/// Measures callgate against its speed and memory targets.
///
/// Exit status: 0 no target missed, 1 a target missed, 2 the run failed.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run only the minimal MCP server
    #[command(group(ArgGroup::new("transport").required(true)))]
    Server {
        /// Serve http://127.0.0.1:PORT/mcp
        #[arg(long, group = "transport")]
        port: Option<u16>,
        /// Serve on stdin and stdout
        #[arg(long, group = "transport")]
        stdio: bool,
        /// How many tools to list
        #[arg(long, default_value_t = FEW_TOOLS)]
        tools: u16,
    },
}

#[derive(Args)]
pub struct Options {
    /// The rows to measure, with whatever they are compared to
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,stdio,startup,large")]
    pub rows: Vec<Row>,
    /// Rounds to take the median of
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=100))]
    pub rounds: u32,
    /// Length of each subject's turn in a round
    #[arg(long, default_value = "2", value_parser = seconds)]
    pub seconds: Duration,
    /// Print JSON, with every round's figures
    #[arg(long)]
    pub json: bool,
    /// Where to make the scratch folder; callgate's log is flushed to this disk [default: the temp folder]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// The binary to measure [default: callgate beside this program]
    #[arg(long, value_name = "PATH")]
    pub callgate: Option<PathBuf>,
    /// Measure only the baselines and peers
    #[arg(long, conflicts_with = "callgate")]
    pub no_callgate: bool,
    /// Skip verifying callgate's log afterwards
    #[arg(long)]
    pub no_verify: bool,
    /// [default: nginx on PATH or in /usr/sbin]
    #[arg(long, value_name = "PATH")]
    pub nginx: Option<PathBuf>,
    /// [default: opa on PATH]
    #[arg(long, value_name = "PATH")]
    pub opa: Option<PathBuf>,
    /// Also measure row 1 on the empty PostgreSQL database that CALLGATE_DATABASE names
    #[arg(long)]
    pub postgres: bool,
    /// A gateway already running on loopback in front of --upstream-port; joins rows 1, 2 and large
    #[arg(long, value_name = "NAME=URL", value_parser = named::<String>)]
    pub peer: Vec<(String, String)>,
    /// A header to send to a peer
    #[arg(long, value_name = "NAME=HEADER: VALUE", value_parser = named::<String>)]
    pub peer_header: Vec<(String, String)>,
    /// A peer's process, to measure its CPU and its children's
    #[arg(long, value_name = "NAME=PID", value_parser = named::<u32>)]
    pub peer_pid: Vec<(String, u32)>,
    /// The MCP server's port [default: any free one]
    #[arg(long, value_name = "PORT")]
    pub upstream_port: Option<u16>,
    /// Use the `server` already running on --upstream-port, for a peer that needs its upstream to start
    #[arg(long, requires = "upstream_port")]
    pub reuse_server: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Row {
    /// Small calls on 32 connections
    #[value(name = "1")]
    Throughput,
    /// Small calls on one connection
    #[value(name = "2")]
    Latency,
    /// 1,000 tools, and decisions against OPA
    #[value(name = "3")]
    Scale,
    /// A call through `callgate mcp`
    Stdio,
    /// Time to the first answer, and idle memory
    #[value(alias = "start-up")]
    Startup,
    /// 100 KB results on 32 connections
    Large,
}

impl Row {
    pub fn name(self) -> &'static str {
        match self {
            Self::Throughput => "1",
            Self::Latency => "2",
            Self::Scale => "3",
            Self::Stdio => "stdio",
            Self::Startup => "startup",
            Self::Large => "large",
        }
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=60.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.05 to 60")
}

fn named<T: std::str::FromStr>(text: &str) -> Result<(String, T), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.parse().map_err(|_| "the value is not valid")?))
}
