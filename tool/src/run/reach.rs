//! Reaching the calls that no preload does: by supervising the program, or else by failing them.

use std::env;
use std::ffi::OsStr;
use std::process::Command;

use anyhow::{Context, Result, bail};
use clap::Args;
use rustix::fs::{Mode, open};
use sysvshim_core::sys::identity::may_supervise_privileged;
use sysvshim_core::sys::program::{CAUTIOUSLY, Loader, Obstacle, Program, SUPERVISION, fence};
use sysvshim_supervisor::Supervisor;

use crate::library::Library;
use crate::output;

#[derive(Args, Default)]
pub struct Reach {
    /// Trace the program and all that it starts, to serve calls that no search of its code finds
    /// [default: trace only static, Go and 32-bit programs]
    #[arg(long, overrides_with = "no_supervise")]
    supervise: bool,
    /// Trace nothing, and leave static, Go, 32-bit and setuid programs to the kernel
    #[arg(long)]
    no_supervise: bool,
}

/// What the command's program is, after any `#!` lines. `None` is left for exec to judge.
pub fn inspect(name: &OsStr) -> Option<Program> {
    Program::inspect(open(which::which(name).ok()?, CAUTIOUSLY, Mode::empty()).ok()?.into())
}

/// What keeps the preload from the program. After `enable`, a privileged program gets the library,
/// and is served if the namespace is the machine's.
pub fn obstacle(program: &Program, library: &Library, is_machines: bool) -> Option<Obstacle> {
    let has_library = library.file_for(program.loader).is_some();
    let linkage = program.linkage().or((!has_library).then_some(Obstacle::NoLibrary));
    let is_served = is_machines && linkage.is_none() && program.loader == Loader::Glibc;
    program.privilege().filter(|_| !is_served).or(linkage)
}

impl Reach {
    /// Has the command supervised if that is wanted, and says whether it is. A program that is named
    /// to `run` is supervised even if it makes no call itself, since it may be a launcher.
    pub fn extend_to(
        &self,
        command: &mut Command,
        hindered: Option<(&Program, Obstacle)>,
        served: &[&str],
    ) -> Result<bool> {
        if self.supervise {
            supervise(command).context("cannot supervise the program")?;
            return Ok(true);
        }
        let is_off = self.no_supervise || env::var_os(SUPERVISION).is_some_and(|it| it == "off");
        if is_off {
            command.env(SUPERVISION, "off");
        }
        let Some((program, obstacle)) = hindered else { return Ok(false) };
        let subject = format!(
            "{}{} {}",
            program.introduction(),
            command.get_program().display(),
            obstacle.fact()
        );
        if is_off {
            let fate = "so its System V calls go to the kernel, not the shim; drop --no-supervise";
            output::complain(format_args!("warning: {subject}, {fate}"));
            return Ok(false);
        }
        let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let makes_calls = || program.makes_calls(obstacle, search_path.as_encoded_bytes());
        if let Obstacle::Privileged(_) = obstacle {
            if !makes_calls() {
                output::complain(format_args!(
                    "warning: {subject}, so what it starts is not on this namespace; put it before \
                     sysvshim, as in `sudo sysvshim run -- PROGRAM`"
                ));
                return Ok(false);
            } else if !may_supervise_privileged() {
                bail!("{subject}{}", Obstacle::PRIVILEGED_CALLS);
            }
        }
        match supervise(command) {
            Ok(()) => Ok(true),
            Err(_) if !makes_calls() => Ok(false),
            Err(reason) => fence_in(command, &reason, served).map(|()| false),
        }
    }
}

pub fn supervise(command: &mut Command) -> Result<()> {
    Supervisor::start(command)?.attach(command);
    command.env(SUPERVISION, "on");
    Ok(())
}

/// Makes the calls of a program that cannot be supervised fail, and says so.
pub fn fence_in(command: &mut Command, reason: &anyhow::Error, served: &[&str]) -> Result<()> {
    let trouble = format!(
        "{} makes System V calls that no preload reaches, and cannot be supervised ({reason:#})",
        command.get_program().display()
    );
    let remedy = "use a dynamically linked build, or leave it to the kernel with --no-supervise";
    if !fence::raise(&|mechanism| served.contains(&mechanism)) {
        bail!("{trouble}, so it is not started; {remedy}");
    }
    output::complain(format_args!("warning: {trouble}, so they will fail; {remedy}"));
    command.env(SUPERVISION, "on");
    Ok(())
}
