//! callgate's benchmark: the same checked calls through callgate and its baselines, in interleaved rounds.
//!
//! It reads `/proc`, so it runs on Linux only.

mod client;
mod error;
mod figures;
mod http;
mod options;
mod plan;
mod probe;
mod process;
mod report;
mod server;
mod subject;
mod targets;
mod usage;
mod workload;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Context, Error, Result};
use crate::figures::Figures;
use crate::options::{Cli, Command, Options};
use crate::plan::Plan;
use crate::report::Report;

const WARM_UP: Duration = Duration::from_millis(300);
/// Lets one subject's deferred writes finish before the next is timed.
const PAUSE: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(2)
    })
}

fn run(cli: Cli) -> Result<ExitCode> {
    // One thread, so that the load and the server each leave the other cores to the subject.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match cli.command {
        Some(Command::Server { port: Some(port), tools, .. }) => runtime.block_on(server::serve_http(port, tools))?,
        Some(Command::Server { port: None, tools, .. }) => server::serve_stdio(tools)?,
        None => return runtime.block_on(bench_until_signalled(&cli.options)),
    }
    Ok(ExitCode::SUCCESS)
}

/// A signal drops the benchmark's future, and with it every child process and scratch folder.
async fn bench_until_signalled(options: &Options) -> Result<ExitCode> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        biased;
        _ = interrupt.recv() => Err(Error::Interrupted),
        _ = terminate.recv() => Err(Error::Interrupted),
        _ = hangup.recv() => Err(Error::Interrupted),
        status = bench(options) => status,
    }
}

async fn bench(options: &Options) -> Result<ExitCode> {
    let parent = options.dir.clone().unwrap_or_else(std::env::temp_dir);
    let scratch = tempfile::Builder::new().prefix("callgate-bench-").tempdir_in(&parent).context(parent.display())?;
    let plan = Plan::start(options, scratch.path()).await?;
    let figures = measure(&plan, options).await.map_err(|error| plan.explain(error))?;

    let mut verified = Vec::new();
    for gateway in plan.stop().iter().filter(|_| !options.no_verify) {
        verified.push(gateway.verify().await?);
    }

    let report = Report::new(options, figures, verified);
    let text = if options.json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::from(u8::from(report.missed())))
}

/// Every round visits every series, so that a slow minute on the machine falls on all subjects alike.
async fn measure(plan: &Plan, options: &Options) -> Result<Figures> {
    for series in plan.series() {
        series.sample(WARM_UP.min(options.seconds)).await?;
    }
    let mut figures = Figures::default();
    for round in 1..=options.rounds {
        eprintln!("round {round} of {}", options.rounds);
        for series in plan.series() {
            tokio::time::sleep(PAUSE).await;
            figures.add(series.work, &series.subject, series.sample(options.seconds).await?);
        }
    }
    Ok(figures)
}
