//! Where a namespace's files are, and why no stranger can reach them.
//!
//! ```text
//! DIRECTORY/            the namespace; for a name, /dev/shm/sysvshim-UID/NAME
//!   store/              0711: anyone may pass through, only the owner may list
//!     TICKET/           0777, named by 128 random bits
//!       state, ...      0666
//! ```
//!
//! Knowing the ticket is what grants access. The owner learns it by listing `store`, and a process
//! keeps or inherits it when it drops to another uid. A namespace made again gets a new ticket, so
//! the users of a deleted one never touch its successor's files.

use super::{Cause, failed_to};
use crate::Errno;
use crate::sys::file::{self, File, Hold};
use crate::sys::process::{is_in_user_namespace, outer_uid};
use crate::sys::text::{Path, Text, parse};
use rustix::fs::{self, FileType, Gid, Mode, OFlags, Stat};

const TICKET_LENGTH: usize = 32;
const UNFINISHED: &[u8] = b"new-";
pub const STATE: &[u8] = b"state";

pub type Ticket = Text<{ TICKET_LENGTH + 1 }>;

type Result<T> = core::result::Result<T, Cause>;

/// Which namespace is wanted, and how.
#[derive(Clone, Default)]
pub struct Request {
    /// A name or an absolute path.
    pub name: Path,
    pub ticket: Option<Ticket>,
    /// The index mode, if it matters.
    pub extended: Option<bool>,
    /// The group that shares the namespace.
    pub group: Option<u32>,
    /// The last place to keep named namespaces in.
    pub temporary: Text<256>,
}

impl Request {
    /// Reads the environment through `variable`. An empty variable counts as unset.
    pub fn read<'a>(&mut self, variable: impl Fn(&str) -> Option<&'a [u8]>) -> Result<()> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        self.name.push(variable("SYSVSHIM_NAMESPACE").unwrap_or(b"default"));
        self.temporary.push(variable("TMPDIR").unwrap_or_default());
        if let Some(ticket) = variable("SYSVSHIM_TICKET") {
            let bad =
                Cause::BadVariable("SYSVSHIM_TICKET", "nothing, since `sysvshim run` sets it");
            self.ticket = Some(as_ticket(ticket).ok_or(bad)?);
        }
        self.extended = match variable("SYSVSHIM_IPCMNI_EXTEND") {
            None => None,
            Some(b"0") => Some(false),
            Some(b"1") => Some(true),
            Some(_) => return Err(Cause::BadVariable("SYSVSHIM_IPCMNI_EXTEND", "1 or 0")),
        };
        if let Some(group) = variable("SYSVSHIM_GROUP") {
            let bad = Cause::BadVariable("SYSVSHIM_GROUP", "a numeric group ID");
            self.group = Some(parse(group).filter(|&gid| gid != u32::MAX).ok_or(bad)?);
        }
        Ok(())
    }

    /// The directory of the user's named namespaces.
    pub fn home(&self, absence: Absence) -> Result<Path> {
        let name = Text::<32>::format(format_args!("sysvshim-{}", outer_uid(own_uid())));
        let mut failure = Cause::Missing;
        for base in [b"/dev/shm", &b"/tmp"[..], &self.temporary] {
            let home = Path::of(base).join(&name);
            match base.starts_with(b"/").then(|| enter(&home, None, absence)) {
                Some(Ok(_)) => return Ok(home),
                Some(Err(
                    cause @ (Cause::Missing
                    | Cause::System(
                        _,
                        Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::PERM | Errno::ROFS,
                    )),
                )) => failure = cause,
                Some(Err(cause)) => return Err(cause),
                None => {}
            }
        }
        Err(failure)
    }

    pub fn directory(&self, absence: Absence) -> Result<Path> {
        let name = &self.name[..];
        if !name.starts_with(b"/") {
            let is_plain =
                (1..256).contains(&name.len()) && name[0] != b'.' && !name.contains(&b'/');
            return if is_plain { Ok(self.home(absence)?.join(name)) } else { Err(Cause::BadName) };
        }
        let mut directory = Path::new();
        for component in name.split(|&byte| byte == b'/') {
            match component {
                b"" | b"." => {}
                b".." => return Err(Cause::BadName),
                _ => _ = directory.push(b"/").push(component),
            }
        }
        if directory.is_empty() || name.len() > 900 { Err(Cause::BadName) } else { Ok(directory) }
    }
}

pub fn as_ticket(name: &[u8]) -> Option<Ticket> {
    (name.len() == TICKET_LENGTH && name.iter().all(u8::is_ascii_hexdigit)).then(|| Text::of(name))
}

/// What to do about a namespace that does not exist.
#[derive(Clone, Copy, PartialEq)]
pub enum Absence {
    Create,
    Refuse,
}

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The status of `path`, which is first made a directory if it is missing and `absence` says so.
fn provide(path: &Path, group: Option<u32>, absence: Absence) -> Result<Stat> {
    match fs::lstat(path.as_c_str()) {
        Err(Errno::NOENT) if absence == Absence::Create => {}
        Err(Errno::NOENT) => return Err(Cause::Missing),
        status => return status.map_err(failed_to("look at its directory")),
    }
    match fs::mkdir(path.as_c_str(), Mode::from_raw_mode(0o711)) {
        Ok(()) => set_access(path, group),
        Err(Errno::EXIST) => Ok(()),
        failure => failure,
    }
    .and_then(|()| fs::lstat(path.as_c_str()))
    .map_err(failed_to("create its directory"))
}

fn set_access(directory: &Path, group: Option<u32>) -> crate::Result<()> {
    if let Some(group) = group {
        fs::chown(directory.as_c_str(), None, Some(Gid::from_raw(group)))?;
    }
    fs::chmod(
        directory.as_c_str(),
        Mode::from_raw_mode(if group.is_some() { 0o751 } else { 0o711 }),
    )
}

/// Checks that only the user, or the chosen group, can have put anything in the directory.
fn enter(directory: &Path, group: Option<u32>, absence: Absence) -> Result<Stat> {
    let status = provide(directory, group, absence)?;
    let is_groups = group == Some(status.st_gid);
    match FileType::from_raw_mode(status.st_mode) {
        FileType::Symlink => Err(Cause::Untrusted("its directory is a symbolic link")),
        FileType::Directory if status.st_uid != own_uid() && !is_groups => {
            Err(Cause::Untrusted("its directory has another owner"))
        }
        FileType::Directory if status.st_mode & 0o002 != 0 => {
            Err(Cause::Untrusted("everyone can write its directory"))
        }
        FileType::Directory => Ok(status),
        _ => Err(Cause::System("enter its directory", Errno::NOTDIR)),
    }
}

/// Refuses a path that leads through something that a stranger put in a place like /tmp.
fn vet_ancestors(directory: &Path, group: Option<u32>, absence: Absence) -> Result<()> {
    // In a user namespace, root's directories appear to belong to this uid.
    const UNMAPPED: u32 = 65534;
    let mut is_in_public = false;
    for end in (1..directory.len()).filter(|&at| directory[at] == b'/') {
        let ancestor = Path::of(&directory[..end]);
        let mut status = provide(&ancestor, None, absence)?;
        let is_trusted = || {
            [0, own_uid()].contains(&status.st_uid)
                || group == Some(status.st_gid)
                || (status.st_uid == UNMAPPED && is_in_user_namespace())
        };
        if is_in_public && !is_trusted() {
            return Err(Cause::Untrusted("a directory or link on its path has another owner"));
        }
        if FileType::from_raw_mode(status.st_mode) == FileType::Symlink {
            status = fs::stat(ancestor.as_c_str()).map_err(failed_to("follow its path"))?;
        }
        is_in_public = status.st_mode & 0o002 != 0;
    }
    Ok(())
}

/// A namespace's `store` directory, checked and open.
pub struct Store {
    pub path: Path,
    directory: File,
}

impl Store {
    pub fn path_in(directory: &Path) -> Path {
        directory.join(b"store")
    }

    pub fn enter(directory: &Path, request: &Request, absence: Absence) -> Result<Self> {
        let group = request.group;
        if request.name.starts_with(b"/") {
            vet_ancestors(directory, group, absence)?;
        }
        enter(directory, group, absence)?;
        let path = Self::path_in(directory);
        let status = enter(&path, group, absence)?;
        // A copy, or a creator that was killed, leaves the modes that its umask gave.
        let is_right =
            status.st_mode & 0o777 == 0o751 || (status.st_mode & 0o777 == 0o711 && group.is_none());
        if !is_right && status.st_uid == own_uid() && absence == Absence::Create {
            set_access(&path, group).map_err(failed_to("protect its directory"))?;
        }
        let directory = file::open(path.as_c_str(), OFlags::RDONLY | OFlags::DIRECTORY);
        Ok(Self { directory: directory.map_err(failed_to("list its directory"))?, path })
    }

    pub fn ticket(&self) -> Result<Option<Ticket>> {
        let mut ticket = None;
        let note = |name: &core::ffi::CStr| {
            ticket = as_ticket(name.to_bytes()).or(ticket.take());
            Ok(())
        };
        file::each_name(&self.directory, note).map_err(failed_to("list its directory"))?;
        Ok(ticket)
    }

    /// Runs `f` as the only process that creates or removes this namespace.
    pub fn exclusively<R>(&self, f: impl FnOnce() -> Result<R>) -> Result<R> {
        if !file::try_lock(&self.directory, Hold::Exclusive)
            .map_err(failed_to("lock its directory"))?
        {
            return Err(Cause::Busy);
        }
        let result = f();
        file::unlock(&self.directory);
        result
    }

    /// Deletes what killed creators left and, if `everything`, the namespace's own files too.
    pub fn clear(&self, everything: bool) -> Result<()> {
        let remove = |name: &core::ffi::CStr| {
            let name = name.to_bytes();
            let is_doomed =
                name.starts_with(UNFINISHED) || (everything && as_ticket(name).is_some());
            if is_doomed { file::remove_directory(self.path.join(name).as_c_str()) } else { Ok(()) }
        };
        file::each_name(&self.directory, remove).map_err(failed_to("delete its files"))
    }

    /// Has `fill` write a state file out of sight, and commits by renaming its directory.
    pub fn create(&self, fill: impl FnOnce(&Path) -> crate::Result<()>) -> Result<()> {
        self.clear(false)?;
        let create = || {
            let mut random = [0; 16];
            rustix::rand::getrandom(&mut random[..], rustix::rand::GetRandomFlags::empty())?;
            let ticket = Ticket::format(format_args!("{:032x}", u128::from_ne_bytes(random)));
            let mut unfinished = self.path.join(UNFINISHED);
            unfinished.push(&ticket);
            fs::mkdir(unfinished.as_c_str(), Mode::RWXU)?;
            fs::chmod(unfinished.as_c_str(), Mode::from_raw_mode(0o777))?;
            fill(&unfinished)?;
            fs::rename(unfinished.as_c_str(), self.path.join(&ticket).as_c_str())
        };
        create().map_err(failed_to("create it")).inspect_err(|_| _ = self.clear(false))
    }
}
