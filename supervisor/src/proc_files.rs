//! Standing in for `/proc/sysvipc` and for the System V settings in `/proc/sys/kernel`.
//!
//! The kernel opens the file first, which changes nothing, and its descriptor is then replaced. So
//! the tracer never walks a path of the program's, which could block, and links cannot mislead it.

use std::fs;
use std::os::unix::ffi::OsStringExt;

use libc::{AT_FDCWD, O_ACCMODE, O_APPEND, O_CLOEXEC, O_CREAT, O_DIRECTORY, O_EXCL, O_RDONLY};
use nix::Result;
use nix::errno::Errno;
use rustix::fs::{OFlags, PROC_SUPER_MAGIC};
use sysvshim_core::proc::{Listing, Setting};

use crate::attachments::Client;
use crate::call::Syscall;
use crate::held::{Ending, Held, Known};
use crate::memory::Memory;
use crate::proxy::protocol::{Action, ProcFile, Reply, Request};
use crate::status;

const LONGEST_PATH: usize = libc::PATH_MAX as usize;
/// The shim itself reads the kernel's limits with these flags, and has to get the kernel's.
const KERNELS_OWN: i32 = libc::O_NOCTTY | libc::O_NOFOLLOW | libc::O_NONBLOCK;

/// A call that may open one of the files.
pub struct Opening {
    directory: i32,
    path: Vec<u8>,
    flags: i32,
}

impl Opening {
    /// A file that is opened for reading is judged by its name. One that is opened for writing may
    /// be one of the host's limits under any name.
    pub fn suspect(known: &Known, memory: &Memory) -> Option<Self> {
        let [first, second, third, ..] = known.arguments;
        let (directory, path, flags) = match known.syscall {
            Syscall::Open => (AT_FDCWD, first, second as i32),
            Syscall::Creat => (AT_FDCWD, first, O_CREAT | libc::O_WRONLY),
            Syscall::Openat => (first as i32, second, third as i32),
            Syscall::Openat2 => {
                (first as i32, second, memory.read_words(third, 1, 8).pop()? as i32)
            }
            _ => return None,
        };
        let has = |all| flags & all == all;
        if has(O_DIRECTORY) || has(OFlags::PATH.bits() as i32) || has(O_CREAT | O_EXCL) {
            return None;
        }
        let opening = Self { directory, path: memory.read_string(path, LONGEST_PATH)?, flags };
        let is_written = flags & O_ACCMODE != O_RDONLY;
        (is_written || (opening.has_our_name() && !has(KERNELS_OWN))).then_some(opening)
    }

    /// Whether the kernel's result calls for a closer look. That look needs no help from the thread.
    pub fn may_be_ours(&self, memory: &Memory, result: Result<u64>) -> bool {
        match result {
            Ok(descriptor) => link(memory, &format!("fd/{descriptor}"))
                .map_or(self.has_our_name(), |path| recognise(&path).is_some()),
            // The kernel lacks the file, or does not let this user write it.
            Err(Errno::ENOENT | Errno::EACCES | Errno::EPERM | Errno::EROFS) => self.has_our_name(),
            Err(_) => false,
        }
    }

    /// Replaces the kernel's result, if the file is one that the namespace stands in for.
    pub async fn finish(
        &self,
        held: &mut Held<'_>,
        client: Client<'_>,
        result: Result<u64>,
    ) -> Result<Ending> {
        let file = self.identify(held, result).await?.filter(|file| {
            let (ProcFile::Listing(name) | ProcFile::Setting(name)) = file;
            client.process.serves(name)
        });
        let Some(file) = file else { return Ok(result.map(u64::cast_signed).into()) };
        if let Ok(descriptor) = result {
            held.close(descriptor).await?;
        }
        let proxy = match client.process.borrow_proxy() {
            Ok(proxy) => proxy,
            Err(errno) => return Ok(Err(errno).into()),
        };
        let request = |action| Request { identity: client.identity.clone(), action };
        let ending = match proxy.ask(&request(Action::Open(file, self.flags))).await? {
            Reply::Contents(contents) => self.open_copy(held, contents).await?,
            Reply::Draft(path) => {
                let ending = self.open_draft(held, &path).await?;
                proxy.ask(&request(Action::CloseDraft)).await?;
                ending
            }
            reply => reply.into(),
        };
        client.process.give_back(proxy, held);
        Ok(ending)
    }

    fn has_our_name(&self) -> bool {
        let name = self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        Setting::named(name).is_some() || is_listing(name)
    }

    async fn identify(&self, held: &mut Held<'_>, result: Result<u64>) -> Result<Option<ProcFile>> {
        if let Ok(descriptor) = result {
            let name = format!("fd/{descriptor}");
            // Where the kernel's file is mounted elsewhere, it may be told from a namesake.
            let system = status::inspect(held.tracee.id(), &name, |it| Ok(rustix::fs::statfs(it)?));
            if let Some(path) = any_link(held, &name).await? {
                let is_proc = system.is_ok_and(|it| it.f_type == PROC_SUPER_MAGIC);
                return Ok(recognise(&path).filter(|_| is_proc || path.starts_with(b"/proc/")));
            }
        }
        let base = match self.directory {
            _ if self.path.starts_with(b"/") => None,
            AT_FDCWD => any_link(held, "cwd").await?,
            directory => any_link(held, &format!("fd/{directory}")).await?,
        };
        let path = normalise(&[&base.unwrap_or_default()[..], b"/", &self.path].concat());
        Ok(recognise(&path).filter(|_| path.starts_with(b"/proc/")))
    }

    /// Gives the thread a sealed file in memory, which works in any root directory.
    async fn open_copy(&self, held: &mut Held<'_>, contents: Vec<u8>) -> Result<Ending> {
        let on_exec = if self.flags & O_CLOEXEC == 0 { 0 } else { libc::MFD_CLOEXEC };
        let arguments = |name| [name, (libc::MFD_ALLOW_SEALING | on_exec).into()];
        let mut name = *b"sysvshim\0";
        let file = match held.inject_with(Syscall::MemfdCreate, &mut name, arguments).await? {
            Ok(file) => file,
            Err(errno) => return Ok(Err(errno).into()),
        };
        let length = contents.len() as u64;
        if held.write(file, contents).await? != Ok(length) {
            held.close(file).await?;
            return Ok(Err(Errno::ENOMEM).into());
        }
        let seals = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK;
        let _ =
            held.inject(Syscall::Fcntl, &[file, libc::F_ADD_SEALS as u64, seals as u64]).await?;
        let _ = held.inject(Syscall::Lseek, &[file]).await?;
        Ok(Ending::Result(file as i64))
    }

    /// The next call of any process applies what has been appended to a draft. Its writers keep it
    /// locked, so that calls stop looking once they have all closed it.
    async fn open_draft(&self, held: &mut Held<'_>, path: &[u8]) -> Result<Ending> {
        let file = held.open(path, self.flags & (O_ACCMODE | O_CLOEXEC) | O_APPEND).await?;
        if let Ok(file) = file {
            let _ = held.inject(Syscall::Flock, &[file, libc::LOCK_SH as u64]).await?;
        }
        Ok(file.map(u64::cast_signed).into())
    }
}

fn is_listing(name: &[u8]) -> bool {
    Listing::ALL.iter().any(|listing| listing.name().as_bytes() == name)
}

/// The file that a path without links names, if `/proc` is mounted where it suggests.
fn recognise(path: &[u8]) -> Option<ProcFile> {
    let (directory, name) = path.split_at(path.iter().rposition(|&byte| byte == b'/')? + 1);
    let owned = || String::from_utf8_lossy(name).into_owned();
    if directory.ends_with(b"/sysvipc/") {
        is_listing(name).then(|| ProcFile::Listing(owned()))
    } else {
        let is_setting = directory.ends_with(b"/sys/kernel/") && Setting::named(name).is_some();
        is_setting.then(|| ProcFile::Setting(owned()))
    }
}

/// Removes `.`, `..` and doubled slashes from an absolute path.
fn normalise(path: &[u8]) -> Vec<u8> {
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
fn link(memory: &Memory, name: &str) -> Option<Vec<u8>> {
    Some(status::inspect(memory.thread, name, fs::read_link).ok()?.into_os_string().into_vec())
}

/// The same, but an undumpable thread is made to read the link itself.
async fn any_link(held: &mut Held<'_>, name: &str) -> Result<Option<Vec<u8>>> {
    if let Some(target) = link(&held.tracee.memory(), name) {
        return Ok(Some(target));
    }
    let mut buffer = format!("/proc/thread-self/{name}").into_bytes();
    buffer.resize(LONGEST_PATH, 0);
    let arguments = |buffer| [AT_FDCWD as u64, buffer, buffer, LONGEST_PATH as u64];
    let length = held.inject_with(Syscall::Readlinkat, &mut buffer, arguments).await?;
    Ok(length.ok().map(|length| buffer[..length as usize].to_vec()))
}
