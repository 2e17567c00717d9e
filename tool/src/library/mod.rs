//! Finding the library, making sure that it loads, and preloading it into a child.

mod custody;
mod probe;
mod shelf;

pub use probe::expect_loaded;

use std::ffi::{CStr, OsStr, OsString};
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

/// The first library that can be trusted and preloaded: the one beside the tool, the one that it
/// carries, or an installed one.
fn locate() -> Result<PathBuf> {
    let tool = own_path()?;
    let prefixes = tool.ancestors().nth(2).into_iter().chain(["/usr/local", "/usr"].map(Path::new));
    let installed = prefixes.map(|prefix| Some(prefix.join(INSTALLED).join(FILE_NAME)));
    let mut refusals = Vec::new();
    for file in [Some(tool.with_file_name(FILE_NAME)), None].into_iter().chain(installed) {
        let found = match file {
            Some(file) if file.exists() => {
                in_place_or_copied(&file, &tool).with_context(|| file.display().to_string())
            }
            None if !CARRIED.is_empty() => shelf::place(CARRIED).context("the one that it carries"),
            _ => continue,
        };
        match found {
            Ok(path) => return Ok(path),
            Err(error) => refusals.push(format!("{error:#}")),
        }
    }
    if refusals.is_empty() {
        bail!(
            "{FILE_NAME} is neither beside {} nor installed; run `make` or `make install`",
            tool.display()
        );
    }
    bail!("found no library to preload ({}); use `make install`", refusals.join("; "))
}

fn in_place_or_copied(file: &Path, tool: &Path) -> Result<PathBuf> {
    let is_fit = custody::expect_safe(file).is_ok() && shelf::is_preloadable(file);
    if is_fit && shelf::stays_in_reach(file) {
        return Ok(file.to_owned());
    }
    // With nowhere to put a copy, the original still serves a program that keeps its user.
    shelf::place(&custody::read_like_tool(file, tool)?)
        .or_else(|error| if is_fit { Ok(file.to_owned()) } else { Err(error) })
}

/// The path that this tool was started by, which the kernel passes even where /proc is missing.
#[allow(unsafe_code)]
pub fn own_path() -> Result<PathBuf> {
    // SAFETY: the kernel always passes this entry, which points to a string that stays.
    let name = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    fs::canonicalize(OsStr::from_bytes(name.to_bytes())).context("cannot find this executable")
}

/// An enclosing shim puts back a variable that is missing, but respects an empty one.
fn set_or_blank(command: &mut Command, variable: &str, value: Option<u32>) {
    if value.is_some() || env::var_os(variable).is_some() {
        command.env(variable, value.map(|value| value.to_string()).unwrap_or_default());
    }
}
