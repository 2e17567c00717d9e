//! Trying what the kernel offers, in ways that leave nothing behind.
#![allow(unsafe_code)]

use std::{io, mem, thread};

use anyhow::{Context, Result, ensure};
use sysvshim_core::sys::robust::RobustWord;
use sysvshim_core::sys::trap::surviving_traps;

/// Fails unless the kernel has all three mechanisms. Each is asked to look a key up.
pub fn ask_kernel() -> Result<()> {
    const KEY: libc::c_long = 0x7379_7376;
    let calls =
        [("msgget", libc::SYS_msgget), ("semget", libc::SYS_semget), ("shmget", libc::SYS_shmget)];
    for (name, number) in calls {
        // SAFETY: none of them takes a pointer, and without `IPC_CREAT` none changes anything.
        let is_found = unsafe { libc::syscall(number, KEY, 0, 0) } >= 0;
        let error = io::Error::last_os_error();
        ensure!(is_found || error.kind() == io::ErrorKind::NotFound, "{name} fails: {error}");
    }
    Ok(())
}

/// Whether the kernel flags the robust word of a thread that ends.
pub fn is_death_flagged() -> Result<bool> {
    // SAFETY: all zeroes is a word that nobody has armed.
    let word: &RobustWord = Box::leak(Box::new(unsafe { mem::zeroed() }));
    // SAFETY: the word is never freed, and only this thread arms it.
    let arm = || surviving_traps(|| unsafe { word.arm(rustix::thread::gettid().as_raw_pid()) });
    let holder = thread::Builder::new().spawn(arm).context("cannot start a thread")?;
    Ok(holder.join().expect("a panic aborts") && word.is_flagged())
}
