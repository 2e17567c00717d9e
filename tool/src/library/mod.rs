//! Finding the library, making sure that it loads, and preloading it into a child.

mod probe;
mod shelf;

pub use probe::expect_loaded;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use sysvshim_core::admin;
use sysvshim_core::sys::program::has_foreign_loader;

use crate::namespace::Namespace;

const FILE_NAME: &str = "libsysvshim.so";

/// Whether a loader starts this tool. The one that `make dist` builds is static.
pub const IS_PRELOADABLE: bool = !cfg!(target_feature = "crt-static");

/// Where `make install` puts the library, from the directory above the tool's.
const INSTALLED: &str = "lib/sysvshim";

/// Empty unless the tool was built by `cargo install`.
static CARRIED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/carried.so"));

/// A library that has been found fit to load.
pub struct Library {
    path: PathBuf,
}

impl Library {
    pub fn find() -> Result<Self> {
        let library = Self { path: locate()? };
        probe::expect_loadable(&library.path)?;
        Ok(library)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates the namespace if need be, applies the settings, and points the command at it.
    pub fn preload(
        &self,
        command: &mut Command,
        Namespace { directory, options }: &Namespace,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        let ticket = admin::prepare(directory, options, settings)?;
        let preloads = self.preloads_for(command.get_program());
        command
            .env("LD_PRELOAD", preloads)
            .env("SYSVSHIM_NAMESPACE", directory)
            .env("SYSVSHIM_TICKET", ticket);
        set_or_blank(command, "SYSVSHIM_IPCMNI_EXTEND", options.extended.map(u32::from));
        set_or_blank(command, "SYSVSHIM_GROUP", options.group);
        Ok(())
    }

    /// Ours goes last, because sanitizers insist on being first. It replaces any other copy.
    fn preloads_for(&self, program: &OsStr) -> OsString {
        let preloads = env::var_os("LD_PRELOAD").unwrap_or_default();
        let others = preloads.as_bytes().split(|byte| b" :".contains(byte)).map(OsStr::from_bytes);
        let mut all: Vec<_> = others
            .filter(|other| Path::new(other).file_name().is_some_and(|name| name != FILE_NAME))
            .collect();
        if !refuses_preload(program) {
            all.push(self.path.as_os_str());
        }
        all.join(":".as_ref())
    }
}

fn refuses_preload(program: &OsStr) -> bool {
    let file = which::which(program).ok().and_then(|path| File::open(path).ok());
    file.is_some_and(|file| has_foreign_loader(file.as_fd()))
}

/// This tool again, outside any enclosing `sysvshim run`.
pub fn unshimmed_self() -> Result<Command> {
    let mut command = Command::new(own_path()?);
    command.env("LD_PRELOAD", "").env("SYSVSHIM_TICKET", "").env("SYSVSHIM_TRACE", "");
    Ok(command)
}

fn locate() -> Result<PathBuf> {
    let tool = own_path()?;
    let beside = tool.with_file_name(FILE_NAME);
    if !beside.exists() && !CARRIED.is_empty() {
        return shelf::place(CARRIED);
    }
    let prefixes = tool.ancestors().nth(2).into_iter().chain(["/usr/local", "/usr"].map(Path::new));
    let installed = prefixes.map(|prefix| prefix.join(INSTALLED).join(FILE_NAME));
    let Some(found) = [beside].into_iter().chain(installed).find(|path| path.exists()) else {
        bail!(
            "{FILE_NAME} is neither beside {} nor installed; run `make` or `make install`",
            tool.display()
        )
    };
    if shelf::suits_everyone(&found) {
        return Ok(found);
    }
    let contents = fs::read(&found).with_context(|| format!("cannot read {}", found.display()))?;
    // With nowhere to put a copy, the original still serves a program that keeps its user.
    shelf::place(&contents)
        .or_else(|error| if shelf::is_preloadable(&found) { Ok(found) } else { Err(error) })
}

fn own_path() -> Result<PathBuf> {
    env::current_exe().context("cannot find this executable; mount /proc")
}

/// An enclosing shim puts back a variable that is missing, but respects an empty one.
fn set_or_blank(command: &mut Command, variable: &str, value: Option<u32>) {
    if value.is_some() || env::var_os(variable).is_some() {
        command.env(variable, value.map(|value| value.to_string()).unwrap_or_default());
    }
}
