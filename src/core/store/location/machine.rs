//! The machine's default namespace, which all users share after `sysvshim enable`.
//!
//! It is `/dev/shm/sysvshim-machine/default`, and whoever calls first after a boot creates it. Its
//! directories are therefore open to all, like /tmp, or to all of one group. They are sticky, and
//! root takes them over at its first call, so that nobody can later turn root's paths elsewhere.

use super::{Absence, HOME_PREFIX, USUAL_STORES};
use crate::Errno;
use crate::store::{Cause, Result, Ticket, failed_to};
use crate::sys::file::{self, File};
use crate::sys::identity::Identity;
use crate::sys::process::Pid;
use crate::sys::text::{parse, with_path};
use core::ffi::CStr;
use rustix::fs::{self, FileType, Gid, Mode, OFlags, Stat, Uid};

/// Holds the copy of the library that /etc/ld.so.preload names.
pub const INSTALLATION: &str = "/usr/local/lib/sysvshim/enabled";
/// Holds the number of the group that shares the namespace. Without it, all users do.
pub const GROUP_FILE: &CStr = c"/etc/sysvshim/group";
/// Holds the limits that new namespaces start with, in files like those of /proc/sys/kernel.
pub const LIMITS_DIRECTORY: &CStr = c"/etc/sysvshim/kernel";

/// What follows the store in the namespace's path.
pub(super) const PLACE: &[u8] = b"/sysvshim-machine/default";

/// Whether `directory` is the machine's default namespace.
pub fn is_at(directory: &[u8]) -> bool {
    directory.strip_suffix(PLACE).is_some_and(|store| USUAL_STORES.contains(&store))
}

/// The first usual store that every user can write, so that all of them choose the same one.
pub fn store() -> &'static [u8] {
    let is_public = |it: Stat| it.st_mode & 0o003 == 0o003;
    let suits = |store: &&[u8]| with_path(&[store], |path| fs::stat(path).is_ok_and(is_public));
    USUAL_STORES.into_iter().find(suits).unwrap_or(USUAL_STORES[0])
}

/// Who shares the namespace: one group, or else everybody.
#[derive(Clone, Copy)]
pub struct Sharers(Option<u32>);

impl Sharers {
    pub fn read() -> Result<Self> {
        const UNREADABLE: Cause = Cause::Refused(
            "/etc/sysvshim/group cannot be read or holds no group's number; run `sysvshim disable` \
             and `sysvshim enable` again",
        );
        match file::read(GROUP_FILE, &mut [0; 32]) {
            Ok(text) => parse(text.trim_ascii()).map(|gid| Self(Some(gid))).ok_or(UNREADABLE),
            Err(Errno::NOENT) => Ok(Self(None)),
            Err(errno @ (Errno::MFILE | Errno::NFILE)) => Err(Cause::System("find it", errno)),
            Err(_) => Err(UNREADABLE),
        }
    }

    pub(super) fn include_caller(self) -> bool {
        self.0.is_none_or(|group| {
            let caller = Identity::own(Pid::default());
            caller.credentials.uid == 0 || caller.is_in_group(group)
        })
    }

    /// Makes sure that `path` is a directory that only the sharers can have made or can change.
    pub(in crate::store) fn enter(self, path: &CStr, absence: Absence) -> Result<()> {
        let mode = Mode::from_raw_mode(if self.0.is_some() { 0o1771 } else { 0o1777 });
        let status = match fs::lstat(path) {
            Err(Errno::NOENT) if absence == Absence::Refuse => return Err(Cause::Missing),
            Err(Errno::NOENT) => {
                self.create(path, mode).map_err(failed_to("create its directory"))?;
                fs::lstat(path)
            }
            status => status,
        };
        let status = status.map_err(failed_to("look at its directory"))?;
        let is_sharers = |group| status.st_gid == group && status.st_mode & 0o002 == 0;
        if !FileType::from_raw_mode(status.st_mode).is_dir() || !self.0.is_none_or(is_sharers) {
            return Err(Cause::Refused(
                "something that `sysvshim enable` would not have made is in its place; as root, \
                 end its programs and delete sysvshim-machine from the store",
            ));
        }
        if absence == Absence::Create { take_over(path, &status, mode) } else { Ok(()) }
    }

    /// It gets its name only once it has its mode, so that no other user is ever shut out.
    #[cold]
    fn create(self, path: &CStr, mode: Mode) -> crate::Result<()> {
        let parent = path.to_bytes().rsplitn(2, |&byte| byte == b'/').last().unwrap_or_default();
        let unique = Ticket::random()?;
        with_path(&[parent, b"/.", HOME_PREFIX.as_bytes(), &unique], |draft| {
            fs::mkdir(draft, Mode::RWXU)?;
            let made = fs::chown(draft, None, self.0.map(Gid::from_raw))
                .and_then(|()| fs::chmod(draft, mode))
                .and_then(|()| fs::rename(draft, path));
            // Another process may have been quicker.
            made.or_else(|errno| fs::rmdir(draft).and(fs::lstat(path).map(drop).or(Err(errno))))
        })
    }
}

/// Gives a directory to root, if that is who we are. Its parent must have been taken over already.
pub(in crate::store) fn take_over(path: &CStr, status: &Stat, mode: Mode) -> Result<()> {
    if status.st_uid == 0 || !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let directory = file::open(path, OFlags::RDONLY | OFlags::DIRECTORY);
    let directory: File = directory.map_err(failed_to("open its directory"))?;
    // The root of a user namespace has no right to the directory, and no more rights than others.
    if fs::fchown(&directory, Some(Uid::ROOT), None).is_err() {
        return Ok(());
    }
    fs::fchmod(&directory, mode).map_err(failed_to("protect its directory"))?;
    // Until then, its owner could have exchanged it for something else.
    let is_ours =
        fs::lstat(path).is_ok_and(|it| it.st_uid == 0 && it.st_mode & 0o7777 == mode.bits());
    if is_ours { Ok(()) } else { Err(Cause::Busy) }
}
