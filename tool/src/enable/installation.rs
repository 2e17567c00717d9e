//! The copies of the library and the tool that /etc/ld.so.preload leads to.
//!
//! Every glibc loader on the machine reads that file, whatever processor it is for. So the entry has
//! `$LIB` in its path, which each loader replaces with the directory of its own libraries. That
//! leads this processor's loader to the library, and the others to an empty one of their own kind.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, bail, ensure};
use libc::{EM_386, EM_AARCH64, EM_ARM, EM_PPC64, EM_RISCV, EM_X86_64};
use sysvshim_core::store::location::machine::INSTALLATION;
use sysvshim_core::sys::arch::ELF_MACHINE;

use super::stub::{self, Abi};
use crate::library::{FILE_NAME, TOOL_NAME, custody, shelf};

const fn abi(machine: u16, bits: u8, flags: u32) -> Abi {
    Abi { machine, is_64_bit: bits == 64, flags }
}

const NATIVE: Abi = abi(ELF_MACHINE, 64, 0);
const ARM_HARD_FLOAT: Abi = abi(EM_ARM, 32, 0x0500_0400);
/// The 32-bit programs that this processor runs too.
const SIBLING: Abi = if ELF_MACHINE == EM_X86_64 { abi(EM_386, 32, 0) } else { ARM_HARD_FLOAT };

/// The values of `$LIB`, but for `lib`, whose meaning differs between distributions.
const DIRECTORIES: [(&str, Abi); 11] = [
    ("lib64", NATIVE),
    ("lib32", SIBLING),
    ("libx32", abi(EM_X86_64, 32, 0)),
    ("lib/x86_64-linux-gnu", abi(EM_X86_64, 64, 0)),
    ("lib/x86_64-linux-gnux32", abi(EM_X86_64, 32, 0)),
    ("lib/i386-linux-gnu", abi(EM_386, 32, 0)),
    ("lib/aarch64-linux-gnu", abi(EM_AARCH64, 64, 0)),
    ("lib/arm-linux-gnueabihf", ARM_HARD_FLOAT),
    ("lib/arm-linux-gnueabi", abi(EM_ARM, 32, 0x0500_0200)),
    ("lib/powerpc64le-linux-gnu", abi(EM_PPC64, 64, 2)),
    ("lib/riscv64-linux-gnu", abi(EM_RISCV, 64, 5)),
];

/// Installs the files, and returns the entry for /etc/ld.so.preload.
pub fn install(library: &[u8], tool: &[u8]) -> Result<String> {
    let top = Path::new(INSTALLATION);
    public_directory(top).with_context(|| format!("cannot create {INSTALLATION}"))?;
    custody::expect_safe(top).context("every program would load what is put there")?;
    ensure!(
        custody::is_public(top),
        "not every user can reach {INSTALLATION}; open its directories"
    );

    // An earlier copy may be in use by every program, so the new one is tried somewhere else.
    let trial = tempfile::tempdir_in(top)?;
    for (name, contents, mode) in [(FILE_NAME, library, 0o644), (TOOL_NAME, tool, 0o755)] {
        shelf::provide(&trial.path().join(name), contents, mode)?;
    }
    let (new_library, new_tool) = (trial.path().join(FILE_NAME), trial.path().join(TOOL_NAME));
    expect_loaded(&new_library, &new_tool)?;
    // An image may lack what the tool needs. Static programs' calls then fail with a message.
    let has_tool = start(&new_tool, "".as_ref(), false).is_some_and(|it| it.status.success());
    if has_tool {
        fs::rename(&new_tool, top.join(TOOL_NAME))?;
    }
    fs::rename(new_library, top.join(FILE_NAME))?;

    for (directory, abi) in DIRECTORIES.into_iter().chain([("lib", abi_of_lib())]) {
        furnish(&top.join(directory), abi)?;
    }
    fs::File::open(top)?.sync_all()?;
    let entry = format!("{INSTALLATION}/$LIB/{FILE_NAME}");
    expect_loaded(entry.as_ref(), &top.join(TOOL_NAME)).map(|()| entry)
}

pub fn remove() -> Result<()> {
    let top = Path::new(INSTALLATION);
    super::remove_tree(top)?;
    // It stays if `make install` has put the library there.
    let _ = top.parent().map(fs::remove_dir);
    Ok(())
}

/// Creates it and those above it so that every user can read them, whatever the umask.
pub fn public_directory(path: &Path) -> std::io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), public_directory)?;
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

fn furnish(directory: &Path, abi: Abi) -> Result<()> {
    public_directory(directory)?;
    if (abi.machine, abi.is_64_bit) != (NATIVE.machine, true) {
        return Ok(shelf::provide(&directory.join(FILE_NAME), &stub::library(abi), 0o644)?);
    }
    for name in [FILE_NAME, TOOL_NAME] {
        if directory.join(name).symlink_metadata().is_err() {
            symlink(Path::new(INSTALLATION).join(name), directory.join(name))?;
        }
    }
    Ok(())
}

/// Where the 64-bit libraries are in `lib64`, as on Fedora, `lib` is for the 32-bit ones.
fn abi_of_lib() -> Abi {
    let [wide, plain] = ["/usr/lib64/libc.so.6", "/usr/lib/libc.so.6"].map(fs::canonicalize);
    if wide.is_ok() && wide.ok() != plain.ok() { SIBLING } else { NATIVE }
}

/// Fails unless one of this root's programs loads the library, and runs with it as it does without.
fn expect_loaded(library: &Path, tool: &Path) -> Result<()> {
    for program in ["/bin/true".as_ref(), "/usr/bin/true".as_ref(), tool] {
        // Only glibc's loader lists libraries when it is asked in this way.
        let listing =
            |preload| start(program, preload, true).map(|it| it.stdout).unwrap_or_default();
        let lists = |preload, name| String::from_utf8_lossy(&listing(preload)).contains(name);
        if !lists("".as_ref(), "libc.so.6") {
            continue;
        }
        let [plain, preloaded] = ["".as_ref(), library].map(|it| start(program, it, false));
        let said = preloaded.as_ref().map(|it| String::from_utf8_lossy(&it.stderr).into_owned());
        ensure!(
            plain == preloaded && lists(library, FILE_NAME),
            "{} does not run with the library ({}), so /etc/ld.so.preload was left alone; use a \
             build of sysvshim that suits this C library, such as the archive from `make dist`",
            program.display(),
            said.unwrap_or_default().lines().next().unwrap_or("it was not loaded, or crashed")
        );
        return Ok(());
    }
    bail!(
        "found no program here that uses glibc, whose loader alone reads /etc/ld.so.preload; with \
         musl, set LD_PRELOAD to the library's path instead, as with ENV in a Dockerfile"
    )
}

fn start(program: &Path, preload: &Path, is_listing: bool) -> Option<Output> {
    let mut command = Command::new(program);
    command.arg("--version").env_clear().env("LD_PRELOAD", preload).env("SYSVSHIM_TICKET", "");
    command.envs(is_listing.then_some(("LD_TRACE_LOADED_OBJECTS", "1")));
    command.stdin(Stdio::piped()).output().ok()
}
