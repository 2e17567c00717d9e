//! Room on another file system, for what does not fit beside the state file.
//!
//! ```text
//! TICKET/overflow.N -> /var/tmp/sysvshim-overflow-RANDOM/     0711
//!                        HALF/                                0777, named by half the ticket
//! ```
//!
//! The link is made first, so that removing the namespace finds whatever a killed creator left.
//! A link that leads nowhere is never repaired: it may still work in another container, or a
//! stranger may have taken the name. Whoever needs room makes the next one instead.
//!
//! Any member can change a link, also one that has dropped its uid. So a link only says where to
//! look for `HALF`, which must be a real directory, and nothing outside that is touched.

use super::files::name;
use super::{Cause, Files, Result, Ticket};
use crate::Errno;
use crate::sys::file::{self, File};
use crate::sys::text::Text;
use core::ffi::CStr;
use rustix::fs::{self, CWD, Mode, OFlags};

/// Not `$TMPDIR`, which differs between members and is often deleted when a job ends.
pub const OVERFLOW_PLACES: [&CStr; 2] = [c"/var/tmp", c"/tmp"];

const LINK: &str = "overflow";
const PREFIX: &[u8] = b"/sysvshim-overflow-";
const UNFINISHED: &CStr = c"new";

type Short = Text<80>;

/// One of a namespace's directories. The number means the same to every member, and may be stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Area(pub u32);

impl Area {
    /// The one that holds the state file.
    pub const MAIN: Self = Self(0);

    /// The way to it from the ticket's directory.
    pub(super) fn path(self, ticket: Ticket) -> Short {
        let mut path = Short::new();
        if self != Self::MAIN {
            path.push(&self.link()).push(b"/").push(&half(ticket));
        }
        path
    }

    fn link(self) -> Text<48> {
        name(LINK, self.0.into())
    }
}

/// The creator's uid can list this name, and must not learn the whole ticket by that.
fn half(ticket: Ticket) -> Text<17> {
    Text::of(&ticket[..16])
}

impl Files {
    /// An area on another file system. If this process can reach none, it makes one in the first
    /// place that has `bytes` free. `None` means that there is no such place.
    pub fn overflow(&self, bytes: u64) -> Result<Option<Area>> {
        let mut next = Area(1);
        for area in self.overflow_areas() {
            match self.within(area).open_overflow() {
                Ok(_) => return Ok(Some(area)),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => next = Area(area.0 + 1),
                Err(errno) => return Err(Cause::System("open its overflow directory", errno)),
            }
        }
        let own = self.in_main(b".", |path| fs::stat(path)).or(Err(Cause::Deleted))?.st_dev;
        for place in OVERFLOW_PLACES.into_iter().filter(|place| suits(place, own, bytes)) {
            match self.create_overflow(&mut next, place) {
                Ok(()) => return Ok(Some(next)),
                Err(Errno::ACCESS | Errno::PERM | Errno::NOSPC | Errno::DQUOT) => {}
                Err(errno) => return Err(Cause::System("create its overflow directory", errno)),
            }
        }
        Ok(None)
    }

    /// Every area but the main one, whether this process can reach it or not.
    pub fn overflow_areas(&self) -> impl Iterator<Item = Area> {
        (1..).map(Area).take_while(|area| self.in_main(&area.link(), |it| fs::lstat(it).is_ok()))
    }

    pub(super) fn open_overflow(&self) -> crate::Result<File> {
        let open = |path: &CStr| file::open(path, OFlags::RDONLY | OFlags::DIRECTORY);
        self.in_main(&self.area.path(self.ticket), open)
    }

    /// Deletes what this process can reach of the overflow areas.
    pub(super) fn remove_overflow(&self) {
        for area in self.overflow_areas() {
            let mut target = [0; size_of::<Short>()];
            let read = |link: &CStr| fs::readlinkat_raw(CWD, link, &mut target[..]);
            if let Ok(length) = self.in_main(&area.link(), read) {
                self.remove_outer(&Short::of(&target[..length]));
            }
        }
    }

    /// Takes the first free number from `area` on, and commits by renaming `HALF` into place.
    fn create_overflow(&self, area: &mut Area, place: &CStr) -> crate::Result<()> {
        let mut outer = Short::of(place.to_bytes());
        outer.push(PREFIX).push(&Ticket::random()?);
        while let Err(errno) = self.in_main(&area.link(), |it| fs::symlink(outer.as_c_str(), it)) {
            if errno != Errno::EXIST {
                return Err(errno);
            }
            area.0 += 1;
        }
        let create = || {
            file::create_directory(CWD, outer.as_c_str(), Mode::from_raw_mode(0o711))?;
            let outer = file::open(outer.as_c_str(), OFlags::RDONLY | OFlags::DIRECTORY)?;
            file::create_directory(&outer, UNFINISHED, Mode::from_raw_mode(0o777))?;
            fs::renameat(&outer, UNFINISHED, &outer, half(self.ticket).as_c_str())?;
            // The namespace may have been removed meanwhile.
            self.within(*area).open_overflow().map(drop)
        };
        create().inspect_err(|_| self.remove_outer(&outer))
    }

    fn remove_outer(&self, outer: &Short) {
        let is_ours = |place: &CStr| {
            let rest = outer.strip_prefix(place.to_bytes());
            rest.and_then(|rest| rest.strip_prefix(PREFIX)).and_then(Ticket::parse).is_some()
        };
        if OVERFLOW_PLACES.into_iter().any(is_ours)
            && let Ok(directory) = file::open(outer.as_c_str(), OFlags::PATH | OFlags::DIRECTORY)
        {
            let _ = file::remove_directory(&directory, half(self.ticket).as_c_str());
            let _ = fs::unlinkat(&directory, UNFINISHED, fs::AtFlags::REMOVEDIR);
            let _ = fs::rmdir(outer.as_c_str());
        }
    }
}

/// Whether `place` is on another device, has room, and lets no stranger replace what we put there.
fn suits(place: &CStr, own_device: u64, bytes: u64) -> bool {
    let is_safe = |mode| mode & 0o022 == 0 || Mode::from_raw_mode(mode).contains(Mode::SVTX);
    fs::stat(place).is_ok_and(|it| it.st_dev != own_device && is_safe(it.st_mode))
        && fs::statvfs(place).is_ok_and(|it| {
            !it.f_flag.contains(fs::StatVfsMountFlags::RDONLY)
                && it.f_bavail.saturating_mul(it.f_frsize) >= bytes
        })
}
