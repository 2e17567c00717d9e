//! A namespace's files. Apart from the state file, each is called `KIND.NUMBER`.

use super::directory::STORE;
use super::location::STATE;
use super::{Area, Cause, Directory, Ticket};
use crate::sys::counted::{Counted, Reserve};
use crate::sys::file::{self, File, Space};
use crate::sys::text::{Escaped, Path, Text, parse, warn, with_path};
use crate::{Errno, Result};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, AtFlags, CWD, OFlags, Stat};

/// The files in one area of a namespace.
#[derive(Clone, Default)]
pub struct Files {
    directory: Directory,
    pub(super) ticket: Ticket,
    pub(super) area: Area,
    /// The process's `$TMPDIR`, where overflow goes as a last resort.
    pub(super) temporary: Option<Counted<Text<256>>>,
}

pub(super) fn name(kind: &str, number: u64) -> Text<48> {
    let mut name = Text::of(kind.as_bytes());
    name.push(b".").push(itoa::Buffer::new().format(number).as_bytes());
    name
}

impl Files {
    pub(super) fn new(directory: Directory, ticket: Ticket) -> Self {
        Self { directory, ticket, area: Area::MAIN, temporary: None }
    }

    pub fn note_temporary(&mut self, path: &[u8]) {
        static FIRST: Reserve<Text<256>> = Reserve::unused();
        if path.starts_with(b"/") {
            self.temporary = FIRST.build(|text| _ = text.push(path)).ok().map(|built| built.0);
        }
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
        self.in_main(STATE, |path| file::open_for_mapping(CWD, path, OFlags::RDWR))
    }

    /// The ticket's directory.
    pub fn open_main(&self) -> Result<File> {
        self.in_main(b".", |path| file::open(path, OFlags::RDONLY | OFlags::DIRECTORY))
    }

    pub fn open(&self, kind: &str, number: u64, flags: OFlags) -> Result<File> {
        self.at(&name(kind, number), |directory, path| {
            file::open_for_mapping(directory, path, flags)
        })
    }

    /// Fails if the file exists.
    pub fn create(&self, kind: &str, number: u64, flags: OFlags) -> Result<File> {
        self.at(&name(kind, number), |directory, path| file::create_at(directory, path, flags))
    }

    /// Creates an empty file, which takes no descriptor. Fails if it exists.
    pub fn mark(&self, kind: &str, number: u64) -> Result<()> {
        let mode = fs::Mode::from_raw_mode(0o1444);
        self.at(&name(kind, number), |directory, path| {
            fs::mknodat(directory, path, fs::FileType::RegularFile, mode, 0)
        })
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

    /// Calls `visit` with the number of each file of this kind.
    pub fn each_number(&self, kind: &str, mut visit: impl FnMut(u64)) -> Result<()> {
        self.each_name(|name| {
            let digits =
                name.to_bytes().strip_prefix(kind.as_bytes()).and_then(|it| it.strip_prefix(b"."));
            digits.and_then(parse).map(&mut visit);
            Ok(())
        })
    }

    /// What the area's file system offers. It fails if this process cannot reach the area.
    pub fn space(&self) -> Result<Space> {
        match self.area {
            Area::MAIN => self.in_main(b".", |path| fs::statfs(path)),
            _ => fs::fstatfs(self.open_overflow()?),
        }
        .map(Space::from)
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

    /// Whether this process may remove the namespace, as only its creator may.
    pub fn may_be_removed(&self) -> bool {
        with_path(&[&self.directory, STORE], |store| fs::access(store, fs::Access::WRITE_OK))
            .is_ok()
    }

    /// Deletes all of the namespace's files. The caller holds the exclusive lock of its state file.
    pub fn remove_namespace(&self) -> super::Result<()> {
        self.directory.lock()?.remove()
    }

    pub fn report(&self, cause: Cause) -> Errno {
        cause.report(self.directory())
    }

    /// Reports that no area has room for a segment of `size` bytes, and returns Linux's errno.
    #[cold]
    #[inline(never)]
    pub fn report_full(&self, size: u64) -> Errno {
        static HAS_SPOKEN: AtomicBool = AtomicBool::new(false);
        if !HAS_SPOKEN.swap(true, Relaxed) {
            warn(format_args!(
                "namespace {}: no room for a segment of {size} bytes on the file system at {}, nor \
                 in the kernel or under /var/tmp, /tmp or $TMPDIR; enlarge it (Docker has --shm-size), remove segments, or \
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
    #[inline(never)]
    pub(super) fn in_main<R>(&self, name: &[u8], f: impl FnOnce(&CStr) -> R) -> R {
        // This is on the way of every `shmat`, so the usual short path is put together in place.
        const SHORT: usize = 192;
        let parts = [&self.directory, STORE, b"/", &self.ticket, b"/", name];
        let length = parts.iter().map(|part| part.len()).sum();
        if length >= SHORT {
            return with_path(&parts, f);
        }
        let (mut path, mut end) = ([0; SHORT], 0);
        for part in parts {
            path[end..end + part.len()].copy_from_slice(part);
            end += part.len();
        }
        f(CStr::from_bytes_with_nul(&path[..=length]).unwrap_or_default())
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
