//! Telling which file a path or a descriptor leads to.

use std::fs;
use std::os::unix::ffi::OsStringExt;

use nix::Result;
use nix::unistd::Pid;
use sysvshim_core::proc::ProcFile;

use crate::call::Syscall;
use crate::held::Held;
use crate::status;

pub const LONGEST: usize = libc::PATH_MAX as usize;

/// The file that a path without links names, wherever `/proc` may be mounted.
pub fn recognise(path: &[u8]) -> Option<ProcFile> {
    ProcFile::all().find(|file| path.ends_with(&file.path()[b"/proc".len()..]))
}

/// Removes `.`, `..` and doubled slashes from an absolute path.
pub fn normalise(path: &[u8]) -> Vec<u8> {
    let mut components = vec![&b""[..]];
    for component in path.split(|&byte| byte == b'/') {
        match component {
            b"" | b"." => {}
            b".." => components.truncate(components.len().max(2) - 1),
            _ => components.push(component),
        }
    }
    components.join(&b'/')
}

/// Where one of the thread's links in `/proc` leads, unless the thread is undumpable.
pub fn link(thread: Pid, name: &str) -> Option<Vec<u8>> {
    Some(status::inspect(thread, name, fs::read_link).ok()?.into_os_string().into_vec())
}

/// The same, but an undumpable thread is made to read the link itself.
pub async fn any_link(held: &mut Held<'_>, name: &str) -> Result<Option<Vec<u8>>> {
    if let Some(target) = link(held.tracee.id(), name) {
        return Ok(Some(target));
    }
    let mut buffer = format!("/proc/thread-self/{name}").into_bytes();
    buffer.resize(LONGEST, 0);
    let arguments = |buffer| [libc::AT_FDCWD as u64, buffer, buffer, LONGEST as u64];
    let length = held.inject_with(Syscall::Readlinkat, &mut buffer, arguments).await?;
    Ok(length.ok().map(|length| buffer[..length as usize].to_vec()))
}
