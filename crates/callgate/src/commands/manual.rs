//! `callgate completions` and `callgate man`.

use std::path::Path;

use clap::CommandFactory;

use crate::cli::Cli;
use crate::failure::{Failure, Found};

pub fn completions(shell: clap_complete::Shell) -> Result<Found, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "callgate", &mut script);
    std::io::Write::write_all(&mut std::io::stdout(), &script)?;
    Ok(Found::Nothing)
}

pub fn man(folder: Option<&Path>) -> Result<Found, Failure> {
    match folder {
        Some(folder) => std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder)),
        None => clap_mangen::Man::new(Cli::command()).render(&mut std::io::stdout()),
    }?;
    Ok(Found::Nothing)
}
