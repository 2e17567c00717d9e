//! Whether a run is supervised, to reach the calls that no preload does.

use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;
use sysvshim_supervisor::Supervisor;

use super::inspect;
use crate::output;

#[derive(Args)]
pub struct Reach {
    /// Trace the program and all that it starts, to serve static, Go and 32-bit programs too
    /// [default: only if the program itself is one]
    #[arg(long, overrides_with = "no_supervise")]
    supervise: bool,
    /// Trace nothing, and leave such programs to the kernel
    #[arg(long)]
    no_supervise: bool,
}

impl Reach {
    /// Has the command supervised if that is wanted, and says whether it is. Warns of a program
    /// whose calls go to the kernel.
    pub fn extend_to(&self, command: &mut Command) -> Result<bool> {
        if self.supervise {
            Supervisor::start(command).context("cannot supervise the program")?.attach(command);
            return Ok(true);
        }
        let Some(program) = inspect::unreachable(command.get_program()) else { return Ok(false) };
        let mut warning = program.warning;
        if program.suits_supervision && !self.no_supervise {
            match Supervisor::start(command) {
                Ok(supervisor) => {
                    supervisor.attach(command);
                    return Ok(true);
                }
                Err(reason) => warning += &format!(" (it cannot be supervised: {reason:#})"),
            }
        }
        output::complain(format_args!("warning: {warning}"));
        Ok(false)
    }
}
