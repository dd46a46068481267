//! The command line: parses flags and wires the other crates together.

mod cli;
mod commands;
mod demo;
mod failure;
mod place;
mod process;
mod trace;

use std::process::ExitCode;

use clap::Parser;

use self::cli::{Cli, Command};
use self::failure::{Failure, Found};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let log = process::Diagnostics::start();
    let result = run(&cli);
    log.finish();
    match result {
        Ok(Found::Nothing) => ExitCode::SUCCESS,
        Ok(Found::Something) => ExitCode::from(1),
        Err(failure) => failure.report(cli.json),
    }
}

fn run(cli: &Cli) -> Result<Found, Failure> {
    match &cli.command {
        Command::Demo => demo::run(cli.json),
        Command::Init(flags) => commands::init::run(cli, flags),
        Command::Uninstall { yes } => commands::init::uninstall::run(cli, *yes),
        Command::Watch => commands::watch::run(cli),
        Command::Summary(flags) => commands::summary::run(cli, flags),
        Command::Hook(flags) => commands::hook::run(cli, flags),
        Command::Completions { shell } => commands::manual::completions(*shell),
        Command::Man { folder } => commands::manual::man(folder.as_deref()),
        Command::Pin { check } => commands::pin::run(cli, *check),
        Command::Check => commands::check::run(cli),
        Command::Test(flags) => commands::test::run(cli, flags),
        Command::Rules(period) => commands::rules::run(cli, period),
        Command::Learn(flags) => commands::learn::run(cli, flags),
        Command::Allow(flags) => commands::allow::run(cli, flags),
        Command::Mcp { who, upstream, this_project } => {
            commands::serve::stdio(cli, who, upstream.as_deref(), *this_project)
        }
        Command::Scan { files } => commands::scan::run(cli, files),
        Command::Ask(flags) => commands::ask::run(cli, flags),
        Command::Eval(flags) => commands::eval::run(cli, flags),
        Command::Reload => commands::check::reload(cli),
        Command::Login { upstream, user, no_browser } => {
            commands::login::run(cli, upstream, user.as_deref(), !no_browser)
        }
        Command::Console { listen, no_browser } => commands::console::run(cli, listen, !no_browser),
        Command::Serve(options) => commands::serve::http(cli, options),
        Command::Token(command) => commands::token::run(cli, command),
        Command::Operator(command) => commands::operator::run(cli, command),
        Command::Approvals(command) => commands::approvals::run(cli, command),
        Command::Risk(flags) => commands::risk::run(cli, flags),
        Command::Session(command) => commands::controls::session(cli, command),
        Command::Freeze(flags) => commands::controls::freeze(cli, flags, true),
        Command::Unfreeze(flags) => commands::controls::freeze(cli, flags, false),
        Command::Diff(flags) => commands::diff::run(cli, flags),
        Command::Doctor(flags) => commands::doctor::run(cli, flags),
        Command::Import(command) => commands::import::run(cli, command),
        Command::Mirror(command) => commands::mirror::run(cli, command),
        Command::Log(command) => commands::log::run(cli, command),
        Command::Replay { file } => commands::replay::run(cli, file.as_deref()),
    }
}
