//! Making a forked process independent of the one that it was forked from.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;

use nix::sys::prctl;
use procfs_core::FromRead;
use procfs_core::process::Stat;

/// Closes all but the standard three and `kept`. Whatever owned them must never use them again.
pub fn close_all_but(kept: &impl AsRawFd) -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    let is_unwanted = |&it: &RawFd| it > libc::STDERR_FILENO && it != kept.as_raw_fd();
    for descriptor in open.into_iter().filter(is_unwanted) {
        // SAFETY: both callers have just started a process that never returns to those owners.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Replaces this process's name and command line. The launcher's would make `pgrep -f` take the
/// tracer and its proxies for the program.
pub fn rename(name: &CStr) -> io::Result<()> {
    prctl::set_name(name)?;
    let status = Stat::from_read(File::open("/proc/self/stat")?).map_err(io::Error::other)?;
    let Some((start, end)) = status.arg_start.zip(status.arg_end) else { return Ok(()) };
    let mut line = name.to_bytes().to_vec();
    line.resize((end - start).saturating_sub(1) as usize, 0);
    File::options().write(true).open("/proc/self/mem")?.write_all_at(&line, start)
}

/// Ends this process without running the exit handlers that it has inherited.
pub fn exit(has_succeeded: bool) -> ! {
    // SAFETY: the call only ends the process.
    unsafe { libc::_exit((!has_succeeded).into()) }
}
