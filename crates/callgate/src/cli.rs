//! The commands and their flags.

use std::path::PathBuf;

use callgate_policy::manifest::Span;
use clap::{Args, Parser, Subcommand};

use crate::commands;

/// A firewall for AI agents' tool calls.
#[derive(Parser)]
#[command(
    name = "callgate",
    version,
    after_help = "Examples:
  callgate demo                    An offline tour
  callgate init                    Guard the editors that you use in this project
  callgate watch                   See decisions, and answer approvals
  callgate log show RECORD         Explain a refusal
  callgate diff ../candidate       Measure a change of policy on recorded calls

Exit status: 0 fine, 1 the check found something, 2 bad usage or input."
)]
pub struct Cli {
    /// The manifest; its folder is the bundle's
    #[arg(long, global = true, value_name = "FILE", default_value = "callgate.toml")]
    pub config: PathBuf,
    /// Report in JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Take an offline tour on synthetic data
    Demo,
    /// Draft a bundle from your editors' MCP servers, and put callgate in front of them
    Init(commands::init::Flags),
    /// Put back the editors' settings that `init` changed
    Uninstall {
        /// Do not ask first
        #[arg(long)]
        yes: bool,
    },
    /// Show decisions as they are made, and answer approvals with y or n
    Watch,
    /// Show the week's calls, what was stopped, and the prompts that you always accept
    Summary(commands::summary::Flags),
    /// Judge an editor's built-in tool call, or mask its result
    Hook(commands::hook::Flags),
    /// Fetch the declared tools' definitions into callgate.lock, showing what changed
    Pin {
        /// Write nothing, and exit with 1 if anything would change
        #[arg(long)]
        check: bool,
    },
    /// Validate the bundle
    Check,
    /// Run the bundle's test cases, or draft one from the log
    Test(commands::test::Flags),
    /// Show how rules and grants have been used: hits, routine approvals, and what is idle
    Rules(commands::drafts::Period),
    /// Draft the narrowest manifest that covers the recorded calls
    Learn(commands::learn::Flags),
    /// Draft the one narrow exception for one refusal
    Allow(commands::allow::Flags),
    /// Show where the detectors find personal data and secrets
    Scan {
        /// UTF-8 text files; standard input if there are none
        files: Vec<PathBuf>,
    },
    /// Serve MCP on standard input and output
    Mcp {
        #[command(flatten)]
        who: Who,
        /// Serve only this upstream, with its names unchanged
        #[arg(long, value_name = "NAME")]
        upstream: Option<String>,
        /// Refuse to start in another project than the bundle's
        #[arg(long)]
        this_project: bool,
    },
    /// Serve MCP and the JSON API over HTTP
    Serve(Serve),
    /// Ask the assistant, which answers only from your tools
    Ask(commands::ask::Flags),
    /// Ask a model the saved questions, and report its choice of tools and its grounding
    Eval(commands::eval::Flags),
    /// Open the operators' console in a browser, on this machine
    Console {
        /// The loopback address to listen on
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8788")]
        listen: String,
        /// Only print the sign-in link
        #[arg(long)]
        no_browser: bool,
    },
    /// Make the bundle on disk the active one for every running process
    Reload,
    /// Probe whether an agent can only read, and only its user's rows
    Doctor(commands::doctor::Flags),
    /// Draft a source's tools from an API's description
    #[command(subcommand)]
    Import(commands::import::Command),
    /// Sync and inspect the local copies of sources
    #[command(subcommand)]
    Mirror(commands::mirror::Command),
    /// Sign in to a remote upstream with OAuth
    Login {
        /// The upstream, as the manifest names it
        upstream: String,
        /// Sign in as this user, to an upstream with `per_user = "grant"`
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        user: Option<String>,
        /// Only print the address to open
        #[arg(long)]
        no_browser: bool,
    },
    /// Issue, list, explain and revoke bearer tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Issue, list and revoke operators' tokens, for the console and the operator API
    #[command(subcommand)]
    Operator(commands::operator::Command),
    /// See and answer the calls that wait for a person
    #[command(subcommand)]
    Approvals(commands::approvals::Command),
    /// Show an agent's risk score axis by axis, and what would lower it
    Risk(commands::risk::Flags),
    /// List, elevate and reset callers' sessions
    #[command(subcommand)]
    Session(commands::controls::Session),
    /// Refuse every call of an agent, for a user or to a tool, and cancel their approvals
    Freeze(commands::controls::Freeze),
    /// Lift a freeze
    Unfreeze(commands::controls::Freeze),
    /// Read, verify and keep the signed log
    #[command(subcommand)]
    Log(LogCommand),
    /// Derive every recorded decision again
    Replay {
        /// An export made with --payloads, or - for standard input; the store if left out
        file: Option<PathBuf>,
    },
    /// Show what a candidate bundle would have decided differently, on recorded history
    Diff(commands::diff::Flags),
    /// Print a shell's completion script
    #[command(after_help = "Example: callgate completions bash > ~/.local/share/bash-completion/completions/callgate")]
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command into a folder
    #[command(after_help = "Example: callgate man ~/.local/share/man/man1")]
    Man { folder: Option<PathBuf> },
}

#[derive(Args)]
pub struct Who {
    /// The agent, as the manifest names it
    #[arg(long, value_name = "NAME")]
    pub agent: String,
    /// The person that the agent acts for
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub user: Option<String>,
    /// One of the agent's tasks, which narrows its scope
    #[arg(long)]
    pub task: Option<String>,
}

#[derive(Args)]
pub struct Serve {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787")]
    pub listen: String,
    /// Also serve the operators' console and API, on this address
    #[arg(long, value_name = "ADDR")]
    pub console: Option<String>,
    /// Take requests without a token as this agent's; on loopback only
    #[arg(long, value_name = "AGENT")]
    pub anonymous: Option<String>,
    /// Also serve /metrics, /healthz and /readyz, without a token and without TLS, on this address
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<String>,
    /// Use TLS, with this certificate chain in PEM form; it is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, where a proxy or a private network must protect the tokens
    #[arg(long)]
    pub plain_http: bool,
    /// Also answer to this name in the Host header
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// Also accept requests with this Origin header
    #[arg(long, value_name = "ORIGIN")]
    pub allow_origin: Vec<String>,
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a new token, alone, on standard output
    Issue {
        #[command(flatten)]
        who: Who,
        /// One value of one of the user's attributes, such as sites=waw; may be repeated
        #[arg(long, value_name = "NAME=VALUE", requires = "user")]
        attribute: Vec<String>,
        /// How long it is valid, such as 15m, 12h or 90d
        #[arg(long, value_name = "TIME", default_value = "30d")]
        ttl: Span,
    },
    /// List the tokens that were issued, without their secrets
    List,
    /// Show what a token would be granted, or why it is refused
    Explain {
        /// callgate's own or the identity provider's; read from standard input if left out
        token: Option<String>,
    },
    /// Make a token invalid in every process, from its next request
    Revoke {
        /// The token's id, as `token list` shows it
        id: String,
    },
}

#[derive(Subcommand)]
pub enum LogCommand {
    /// Print the public key that records are signed with
    Key,
    /// Explain one record
    Show {
        /// The record's id, or its sequence number
        id: String,
    },
    /// Find records, newest first
    Search(Box<commands::search::Search>),
    /// List the newest records, oldest first, and follow the log
    Tail(Box<commands::search::Tail>),
    /// Write the whole log as JSON Lines on standard output
    Export(commands::log::Export),
    /// Check every signature and the chain
    Verify(commands::verify::Flags),
    /// Print a signed checkpoint, to be kept elsewhere
    Checkpoint,
    /// Show the log's size, its disk, and how its checkpoints and retention stand
    Status,
    /// Hand over to a new signing key, and destroy the old one
    RotateKey,
    /// Erase payloads by age, user or record; their records stay
    Erase(commands::removal::EraseFlags),
    /// Delete the oldest records
    Prune(commands::removal::PruneFlags),
    /// Apply the manifest's retention now
    Retain(commands::removal::RetainFlags),
}
