//! Trying the library before a program depends on it. The loader skips a preload that it cannot
//! load, and the program would then use the kernel.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail, ensure};
use object::read::elf::{ElfFile64, FileHeader};
use object::{Endianness, Object, ObjectSymbol, ReadCache};
use sysvshim_core::sys::arch::ELF_MACHINE;

use super::{IS_PRELOADABLE, unshimmed_self};

pub fn expect_loadable(library: &Path) -> Result<()> {
    if IS_PRELOADABLE { load(library) } else { read(library) }.map_err(|cause| {
        anyhow!(
            "the loader could not load {} ({cause:#}); build or install sysvshim again on this machine",
            library.display()
        )
    })
}

/// Preloads it into a process of our own, which calls [`expect_loaded`].
fn load(library: &Path) -> Result<()> {
    let mut probe = unshimmed_self()?;
    probe.arg("probe").arg(library).env("LD_PRELOAD", library).stdin(Stdio::piped());
    let probe = probe.output().context("cannot start a process to try it")?;
    if probe.status.success() {
        return Ok(());
    }
    match String::from_utf8_lossy(&probe.stderr).lines().next() {
        Some(line) => bail!("{}", line.trim_start_matches("sysvshim: ")),
        None => bail!("{}", probe.status),
    }
}

/// What can be told without a loader.
fn read(library: &Path) -> Result<()> {
    let contents = ReadCache::new(File::open(library)?);
    let elf = ElfFile64::<Endianness, _>::parse(&contents)?;
    ensure!(
        elf.elf_header().e_machine(elf.endian()).0 == ELF_MACHINE,
        "it is for another processor"
    );
    let mut defined = elf.dynamic_symbols().filter(ObjectSymbol::is_definition);
    ensure!(defined.any(|symbol| symbol.name() == Ok("msgget")), "it does not provide msgget");
    Ok(())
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
