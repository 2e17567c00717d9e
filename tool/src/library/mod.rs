//! Finding the library, making sure that it loads, and preloading it into a child.

mod shelf;

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, mem};

use anyhow::{Context, Result, bail, ensure};
use sysvshim_core::admin;

use crate::namespace::Namespace;

const FILE_NAME: &str = "libsysvshim.so";

/// Where `make install` puts the library, from the directory above the tool's.
const INSTALLED: &str = "lib/sysvshim";

/// Empty unless the tool was built by `cargo install`.
static CARRIED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/carried.so"));

/// A library that the loader has been seen to accept.
pub struct Library {
    path: PathBuf,
}

impl Library {
    pub fn find() -> Result<Self> {
        let library = Self { path: locate()? };
        library.probe()?;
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
        command
            .env("LD_PRELOAD", self.after(&env::var_os("LD_PRELOAD").unwrap_or_default()))
            .env("SYSVSHIM_NAMESPACE", directory)
            .env("SYSVSHIM_TICKET", ticket);
        set_or_blank(command, "SYSVSHIM_IPCMNI_EXTEND", options.extended.map(u32::from));
        set_or_blank(command, "SYSVSHIM_GROUP", options.group);
        Ok(())
    }

    /// Ours goes last, because sanitizers insist on being first. It replaces any other copy.
    fn after(&self, preloads: &OsStr) -> OsString {
        let others = preloads.as_bytes().split(|byte| b" :".contains(byte)).map(OsStr::from_bytes);
        let mut all: Vec<_> = others
            .filter(|other| Path::new(other).file_name().is_some_and(|name| name != FILE_NAME))
            .collect();
        all.push(self.path.as_os_str());
        all.join(":".as_ref())
    }

    /// The loader skips a preload that it cannot load, and the program would use the kernel. So
    /// try it first on a process of our own.
    fn probe(&self) -> Result<()> {
        let mut probe = unshimmed_self()?;
        probe.arg("probe").arg(&self.path).env("LD_PRELOAD", &self.path).stdin(Stdio::null());
        let probe = probe.output().context("cannot start a process to try the library")?;
        if probe.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&probe.stderr);
        let cause = said.lines().next().map_or_else(|| probe.status.to_string(), str::to_owned);
        bail!(
            "the loader could not load {} ({}); build or install sysvshim again on this machine",
            self.path.display(),
            cause.trim_start_matches("sysvshim: ")
        )
    }
}

/// This tool again, outside any enclosing `sysvshim run`.
pub fn unshimmed_self() -> Result<Command> {
    let mut command = Command::new(own_path()?);
    command.env("LD_PRELOAD", "").env("SYSVSHIM_TICKET", "").env("SYSVSHIM_TRACE", "");
    Ok(command)
}

/// Fails unless this process's System V calls go to the given library.
#[allow(unsafe_code)]
pub fn expect_loaded(library: &Path) -> Result<()> {
    // SAFETY: `Dl_info` is plain data, which `dladdr` fills when it succeeds. The name that it
    // points to lasts as long as the object, which is never unloaded.
    let provider = unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        let function = libc::dlsym(libc::RTLD_DEFAULT, c"msgget".as_ptr());
        ensure!(libc::dladdr(function, &raw mut found) != 0, "nothing provides msgget");
        Path::new(OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()))
    };
    ensure!(provider == library, "msgget still comes from {}", provider.display());
    Ok(())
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
