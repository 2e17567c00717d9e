//! Finding the library, making sure that it loads, and preloading it into a child.

pub mod custody;
mod probe;
pub mod shelf;

pub use probe::expect_loaded;

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use sysvshim_core::sys::program::{ANDROID_LIBRARY, LIBRARY, Loader};

pub const FILE_NAME: &str = LIBRARY;
/// The library looks for the tool under this name beside itself, to have programs supervised.
pub const TOOL_NAME: &str = "sysvshim";

/// Whether a loader starts this tool. The one that `make dist` builds is static.
pub const IS_PRELOADABLE: bool = !cfg!(target_feature = "crt-static");

/// Where `make install` puts the library, from the directory above the tool's.
const INSTALLED: &str = "lib/sysvshim";

/// Empty unless the tool was built by `cargo install`.
static CARRIED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/carried.so"));

/// A library that no other user can have chosen.
pub struct Library {
    path: PathBuf,
}

impl Library {
    /// One that has also been seen to load.
    pub fn find() -> Result<Self> {
        let library = Self::locate()?;
        library.try_out().map(|()| library)
    }

    pub fn locate() -> Result<Self> {
        Ok(Self { path: locate()? })
    }

    pub fn try_out(&self) -> Result<()> {
        probe::expect_loadable(&self.path)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file that a program with this loader is given, if there is one. A static program gets
    /// the one that most likely suits its children.
    pub fn file_for(&self, loader: Loader) -> Option<PathBuf> {
        match loader {
            Loader::Glibc | Loader::Musl => Some(self.path.clone()),
            Loader::Android => Some(self.path.with_file_name(ANDROID_LIBRARY))
                .filter(|file| file.exists() && custody::expect_safe(file).is_ok()),
            Loader::None => self.file_for(Loader::usual()),
            Loader::Foreign => None,
        }
    }

    /// Preloads it into a command whose program has this loader. It goes last, because sanitizers
    /// insist on being first, and it replaces any other copy.
    pub fn preload(&self, command: &mut Command, loader: Loader) {
        let (preloads, file) =
            (env::var_os("LD_PRELOAD").unwrap_or_default(), self.file_for(loader));
        let given = preloads.as_bytes().split(|byte| b" :".contains(byte)).map(OsStr::from_bytes);
        let is_other = |name: &OsStr| name != FILE_NAME && name != ANDROID_LIBRARY;
        let others = given.filter(|path| Path::new(path).file_name().is_some_and(is_other));
        let all = Vec::from_iter(others.chain(file.as_deref().map(Path::as_os_str)));
        command.env("LD_PRELOAD", all.join(":".as_ref()));
    }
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
            None if !CARRIED.is_empty() => {
                shelf::place(CARRIED, &tool).context("the one that it carries")
            }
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
    let copy = match shelf::place(&custody::read_like_tool(file, tool)?, tool) {
        Err(_) if is_fit => return Ok(file.to_owned()),
        copy => copy?,
    };
    let for_android = file.with_file_name(ANDROID_LIBRARY);
    if for_android.exists() {
        let contents = custody::read_like_tool(&for_android, tool)?;
        shelf::provide(&copy.with_file_name(ANDROID_LIBRARY), &contents, 0o1644)?;
    }
    Ok(copy)
}

/// The path that this tool was started by, which the kernel passes even where /proc is missing.
#[allow(unsafe_code)]
pub fn own_path() -> Result<PathBuf> {
    // SAFETY: the kernel always passes this entry, which points to a string that stays.
    let name = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    fs::canonicalize(OsStr::from_bytes(name.to_bytes())).context("cannot find this executable")
}
