//! A namespace's files. Apart from the state file, each is called `KIND.NUMBER`.

use super::directory::STORE;
use super::location::STATE;
use super::{Area, Cause, Directory, Ticket};
use crate::sys::file::{self, File};
use crate::sys::text::{Escaped, Path, Text, warn, with_path};
use crate::{Errno, Result};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, AtFlags, CWD, OFlags, Stat, StatVfs};

/// The files in one area of a namespace.
#[derive(Clone, Default)]
pub struct Files {
    directory: Directory,
    pub(super) ticket: Ticket,
    pub(super) area: Area,
}

pub(super) fn name(kind: &str, number: u64) -> Text<48> {
    let mut name = Text::of(kind.as_bytes());
    name.push(b".").push(itoa::Buffer::new().format(number).as_bytes());
    name
}

impl Files {
    pub(super) fn new(directory: Directory, ticket: Ticket) -> Self {
        Self { directory, ticket, area: Area::MAIN }
    }

    /// The same namespace's files in another area.
    #[must_use]
    pub fn within(&self, area: Area) -> Self {
        Self { area, ..self.clone() }
    }

    pub fn directory(&self) -> &[u8] {
        &self.directory
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    pub fn open_state(&self) -> Result<File> {
        self.in_main(STATE, |path| file::open(path, OFlags::RDWR))
    }

    /// The ticket's directory.
    pub fn open_main(&self) -> Result<File> {
        self.in_main(b".", |path| file::open(path, OFlags::RDONLY | OFlags::DIRECTORY))
    }

    pub fn open(&self, kind: &str, number: u64, flags: OFlags) -> Result<File> {
        self.at(&name(kind, number), |directory, path| file::open_at(directory, path, flags))
    }

    /// Fails if the file exists.
    pub fn create(&self, kind: &str, number: u64, flags: OFlags) -> Result<File> {
        self.at(&name(kind, number), |directory, path| file::create_at(directory, path, flags))
    }

    pub fn remove(&self, kind: &str, number: u64) -> Result<()> {
        self.at(&name(kind, number), |directory, path| {
            fs::unlinkat(directory, path, AtFlags::empty())
        })
    }

    pub fn status(&self, kind: &str, number: u64) -> Result<Stat> {
        self.at(&name(kind, number), |directory, path| {
            fs::statat(directory, path, AtFlags::SYMLINK_NOFOLLOW)
        })
    }

    pub fn each_name(&self, visit: impl FnMut(&CStr) -> Result<()>) -> Result<()> {
        let open =
            |directory: BorrowedFd, path: &CStr| file::open_at(directory, path, OFlags::RDONLY);
        file::each_name(self.at(b".", open)?, visit)
    }

    /// The size, the free space and the flags of the area's file system.
    pub fn space(&self) -> Result<StatVfs> {
        self.in_main(&self.area.path(self.ticket), |path| fs::statvfs(path))
    }

    /// The path of the area's directory. It takes a kibibyte of stack.
    pub fn path(&self) -> Path {
        let mut path = Path::of(&self.directory);
        path.push(STORE).push(b"/").push(&self.ticket);
        if self.area != Area::MAIN {
            path.push(b"/").push(&self.area.path(self.ticket));
        }
        path
    }

    /// The path of a file, for another process to open.
    pub fn file(&self, kind: &str, number: u64) -> Path {
        let mut path = self.path();
        path.push(b"/").push(&name(kind, number));
        path
    }

    pub fn report(&self, cause: Cause) -> Errno {
        cause.report(self.directory())
    }

    /// Reports a failure to open or create one of the area's files, and returns its errno.
    pub fn report_file(&self, errno: Errno) -> Errno {
        match errno {
            Errno::NOSPC | Errno::DQUOT => Errno::NOSPC,
            Errno::NOENT if self.area == Area::MAIN => self.report(Cause::Deleted),
            Errno::NOENT => self.report(Cause::OverflowOutOfReach),
            _ => self.report(Cause::System("open one of its files", errno)),
        }
    }

    /// Reports that no area has room for a segment of `size` bytes, and returns Linux's errno.
    #[cold]
    #[inline(never)]
    pub fn report_full(&self, size: u64) -> Errno {
        static HAS_SPOKEN: AtomicBool = AtomicBool::new(false);
        if !HAS_SPOKEN.swap(true, Relaxed) {
            warn(format_args!(
                "namespace {}: no room for a segment of {size} bytes on the file system at {}, nor \
                 under /var/tmp or /tmp; enlarge it (Docker has --shm-size), remove segments, or \
                 use `sysvshim run --store` with a larger one",
                Escaped(&self.directory),
                Escaped(self.mount_point()),
            ));
        }
        Errno::NOMEM
    }

    /// The shortest start of the namespace's path from which on it stays on one device.
    fn mount_point(&self) -> &[u8] {
        let device = |path: &[u8]| with_path(&[path], |it| fs::stat(it).map(|it| it.st_dev));
        let (path, own) = (self.directory(), device(self.directory()));
        let slashes = (0..path.len()).rev().filter(|&at| path[at] == b'/');
        let ancestors = slashes.map(|at| &path[..at.max(1)]);
        ancestors.take_while(|it| own.is_ok() && device(it) == own).last().unwrap_or(path)
    }

    /// Calls `f` with the path of `name` in the ticket's directory.
    pub(super) fn in_main<R>(&self, name: &[u8], f: impl FnOnce(&CStr) -> R) -> R {
        with_path(&[&self.directory, STORE, b"/", &self.ticket, b"/", name], f)
    }

    /// Calls `f` with a directory, and the path from there to `name` in this area.
    fn at<R>(&self, name: &[u8], f: impl FnOnce(BorrowedFd, &CStr) -> Result<R>) -> Result<R> {
        if self.area == Area::MAIN {
            self.in_main(name, |path| f(CWD, path))
        } else {
            f(self.open_overflow()?.as_fd(), Text::<48>::of(name).as_c_str())
        }
    }
}
