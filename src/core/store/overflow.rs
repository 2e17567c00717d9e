//! Room on another file system, for what does not fit beside the state file.
//!
//! ```text
//! TICKET/overflow.N -> /var/tmp/sysvshim-overflow-RANDOM/     0711
//!                        SECRET/                              0711, known only from the link
//!                          owner                              which link this belongs to
//!                          HALF/                              0777, named by half the ticket
//! ```
//!
//! Format 2 made no `SECRET` and no `owner`, and its links lead to the outer directory.
//!
//! The link is made first, so that removing the namespace finds whatever a killed creator left.
//! A link that leads nowhere is never repaired: it may still work in another container, or a
//! stranger may have taken the name. Whoever needs room makes the next one instead.
//!
//! `cp -a` copies links, and any member can change one. So a link only says where to look, and what
//! it leads to is used or deleted only if `owner` names that very link.

use super::cautious::is_surely_unmounted;
use super::files::name;
use super::{Cause, Files, Result, Ticket};
use crate::Errno;
use crate::sys::file::{self, File, Space};
use crate::sys::process::boot;
use crate::sys::text::{Text, with_path};
use core::ffi::CStr;
use rustix::fd::AsFd;
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, Stat};

const LINK: &str = "overflow";
const PREFIX: &[u8] = b"sysvshim-overflow-";
const OWNER: &CStr = c"owner";
const UNFINISHED: &CStr = c"new";
const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

/// It has room for `$TMPDIR` and two names.
type Target = Text<352>;

/// One of a namespace's directories. The number means the same to every member, and may be stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Area(pub u32);

impl Area {
    /// The one that holds the state file.
    pub const MAIN: Self = Self(0);

    /// The way to it from the ticket's directory.
    pub(super) fn path(self, ticket: Ticket) -> Text<80> {
        let mut path = Text::of(&self.link());
        path.push(b"/").push(&ticket[..16]);
        path
    }

    fn link(self) -> Text<48> {
        name(LINK, self.0.into())
    }
}

/// What a segment needs of a file system.
#[derive(Clone, Copy)]
pub struct Demand {
    pub bytes: u64,
    pub is_executable: bool,
}

impl Demand {
    fn is_met_by(self, space: Space) -> bool {
        space.is_writable
            && space.free >= self.bytes
            && (space.is_executable || !self.is_executable)
    }
}

/// The contents of the file `owner`. They identify a link, and the file system that it is on.
#[derive(Clone, Copy)]
struct Owner {
    inode: u64,
    changed: u64,
    device: u64,
    /// The file system's `f_fsid`, which is zero for a tmpfs before Linux 5.13.
    file_system: u64,
    /// The boot, if the file system is in memory and so ends with it. Otherwise it is zero.
    boot: u64,
}

impl Owner {
    fn of(link: &Stat, directory: &CStr) -> crate::Result<Self> {
        // A tmpfs without limits could not be told from the kernel's own file systems.
        let facts = fs::statfs(directory)?;
        let is_memory = Space::from(facts).is_memory && facts.f_files != 0;
        Ok(Self {
            inode: link.st_ino,
            changed: nanoseconds(link.st_ctime, link.st_ctime_nsec),
            device: link.st_dev,
            file_system: fs::statvfs(directory)?.f_fsid,
            boot: if is_memory { boot() } else { 0 },
        })
    }

    fn read(directory: impl AsFd) -> crate::Result<Self> {
        let mut words = [[0; 8]; 5];
        let file = file::open_at(directory, OWNER, OFlags::RDONLY)?;
        // Its writer may have been killed.
        if rustix::io::read(file, words.as_flattened_mut())? < size_of_val(&words) {
            return Err(Errno::NOENT);
        }
        let [inode, changed, device, file_system, boot] = words.map(u64::from_le_bytes);
        Ok(Self { inode, changed, device, file_system, boot })
    }

    fn write(self, directory: impl AsFd) -> crate::Result<()> {
        let Self { inode, changed, device, file_system, boot } = self;
        let file = file::open_at(directory, OWNER, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        file::write_all(
            &file,
            [inode, changed, device, file_system, boot].map(u64::to_le_bytes).as_flattened(),
        )?;
        fs::fchmod(&file, Mode::from_raw_mode(0o1444))
    }

    /// A remount can change the device, and `chown -R` the time. A copy changes both, or the inode.
    fn is(self, other: Self) -> bool {
        let place = |it: Self| if it.file_system == 0 { it.device } else { it.file_system };
        self.inode == other.inode && (place(self) == place(other) || self.changed == other.changed)
    }

    /// Whether its file system has surely ended, given one that exists. Not seeing a namespace would
    /// prove nothing in a sandbox. But no two file systems have the same device at once.
    fn is_outlived_by(self, present: Self) -> bool {
        let is_replaced = || match self.device == present.device {
            true => self.file_system != present.file_system,
            false => is_surely_unmounted(self.device),
        };
        match (self.boot, boot()) {
            (0, _) | (_, 0) => false,
            (then, now) => then != now || is_replaced(),
        }
    }
}

fn nanoseconds(seconds: i64, rest: u64) -> u64 {
    (seconds as u64).wrapping_mul(1_000_000_000).wrapping_add(rest)
}

fn places(temporary: &[u8]) -> impl Iterator<Item = &[u8]> {
    [b"/var/tmp", &b"/tmp"[..], temporary].into_iter().filter(|it| it.starts_with(b"/"))
}

impl Files {
    /// An area on another file system that meets the demand. If this process can reach none, it
    /// makes one in the first place that will do. `None` means that there is no such place.
    pub fn overflow(&self, demand: Demand) -> Result<Option<Area>> {
        let mut next = Area(1);
        for area in self.overflow_areas() {
            match self.within(area).space() {
                Ok(space) if demand.is_met_by(space) => return Ok(Some(area)),
                Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => {
                    return Err(Cause::System("open its overflow directory", errno));
                }
                _ => next = Area(area.0 + 1),
            }
        }
        let own = self.in_main(b".", |path| fs::stat(path)).or(Err(Cause::Deleted))?.st_dev;
        let temporary = self.temporary.as_ref().map_or(&b""[..], |it| it);
        sweep_overflow(self.directory(), temporary);
        let suits = |place: &CStr| {
            fs::stat(place).is_ok_and(|it| it.st_dev != own || demand.is_executable)
                && fs::statfs(place).is_ok_and(|it| demand.is_met_by(it.into()))
                && fs::access(place, fs::Access::WRITE_OK).is_ok()
        };
        for place in places(temporary).filter(|place| with_path(&[place], suits)) {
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

    /// It fails with `EXDEV` if the area is not this namespace's.
    pub(super) fn open_overflow(&self) -> crate::Result<File> {
        file::open_at(self.follow_link()?, Text::<17>::of(&self.ticket[..16]).as_c_str(), DIRECTORY)
    }

    /// Opens the directory that the area's link leads to, if that belongs to this link.
    fn follow_link(&self) -> crate::Result<File> {
        let link = match self.in_main(&self.area.link(), |it| fs::lstat(it)) {
            Err(Errno::NOENT) if self.in_main(b".", |it| fs::stat(it)).is_ok() => Err(Errno::XDEV),
            status => status,
        }?;
        let through_link = |path: &CStr| file::open(path, OFlags::PATH | OFlags::DIRECTORY);
        let target = self.in_main(self.area.link().push(b"/."), through_link)?;
        let is_ours = match Owner::read(&target) {
            Ok(owner) => owner.is(self.in_main(b".", |main| Owner::of(&link, main))?),
            // Then only age tells. The original link is older than its directory, and a copy is not.
            Err(Errno::NOENT) => {
                let directory = fs::fstat(&target)?;
                (link.st_ctime, link.st_ctime_nsec) <= (directory.st_mtime, directory.st_mtime_nsec)
            }
            Err(errno) => return Err(errno),
        };
        if is_ours { Ok(target) } else { Err(Errno::XDEV) }
    }

    /// Deletes what this process can reach of the overflow areas.
    pub(super) fn remove_overflow(&self) {
        for area in self.overflow_areas() {
            let mut target = [0; size_of::<Target>()];
            let read = |link: &CStr| fs::readlinkat_raw(CWD, link, &mut target[..]);
            let Ok(length) = self.in_main(&area.link(), read) else { continue };
            let target = &target[..length];
            let outer = if is_outer(target) { target } else { parent(target) };
            if !is_outer(outer) {
                continue;
            }
            if let Ok(directory) = self.within(area).follow_link() {
                empty(&directory, Text::<17>::of(&self.ticket[..16]).as_c_str());
            } else if with_path(&[target], |it| fs::lstat(it)).is_ok() {
                continue;
            }
            for emptied in [target, outer] {
                let _ = with_path(&[emptied], |it| fs::rmdir(it));
            }
        }
    }

    /// Takes the first free number from `area` on, and commits by renaming `HALF` into place.
    #[inline(never)]
    fn create_overflow(&self, area: &mut Area, place: &[u8]) -> crate::Result<()> {
        let (secret, mut target) = (Text::<33>::of(&Ticket::random()?), Target::of(place));
        target.push(b"/").push(PREFIX).push(&Ticket::random()?).push(b"/").push(&secret);
        while let Err(errno) = self.in_main(&area.link(), |it| fs::symlink(target.as_c_str(), it)) {
            if errno != Errno::EXIST {
                return Err(errno);
            }
            area.0 += 1;
        }
        let (passable, open) = (Mode::from_raw_mode(0o711), Mode::from_raw_mode(0o777));
        let outer = with_path(&[parent(&target)], |it| file::create_directory(CWD, it, passable))?;
        // A Kubernetes emptyDir has no sticky bit, so another user could have replaced it.
        if fs::fstat(&outer)?.st_uid != rustix::process::geteuid().as_raw() {
            return Err(Errno::PERM);
        }
        let fill = || {
            let inner = file::create_directory(&outer, secret.as_c_str(), passable)?;
            let link = self.in_main(&area.link(), |it| fs::lstat(it))?;
            self.in_main(b".", |main| Owner::of(&link, main))?.write(&inner)?;
            file::create_directory(&inner, UNFINISHED, open)?;
            fs::renameat(
                &inner,
                UNFINISHED,
                &inner,
                Text::<17>::of(&self.ticket[..16]).as_c_str(),
            )?;
            // The namespace may have been removed meanwhile.
            self.within(*area).open_overflow().map(drop)
        };
        fill().inspect_err(|_| {
            remove_inner(&outer, secret.as_c_str());
            let _ = with_path(&[parent(&target)], |it| fs::rmdir(it));
        })
    }
}

fn parent(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)]
}

fn is_outer(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name.strip_prefix(PREFIX).and_then(Ticket::parse).is_some()
}

/// Deletes what a link's directory holds. `owner` goes last, so that a kill strands nothing.
fn empty(directory: &File, half: &CStr) {
    let _ = file::remove_directory(directory, half);
    let _ = fs::unlinkat(directory, UNFINISHED, AtFlags::REMOVEDIR);
    let _ = fs::unlinkat(directory, OWNER, AtFlags::empty());
}

fn remove_inner(outer: &File, secret: &CStr) {
    if let Ok(inner) = file::open_at(outer, secret, DIRECTORY) {
        let half =
            file::find_name(&inner, |it| (it != OWNER).then(|| Text::<17>::of(it.to_bytes())));
        empty(&inner, half.ok().flatten().unwrap_or_default().as_c_str());
    }
    let _ = fs::unlinkat(outer, secret, AtFlags::REMOVEDIR);
}

/// Deletes this user's overflow directories whose namespaces have provably ended. A restarted
/// container leaves those. `store` is a path on the file system that may have replaced theirs.
#[inline(never)]
pub fn sweep_overflow(store: &[u8], temporary: &[u8]) {
    let sweep_one = |place: &File, name: &CStr| {
        let outer = file::open_at(place, name, DIRECTORY).ok()?;
        fs::fstat(&outer).ok().filter(|it| it.st_uid == rustix::process::geteuid().as_raw())?;
        let secret =
            Text::<33>::of(&file::find_name(&outer, |it| Ticket::parse(it.to_bytes())).ok()??);
        let owner = Owner::read(file::open_at(&outer, secret.as_c_str(), DIRECTORY).ok()?).ok()?;
        let present = with_path(&[store], |it| Owner::of(&fs::stat(it)?, it)).ok()?;
        owner.is_outlived_by(present).then(|| remove_inner(&outer, secret.as_c_str()))?;
        fs::unlinkat(place, name, AtFlags::REMOVEDIR).ok()
    };
    for place in places(temporary) {
        let Ok(place) = with_path(&[place, b"/."], |it| file::open(it, DIRECTORY)) else {
            continue;
        };
        let _ = file::each_name(&place, |name| {
            is_outer(name.to_bytes()).then(|| sweep_one(&place, name));
            Ok(())
        });
    }
}
