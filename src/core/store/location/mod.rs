//! Which namespace is wanted, and the directory that its name stands for.

pub mod machine;
pub mod published;

pub use super::ticket::Terms;
use super::trust::Trust;
pub use super::trust::{Absence, vet_path};
use super::{Binding, Cause, Directory, Files, Result, Ticket, failed_to};
use crate::Errno;
use crate::sys::counted::Counted;
use crate::sys::file::File;
use crate::sys::identity::mapping::{self, USERS};
use crate::sys::process::outer_uid;
use crate::sys::text::{Path, Text, parse};
use machine::Sharers;
use rustix::fs::{Mode, OFlags};

pub const STATE: &[u8] = b"state";

/// A user's named namespaces are in a directory called this and the uid.
pub const HOME_PREFIX: &str = "sysvshim-";

/// The name that a process gives its namespace after `setns` has taken it to an unknown one.
pub const ENTERED: &[u8] = b".entered";

const USUAL_STORES: [&[u8]; 2] = [b"/dev/shm", b"/tmp"];

// These leave room in a `Path` for what is put after them.
const LONGEST_STORE: usize = 600;
const LONGEST_DIRECTORY: usize = 900;

/// Which namespace is wanted, and how.
#[derive(Clone, Default)]
pub struct Request {
    /// A name or an absolute path.
    pub name: Path,
    pub ticket: Option<Ticket>,
    pub binding: Binding,
    /// The owner that the ticket names.
    pub owner: Option<u32>,
    /// Whether nobody named the namespace, so that its users may not know that it is only theirs.
    pub is_default: bool,
    /// Whether `sysvshim enable` has given the machine a default namespace for all its users.
    pub is_enabled: bool,
    /// Whether the namespace is the machine's, although its path does not show that.
    pub is_machines: bool,
    /// The index mode, if it matters.
    pub extended: Option<bool>,
    /// The group that shares the namespace.
    pub group: Option<u32>,
    /// Where the user chose to keep named namespaces, or nothing.
    pub store: Text<{ LONGEST_STORE + 1 }>,
    /// The last place to keep them in otherwise.
    pub temporary: Text<256>,
}

impl Request {
    pub const fn new() -> Self {
        Self {
            name: Text::new(),
            ticket: None,
            binding: Binding::Loose,
            owner: None,
            is_default: false,
            is_enabled: false,
            is_machines: false,
            extended: None,
            group: None,
            store: Text::new(),
            temporary: Text::new(),
        }
    }

    /// Reads the environment through `variable`. An empty variable counts as unset.
    pub fn read<'a>(&mut self, variable: impl Fn(&str) -> Option<&'a [u8]>) -> Result<()> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let name = variable("SYSVSHIM_NAMESPACE");
        self.name.push(name.unwrap_or(b"default"));
        self.is_default = name.is_none();
        self.temporary.push(variable("TMPDIR").unwrap_or_default());
        if let Some(issued) = variable("SYSVSHIM_TICKET") {
            let bad =
                Cause::BadVariable("SYSVSHIM_TICKET", "nothing, since `sysvshim run` sets it");
            let (ticket, terms) = Ticket::redeem(issued, &self.name).ok_or(bad)?;
            (self.ticket, self.binding, self.owner) = (Some(ticket), terms.binding, terms.owner);
            self.is_default |= terms.is_default;
        }
        if let Some(store) = variable("SYSVSHIM_STORE") {
            if !is_usable(store, LONGEST_STORE) {
                let wanted = "an absolute path without `..` (up to 600 bytes)";
                return Err(Cause::BadVariable("SYSVSHIM_STORE", wanted));
            }
            self.store.push(store);
        }
        self.extended = match variable("SYSVSHIM_IPCMNI_EXTEND") {
            None => None,
            Some(b"0") => Some(false),
            Some(b"1") => Some(true),
            Some(_) => return Err(Cause::BadVariable("SYSVSHIM_IPCMNI_EXTEND", "1 or 0")),
        };
        if let Some(group) = variable("SYSVSHIM_GROUP") {
            let bad = Cause::BadVariable("SYSVSHIM_GROUP", "a group's number or name");
            let number = parse(group).or_else(|| group_named(group));
            self.group = Some(number.filter(|&gid| gid != u32::MAX).ok_or(bad)?);
        }
        Ok(())
    }

    /// The places where named namespaces may be, the best first.
    pub fn stores(&self) -> impl Iterator<Item = &[u8]> {
        let usual = [USUAL_STORES[0], USUAL_STORES[1], &self.temporary];
        let all = if self.store.is_empty() { usual } else { [&self.store[..], b"", b""] };
        all.into_iter().filter(|store| is_usable(store, LONGEST_STORE))
    }

    /// The directory of the user's named namespaces.
    pub fn home(&self, absence: Absence) -> Result<Directory> {
        Directory::build(|path| self.find_home(path, home_uid(), absence))
    }

    pub fn directory(&self, absence: Absence) -> Result<Directory> {
        let name = &self.name[..];
        let is_plain = (1..256).contains(&name.len()) && name[0] != b'.' && !name.contains(&b'/');
        if name == ENTERED {
            return Err(Cause::Refused(
                "this process has entered another IPC namespace with setns, and nothing tells which \
                 objects are used there; name them with `sysvshim run -n`, which `sysvshim list` \
                 helps with, or reach the kernel's with `env LD_PRELOAD= SYSVSHIM_TICKET=`",
            ));
        }
        if self.is_default {
            published::note_default();
        }
        Directory::build(|path| {
            if self.may_mean_machines() && Sharers::read()?.include_caller() {
                path.push(machine::store()).push(machine::PLACE);
            } else if is_plain {
                self.find_home(path, home_uid(), absence)?;
                path.push(b"/").push(name);
            } else if is_usable(name, LONGEST_DIRECTORY) {
                push_components(path, name);
            }
            if path.is_empty() { Err(Cause::BadName) } else { Ok(()) }
        })
    }

    /// Whether it asks for the machine's default namespace, given that the user shares that.
    pub fn may_mean_machines(&self) -> bool {
        self.is_enabled && self.is_default && self.store.is_empty() && *self.name == *b"default"
    }

    /// A request for the namespace that has these files, which still works once the process has
    /// another uid. Its ticket is then what lets it in.
    pub fn pinned_to(&self, files: &Files) -> Result<Counted<Self>> {
        Directory::allow_passage(files.directory());
        let fill = |copy: &mut Self| {
            copy.name.push(files.directory());
            copy.store.push(&self.store);
            copy.temporary.push(&self.temporary);
            (copy.ticket, copy.binding) = (Some(files.ticket()), Binding::Existing);
            (copy.owner, copy.is_default) = (owner_of(files), self.is_default);
            (copy.extended, copy.group, copy.is_enabled) =
                (self.extended, self.group, self.is_enabled);
        };
        Ok(Counted::build(fill).map_err(failed_to("note its name"))?.0)
    }

    /// The value of `SYSVSHIM_TICKET` that passes this request's ticket on.
    pub fn issued(&self) -> Text<62> {
        let Self { binding, owner, is_default, .. } = *self;
        self.ticket.unwrap_or_default().issued(&self.name, Terms { binding, owner, is_default })
    }

    pub(super) fn find_home(&self, home: &mut Path, uid: u32, absence: Absence) -> Result<()> {
        let trust = Trust::new(None, absence);
        let mut failure = Cause::Missing;
        for store in self.stores() {
            home.truncate(0);
            push_components(home, store);
            home.push(b"/").push(HOME_PREFIX.as_bytes());
            home.push(itoa::Buffer::new().format(uid).as_bytes());
            let is_usual = self.store.is_empty() && USUAL_STORES.contains(&store);
            let vetted = if is_usual { Ok(()) } else { trust.vet_ancestors(home) };
            match vetted.and_then(|()| trust.enter(home.as_c_str())) {
                Err(
                    cause @ (Cause::Missing
                    | Cause::System(
                        _,
                        Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::PERM | Errno::ROFS,
                    )),
                ) => failure = cause,
                result => return result.map(drop),
            }
        }
        Err(failure)
    }
}

fn owner_of(files: &Files) -> Option<u32> {
    let state = files.in_main(STATE, |state| rustix::fs::lstat(state));
    state.ok().map(|it| USERS.outside(it.st_uid))
}

/// Looks in /etc/group, since `getgrnam` may allocate and load libraries.
#[cold]
pub fn group_named(name: &[u8]) -> Option<u32> {
    let file =
        rustix::fs::open(c"/etc/group", OFlags::CLOEXEC, Mode::empty()).map(File::from).ok()?;
    let mut text =
        memmap2::MmapMut::map_anon(rustix::fs::fstat(&file).ok()?.st_size as usize).ok()?;
    rustix::io::read(&file, &mut text[..]).ok()?;
    text.split(|&byte| byte == b'\n').find_map(|line| {
        let mut fields = line.split(|&byte| byte == b':');
        (fields.next()? == name).then(|| parse(fields.nth(1)?))?
    })
}

/// A user namespace does not change which namespaces are the user's.
pub(super) fn home_uid() -> u32 {
    let uid = rustix::process::geteuid().as_raw();
    let outer = outer_uid(uid);
    if outer == uid {
        mapping::assume_untranslated();
    }
    outer
}

fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|component| !matches!(*component, b"" | b"."))
}

fn is_usable(path: &[u8], longest: usize) -> bool {
    path.starts_with(b"/") && path.len() <= longest && components(path).all(|it| it != b"..")
}

fn push_components(to: &mut Path, path: &[u8]) {
    components(path).for_each(|component| _ = to.push(b"/").push(component));
}
