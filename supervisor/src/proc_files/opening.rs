//! Opening one of the files.
//!
//! The kernel opens the file first, which changes nothing, and its descriptor is then replaced. So
//! the tracer never walks a path of the program's, which could block, and links cannot mislead it.

use libc::{AT_FDCWD, O_ACCMODE, O_APPEND, O_CLOEXEC, O_CREAT, O_DIRECTORY, O_EXCL, O_RDONLY};
use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;
use rustix::fs::{OFlags, PROC_SUPER_MAGIC};
use sysvshim_core::proc::ProcFile;

use super::paths::{self, any_link, link, normalise, recognise};
use super::{StandIns, ask};
use crate::attachments::Client;
use crate::call::Syscall;
use crate::held::{Ending, Held, Known};
use crate::memory::Memory;
use crate::proxy::protocol::{Action, Reply};
use crate::status;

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
        let opening = Self { directory, path: memory.read_string(path, paths::LONGEST)?, flags };
        let is_written = flags & O_ACCMODE != O_RDONLY;
        (is_written || (opening.has_our_name() && !has(KERNELS_OWN))).then_some(opening)
    }

    /// Whether the kernel's result calls for a closer look. That look needs no help from the thread.
    pub fn may_be_ours(&self, thread: Pid, result: Result<u64>) -> bool {
        match result {
            Ok(descriptor) => link(thread, &format!("fd/{descriptor}"))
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
        stand_ins: &mut StandIns,
        result: Result<u64>,
    ) -> Result<Ending> {
        let is_served =
            |file: &ProcFile| client.process.serves(&String::from_utf8_lossy(file.name()));
        let Some(file) = self.identify(held, result).await?.filter(is_served) else {
            return Ok(result.map(u64::cast_signed).into());
        };
        if let Ok(descriptor) = result {
            held.close(descriptor).await?;
        }
        let access = self.flags & O_ACCMODE;
        let open_draft = async |held: &mut Held<'_>, path: &[u8]| self.open_draft(held, path).await;
        let opened =
            match ask(held, client, Action::Open(file.number(), access), open_draft).await? {
                Reply::Contents(contents) => self.open_snapshot(held, file, contents).await?,
                Reply::Done(descriptor, _) => Ok(descriptor as u64),
                reply => return Ok(reply.into()),
            };
        if let Ok(descriptor) = opened {
            stand_ins.add(held.tracee.id(), descriptor, file, access);
        }
        Ok(opened.map(u64::cast_signed).into())
    }

    fn has_our_name(&self) -> bool {
        let name = self.path.rsplit(|&byte| byte == b'/').next();
        ProcFile::all().any(|file| Some(file.name()) == name)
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

    /// Gives the thread a file in memory, which works in any root directory.
    async fn open_snapshot(
        &self,
        held: &mut Held<'_>,
        file: ProcFile,
        contents: Vec<u8>,
    ) -> Result<Result<u64>> {
        let on_exec = (self.flags & O_CLOEXEC) as u64;
        let flags = if on_exec == 0 { 0 } else { libc::MFD_CLOEXEC.into() };
        let mut name = [b"sysvshim:", &file.path()[..], b"\0"].concat();
        let snapshot =
            match held.inject_with(Syscall::MemfdCreate, &mut name, |it| [it, flags]).await? {
                Ok(snapshot) => snapshot,
                failure => return Ok(failure),
            };
        let length = contents.len() as u64;
        if held.write(snapshot, contents).await? != Ok(length) {
            return held.close(snapshot).await.map(|()| Err(Errno::ENOMEM));
        }
        let _ = held.inject(Syscall::Lseek, &[snapshot]).await?;
        // Opened anew it is read-only, which makes a write fail with the kernel's errno.
        let path = format!("/proc/thread-self/fd/{snapshot}");
        if let Ok(reader) = held.open(path.as_bytes(), O_RDONLY | O_CLOEXEC).await? {
            let _ = held.inject(Syscall::Dup3, &[reader, snapshot, on_exec]).await?;
            held.close(reader).await?;
        }
        Ok(Ok(snapshot))
    }

    /// The next call of any process applies what has been appended to a draft. Its writers keep it
    /// locked, so that calls stop looking once they have all closed it.
    async fn open_draft(&self, held: &mut Held<'_>, path: &[u8]) -> Result<Reply> {
        Ok(match held.open(path, self.flags & (O_ACCMODE | O_CLOEXEC) | O_APPEND).await? {
            Ok(draft) => {
                let _ = held.inject(Syscall::Flock, &[draft, libc::LOCK_SH as u64]).await?;
                Reply::Done(draft as i64, Vec::new())
            }
            Err(errno) => Reply::Failed(errno as i32),
        })
    }
}
