//! Recognising the /proc files that the namespace stands in for.

use crate::clib::errno;
use core::ffi::CStr;
use libc::{c_char, c_int};
use rustix::fd::BorrowedFd;
use rustix::fs::{self, Mode, OFlags};
use sysvshim_core::proc::{Listing, Setting};
use sysvshim_core::sys::file::File;
use sysvshim_core::sys::text::Text;

/// Ample for the paths that we look for. A longer one is cut short, and so is none of them.
type Path = Text<256>;

#[derive(Clone, Copy, PartialEq)]
pub enum ProcFile {
    Listing(Listing),
    Setting(Setting),
}

impl ProcFile {
    pub fn all() -> impl Iterator<Item = Self> {
        Listing::ALL.map(Self::Listing).into_iter().chain(Setting::ALL.map(Self::Setting))
    }

    /// Its place in [`Self::all`].
    pub fn number(self) -> usize {
        Self::all().position(|file| file == self).unwrap_or(0)
    }

    fn name(self) -> &'static [u8] {
        match self {
            Self::Listing(listing) => listing.name().as_bytes(),
            Self::Setting(setting) => setting.name().as_bytes(),
        }
    }

    pub fn path(self) -> Text<64> {
        let is_listing = matches!(self, Self::Listing(_));
        Text::of(if is_listing { b"/proc/sysvipc" } else { b"/proc/sys/kernel" }).join(self.name())
    }

    /// A file that every kernel has, with the same mode and size.
    pub fn lookalike(self) -> &'static CStr {
        if matches!(self, Self::Listing(_)) {
            c"/proc/self/stat"
        } else {
            c"/proc/self/oom_score_adj"
        }
    }

    /// The file that `path`, relative to the descriptor `directory`, leads to. Any other path is
    /// dismissed by its last component, with no system call.
    #[inline]
    fn at(directory: c_int, path: &CStr) -> Option<Self> {
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next()?;
        let is_candidate = matches!(name, [b'm' | b's', _, b'g' | b'm', ..])
            && Self::all().any(|file| file.name() == name)
            && crate::config::get().serves(name);
        if is_candidate { Self::identify(directory, path, name) } else { None }
    }

    #[cold]
    #[inline(never)]
    fn identify(directory: c_int, path: &CStr, name: &[u8]) -> Option<Self> {
        let mut named = Self::all().filter(|file| file.name() == name);
        let is_absolute = path.to_bytes().starts_with(b"/");
        let directory =
            if is_absolute { libc::AT_FDCWD } else { Some(directory).filter(|&it| it != -1)? };
        // SAFETY: it is only passed to the kernel, which refuses one that is not open.
        let descriptor = unsafe { BorrowedFd::borrow_raw(directory) };
        // Where the kernel has the file, that settles it, whatever links or mounts lead there.
        if let Ok(file) =
            fs::openat(descriptor, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
                .map(File::from)
            && fs::fstatfs(&file).is_ok_and(|system| system.f_type == fs::PROC_SUPER_MAGIC)
        {
            let is_writable = fs::fstat(&file).ok()?.st_mode & 0o200 != 0;
            return if is_writable { named.last() } else { named.next() };
        }
        let base = if is_absolute { Path::new() } else { path_of(directory)? };
        let mut whole = Path::new();
        for component in
            base.split(|&byte| byte == b'/').chain(path.to_bytes().split(|&byte| byte == b'/'))
        {
            match component {
                b"" | b"." => {}
                b".." => whole.truncate(whole.iter().rposition(|&byte| byte == b'/').unwrap_or(0)),
                _ => _ = whole.push(b"/").push(component),
            }
        }
        named.find(|file| file.path()[..] == whole[..])
    }
}

fn path_of(directory: c_int) -> Option<Path> {
    let link = match directory {
        libc::AT_FDCWD => Text::<32>::of(b"/proc/self/cwd"),
        _ => Text::format(format_args!("/proc/self/fd/{directory}")),
    };
    let mut buffer = [0; 256];
    let length = fs::readlinkat_raw(fs::CWD, link.as_c_str(), &mut buffer[..]).ok()?;
    Some(Path::of(&buffer[..length]))
}

/// The file of ours that `path` leads to.
///
/// # Safety
/// `path` must have just been given to a function that set errno unless it `succeeded`.
#[inline]
pub unsafe fn recognise(
    succeeded: bool,
    directory: c_int,
    path: *const c_char,
) -> Option<ProcFile> {
    // SAFETY: the kernel has read the whole string.
    (was_read(succeeded) && !path.is_null())
        .then(|| ProcFile::at(directory, unsafe { CStr::from_ptr(path) }))
        .flatten()
}

/// Whether the kernel got as far as looking for the file, and so has read all the arguments.
#[inline]
pub fn was_read(succeeded: bool) -> bool {
    succeeded || matches!(errno(), libc::ENOENT | libc::EACCES | libc::EPERM | libc::EROFS)
}
