//! The `sysvshim` command.
//!
//! It links the library's core to look after namespaces, but not its exports: `compare` needs the
//! real kernel.

mod check;
mod cli;
mod compare;
mod copy;
mod doctor;
mod enable;
mod env;
mod library;
mod list;
mod manual;
mod namespace;
mod output;
mod peek;
mod private;
mod run;
mod status;
mod visit;

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use cli::{Cli, Command};
use library::Library;

fn main() -> ExitCode {
    sysvshim_core::sys::trap::survive_all_traps();
    let Cli { store, command } = Cli::parse();
    store.apply();
    if command.sweeps() {
        private::sweep();
    }
    let failure = match command {
        Command::Run(_) => ExitCode::from(run::LAUNCH_FAILED),
        Command::Launch { .. } => ExitCode::from(run::CANNOT_START),
        _ => ExitCode::FAILURE,
    };
    match execute(command) {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::complain(format_args!("{error:#}"));
            failure
        }
    }
}

fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(arguments) => return run::run(&arguments),
        Command::Launch { words } => return run::launch(&words),
        Command::Check(choice) => return check::check(&choice),
        Command::Compare(arguments) => return compare::compare(&arguments),
        Command::Doctor(arguments) => return doctor::doctor(&arguments),
        Command::Enable(arguments) => enable::enable(&arguments)?,
        Command::Disable(root) => enable::disable(&root)?,
        Command::Copy(arguments) => copy::copy(&arguments)?,
        Command::Status(arguments) => status::status(&arguments)?,
        Command::Peek(arguments) => peek::peek(&arguments)?,
        Command::Env(setup) => env::env(&setup)?,
        Command::List(arguments) => list::list(&arguments)?,
        Command::Remove { name, force, sharing } => {
            namespace::Namespace::existing(Some(&name), &sharing)?.remove(force)?;
        }
        Command::Library => {
            output::print([Library::find()?.path().as_os_str().as_bytes(), b"\n"].concat())?;
        }
        Command::Completions { shell } => output::print(manual::completions(shell))?,
        Command::Man => output::print(manual::page()?)?,
        Command::Probe { library } => library::expect_loaded(&library)?,
        Command::Examine { topic } => doctor::examine(topic)?,
        Command::Play(role) => compare::play(&role)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
