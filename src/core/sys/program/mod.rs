//! Looking at a program before it starts, to tell whether the preload will reach it, and if not,
//! whether that matters. `sysvshim run` and the library's exec hooks share this.
//!
//! It may run in a vfork child on a small stack, so it uses no heap and takes no lock.

mod elf;
pub mod fence;
mod instructions;
mod libraries;
mod scan;

use super::file::File;
use super::text::Text;
use core::ffi::CStr;
use elf::Elf;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd};
use rustix::fs::{self, FileType, Mode, OFlags, StatVfsMountFlags};
use rustix::io::{fcntl_dupfd_cloexec, pread};
use rustix::process::{getegid, geteuid, getgid, getuid};

/// Linux reads this much of a script, and follows this many `#!` lines in a row.
const START: usize = 256;
const MOST_SCRIPTS: usize = 5;

/// Opens what may not be a regular file, without waiting and without taking a terminal.
pub const CAUTIOUSLY: OFlags =
    OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// The variable that tells the exec hooks to leave programs that the preload cannot reach alone. It
/// is `on` where they are supervised or fenced already, and `off` after `--no-supervise`.
pub const SUPERVISION: &str = "SYSVSHIM_SUPERVISION";

/// What loads a program's libraries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loader {
    /// The program is static, and passes `LD_PRELOAD` on to its children unread.
    None,
    Glibc,
    /// It reads `LD_PRELOAD`, but not /etc/ld.so.preload.
    Musl,
    /// It needs the library that is built for bionic, and ends a program that is given the other.
    Android,
    /// It is for another word size or processor, and would complain of the library at length.
    Foreign,
}

/// The file names of the library for glibc and musl, and of the one for bionic. They lie side by side.
pub const LIBRARY: &str = "libsysvshim.so";
pub const ANDROID_LIBRARY: &str = "libsysvshim-android.so";

impl Loader {
    /// The loader that most of this machine's programs have.
    pub fn usual() -> Self {
        if fs::stat(c"/system/bin/linker64").is_ok() { Self::Android } else { Self::Glibc }
    }
}

/// Why a preload does not reach all of a program's calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    Static,
    /// Go makes its system calls itself, even where it is linked with libc.
    Go,
    Foreign,
    /// The loader ignores `LD_PRELOAD` when exec raises privilege. The text says how it does.
    Privileged(&'static str),
    /// The library is not at its path, as in another root directory.
    NoLibrary,
}

impl Obstacle {
    /// What follows the name and the fact of a privileged program that is refused.
    pub const PRIVILEGED_CALLS: &str = " and makes System V calls, which would reach other objects \
        than this namespace's, so it is not started; run it as its owner, as with `sudo sysvshim \
        run`, or have root run `sysvshim enable` and use the default namespace";

    /// What is said of the program, after its name.
    pub fn fact(self) -> &'static str {
        match self {
            Self::Static => "is statically linked",
            Self::Go => "is a Go program",
            Self::Foreign => "is for another architecture",
            Self::Privileged(how) => how,
            Self::NoLibrary => "cannot load the library from here",
        }
    }
}

/// The ELF file that an exec ends in, after any `#!` lines.
pub struct Program {
    elf: Elf,
    pub loader: Loader,
    /// Whether a script led to it.
    is_interpreter: bool,
}

impl Program {
    /// Returns `None` for what cannot be read, or is neither a script nor an ELF file.
    #[inline(never)]
    pub fn inspect(mut file: File) -> Option<Self> {
        for scripts in 0..=MOST_SCRIPTS {
            // The last byte stays zero, to end an interpreter's name.
            let mut start = [0; START + 1];
            pread(&file, &mut start[..START], 0).ok()?;
            let Some(name) = interpreter_in(&mut start) else {
                let elf = Elf::new(file, &start)?;
                return Some(Self { loader: loader_of(&elf), is_interpreter: scripts > 0, elf });
            };
            file = fs::open(name, CAUTIOUSLY, Mode::empty()).ok()?.into();
        }
        None
    }

    /// The same for a descriptor that is somebody else's, and may be for a path only.
    pub fn inspect_borrowed(file: BorrowedFd) -> Option<Self> {
        let link = Text::<32>::format(format_args!("/proc/self/fd/{}", file.as_raw_fd()));
        let reopened = fs::open(link.as_c_str(), CAUTIOUSLY, Mode::empty());
        Self::inspect(reopened.or_else(|_| fcntl_dupfd_cloexec(file, 0)).ok()?.into())
    }

    /// The words that come before the name that it was started by, in a message.
    pub fn introduction(&self) -> &'static str {
        if self.is_interpreter { "the interpreter of " } else { "" }
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.elf.file.as_fd()
    }

    /// What keeps the library from serving the program even once it is loaded, or is offered.
    #[inline(never)]
    pub fn linkage(&self) -> Option<Obstacle> {
        match self.loader {
            _ if !self.elf.is_native() => Some(Obstacle::Foreign),
            _ if self.elf.is_go() => Some(Obstacle::Go),
            // A loader names no loader, yet preloads into the program that it is given.
            Loader::None if !self.elf.is_library() => Some(Obstacle::Static),
            _ => None,
        }
    }

    /// Whether the program would start with rights that its real user lacks.
    #[inline(never)]
    pub fn privilege(&self) -> Option<Obstacle> {
        let (file, real) = (self.file(), (getuid().as_raw(), getgid().as_raw()));
        let status = fs::fstat(file).ok()?;
        let has = |bits| Mode::from_raw_mode(status.st_mode).contains(bits);
        let is_honoured =
            || fs::fstatvfs(file).is_ok_and(|it| !it.f_flag.contains(StatVfsMountFlags::NOSUID));
        let changes =
            |bits| has(bits) && is_honoured() && rustix::thread::no_new_privs() != Ok(true);
        let has_capabilities = || fs::fgetxattr(file, c"security.capability", &mut [0; 32]).is_ok();
        let uid = if changes(Mode::SUID) { status.st_uid } else { geteuid().as_raw() };
        let gid = if changes(Mode::SGID | Mode::XGRP) { status.st_gid } else { getegid().as_raw() };
        let how = match () {
            () if uid != real.0 && has(Mode::SUID) => "is setuid",
            () if gid != real.1 && has(Mode::SGID) => "is setgid",
            () if (uid, gid) != real => "would start with differing real and effective IDs",
            () if uid != 0 && has_capabilities() && is_honoured() => "has file capabilities",
            () => return None,
        };
        let is_file = FileType::from_raw_mode(status.st_mode) == FileType::RegularFile;
        is_file.then_some(Obstacle::Privileged(how))
    }

    /// Whether it makes a System V call that `obstacle` would let through to the kernel. A static
    /// program for a processor whose code we cannot read is taken to make one. `search_path` is the
    /// program's `LD_LIBRARY_PATH`.
    pub fn makes_calls(&self, obstacle: Obstacle, search_path: &[u8]) -> bool {
        let Some(image) = self.elf.map() else { return true };
        let calls_libc = match obstacle {
            // The preload serves what goes through libc.
            Obstacle::Go => false,
            // Only its own code counts, since it is refused for this. OpenSSL names `shmget`.
            Obstacle::Privileged(_) => self.elf.imports_system_v(&image),
            _ => {
                self.elf.imports_system_v(&image)
                    || (self.loader != Loader::None
                        && libraries::import_system_v(&self.elf, &image, search_path))
            }
        };
        calls_libc || scan::finds_call(&self.elf, &image)
    }
}

fn loader_of(elf: &Elf) -> Loader {
    let mut buffer = [0; 128];
    let Some(path) = elf.interpreter(&mut buffer) else { return Loader::None };
    match path.rsplit(|&byte| byte == b'/').next().unwrap_or_default() {
        _ if !elf.is_native() => Loader::Foreign,
        name if name.starts_with(b"ld-musl") => Loader::Musl,
        name if name.starts_with(b"linker") && name.ends_with(b"64") => Loader::Android,
        _ => Loader::Glibc,
    }
}

fn interpreter_in(start: &mut [u8]) -> Option<&CStr> {
    let line = start.strip_prefix(b"#!")?;
    let from = 2 + line.iter().position(|byte| !b" \t".contains(byte))?;
    *start[from..].iter_mut().find(|byte| b" \t\n\0".contains(byte))? = 0;
    CStr::from_bytes_until_nul(&start[from..]).ok()
}
