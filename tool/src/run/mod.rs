//! `sysvshim run`.
//!
//! The launcher becomes the program, pid and all, unless it has work left when that ends: to remove
//! a private namespace, or to explain a death by `--strict`. Then it stays as the parent. It also
//! stays if it has adopted the tracer, since the program might wait for all its children to end.

mod launch;
mod parent;
mod reach;
mod setup;
mod signals;
mod strict;

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::{Args, ValueHint};
use sysvshim_core::admin;
use sysvshim_core::sys::program::Loader;

use crate::library::Library;
use crate::output;
use crate::private::{self, Private};
pub use launch::launch;
use reach::Reach;
use setup::served;
pub use setup::{Setup, setting};

// The statuses of env(1) and timeout(1).
pub const LAUNCH_FAILED: u8 = 125;
pub const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    setup: Setup,
    /// Use a fresh namespace, and remove it afterwards
    #[arg(short, long, conflicts_with_all = ["namespace", "group"])]
    private: bool,
    /// End with SIGSYS any process whose System V call would still reach the kernel
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    reach: Reach,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let library = Library::locate()?;
    let program = &arguments.program[0];
    let mut command = Command::new(program);
    command.args(&arguments.program[1..]);
    let served = arguments.setup.served()?;
    let inspected = reach::inspect(program);
    let loader = inspected.as_ref().map_or_else(Loader::usual, |it| it.loader);
    // A static program never loads the library, and is supervised with all that it starts.
    if loader != Loader::None {
        library.try_out()?;
    }

    let private = arguments.private.then(Private::claim).transpose()?;
    let namespace = arguments.setup.apply(&mut command, private.as_ref())?;
    library.preload(&mut command, loader);

    let is_machines = namespace.is_machines() && admin::is_enabled();
    let hindered =
        inspected.as_ref().and_then(|it| Some((it, reach::obstacle(it, &library, is_machines)?)));
    let is_supervised = arguments.reach.extend_to(&mut command, hindered, &served)?;
    drop(inspected);
    signals::pass_on_ignored(&mut command);
    // Under supervision no call reaches the kernel, and a kill would outrank the tracer.
    let is_strict = arguments.strict && !is_supervised;
    if is_strict {
        strict::apply(&served)?;
    }
    let stays = arguments.private || is_strict || (is_supervised && parent::adopts_orphans());
    let outcome = if stays { parent::run(command, is_strict) } else { Err(command.exec()) };
    drop(private);
    // The program may have unshared.
    private::sweep();
    if is_strict && outcome.as_ref().is_ok_and(|it| it.signal() == Some(libc::SIGSYS)) {
        output::complain(format_args!("{} {}", program.display(), strict::EXPLANATION));
    }
    Ok(outcome.map_or_else(|error| not_started(program, &error), parent::end_likewise))
}

fn not_started(program: &OsStr, error: &io::Error) -> ExitCode {
    let (status, remedy) = match error.kind() {
        ErrorKind::NotFound => (NOT_FOUND, "check its name, its interpreter and PATH"),
        _ => (CANNOT_START, "check that it is an executable file"),
    };
    output::complain(format_args!("cannot run {}: {error}; {remedy}", program.display()));
    ExitCode::from(status)
}
