//! What default namespaces tell each other, so that two users never use one key in two places.
//!
//! Linux shows every object's key and owner to everybody, in /proc/sysvipc. A default namespace
//! shows as much in the file `keys`, which has an [`Entry`] for each index of each registry. The
//! registry's lock guards its entries. A creator writes its entry before it reads the other users'
//! files, so of two who race for a key, at least one sees the other.
//!
//! The files are advice from strangers. Whatever they hold, it can only make a call fail with a
//! message. A process that cannot write its own file, as after `chroot`, goes on without it, and the
//! next `sysvshim run` puts the file right.
#![allow(unsafe_code)]

use super::HOME_PREFIX;
use crate::Errno;
use crate::store::{Cause, Result};
use crate::sys::arch::system_call;
use crate::sys::file::{self, File};
use crate::sys::identity::mapping::USERS;
use crate::sys::text::{Escaped, parse, warn, with_path};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use memmap2::MmapMut;
use rustix::fs::{self, Mode, OFlags};
use rustix::mm::{MapFlags, ProtFlags, mmap};

pub(in crate::store) const KEYS: &[u8] = b"/keys";
const DEFAULT: &[u8] = b"/default";

const REGISTRIES: usize = 3;
/// Only this many indexes are published, which is all of them unless the namespace is extended.
pub const INDEXES: u32 = 1 << 15;
const ENTRY_SIZE: usize = 8;

/// Set in a process that is on a default namespace because nobody named another.
static IS_BY_DEFAULT: AtomicBool = AtomicBool::new(false);

pub(super) fn note_default() {
    IS_BY_DEFAULT.store(true, Relaxed);
}

/// All zeroes stands for no object, or for one that concerns no other user.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Entry {
    pub key: i32,
    /// The object's owner, if this is root's namespace and the owner is another user.
    pub guest: u32,
}

/// The place of an object: which of the three registries it is in, and at which index.
#[derive(Clone, Copy)]
pub struct Position {
    pub registry: usize,
    pub index: u32,
}

impl Position {
    fn offset(self) -> usize {
        (self.index as usize * REGISTRIES + self.registry) * ENTRY_SIZE
    }
}

/// The contents of one namespace's file.
pub struct List {
    bytes: MmapMut,
    length: usize,
}

impl List {
    fn read(file: &File) -> Option<Self> {
        let mut bytes =
            MmapMut::map_anon(Position { registry: 0, index: INDEXES }.offset()).ok()?;
        let length = rustix::io::pread(file, &mut bytes[..], 0).ok()?;
        Some(Self { bytes, length })
    }

    /// One registry's entries, from index 0 on.
    pub fn entries(&self, registry: usize) -> impl Iterator<Item = Entry> {
        let all = self.bytes[..self.length].as_chunks::<ENTRY_SIZE>().0.iter();
        all.skip(registry).step_by(REGISTRIES).map(|&bytes| {
            let both = u64::from_le_bytes(bytes);
            Entry { key: both as i32, guest: (both >> 32) as u32 }
        })
    }
}

/// A default namespace, which lies at `STORE/sysvshim-USER/default`.
#[derive(Clone, Copy)]
pub struct Publisher<'a> {
    store: &'a [u8],
    /// A uid, or `machine`.
    user: &'a [u8],
}

impl<'a> Publisher<'a> {
    /// Returns `None` for any other namespace.
    #[inline]
    pub fn at(directory: &'a [u8]) -> Option<Self> {
        let home = directory.strip_suffix(DEFAULT)?;
        let (store, name) = home.split_at(home.iter().rposition(|&byte| byte == b'/')? + 1);
        Some(Self { store, user: name.strip_prefix(HOME_PREFIX.as_bytes())? })
    }

    fn open(self, flags: OFlags) -> Option<File> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        let path = [self.store, HOME_PREFIX.as_bytes(), self.user, DEFAULT, KEYS];
        with_path(&path, |path| fs::open(path, flags, Mode::empty())).ok().map(File::from)
    }

    pub fn read(self) -> Option<List> {
        List::read(&self.open(OFlags::RDONLY)?)
    }

    /// What is published of an object with this key and this owner.
    pub fn entry(self, key: i32, owner: u32) -> Entry {
        Entry { key, guest: if self.user == b"0" { owner } else { 0 } }
    }

    #[inline(never)]
    pub fn write(self, position: Position, Entry { key, guest }: Entry) {
        let (offset, both) = (position.offset(), u64::from(guest) << 32 | u64::from(key as u32));
        if position.index < INDEXES
            && file::may_reach((offset + ENTRY_SIZE) as u64).is_ok()
            && let Some(file) = self.open(OFlags::WRONLY)
        {
            let _ = rustix::io::pwrite(&file, &both.to_le_bytes(), offset as u64);
        }
    }

    /// Fails if another user's default holds the key, unless this process named its namespace.
    #[inline(never)]
    pub fn expect_no_rival(self, registry: usize, key: i32) -> crate::Result<()> {
        // A directory has two links of its own, and one for each directory in it, such as ours.
        let is_alone = |store: &CStr| fs::stat(store).is_ok_and(|it| it.st_nlink == 3);
        if !IS_BY_DEFAULT.load(Relaxed) || with_path(&[self.store], is_alone) {
            return Ok(());
        }
        let open = |store: &CStr| file::open(store, OFlags::RDONLY | OFlags::DIRECTORY);
        let Ok(store) = with_path(&[self.store], open) else { return Ok(()) };
        let rival = file::find_name(store, |name| {
            let user = name.to_bytes().strip_prefix(HOME_PREFIX.as_bytes())?;
            let is_user = user == b"machine" || parse::<u32>(user).is_some();
            let other =
                Some(Publisher { user, ..self }).filter(|_| is_user && user != self.user)?;
            other.read()?.entries(registry).any(|it| it.key == key).then(|| other.explain(key))
        });
        if rival == Ok(Some(())) { Err(Errno::ACCESS) } else { Ok(()) }
    }

    #[cold]
    fn explain(self, key: i32) {
        static HAS_SPOKEN: AtomicBool = AtomicBool::new(false);
        if !HAS_SPOKEN.swap(true, Relaxed) {
            let (store, user) = (Escaped(self.store), Escaped(self.user));
            warn(format_args!(
                "key {key:#010x} is in use in another default namespace, \
                 {store}{HOME_PREFIX}{user}/default, whose objects this process cannot see; to \
                 share objects between users, have root run `sysvshim enable` or use `run -n PATH \
                 --group GROUP`, and to keep them apart, name a namespace, as with `run -n default`"
            ));
        }
    }

    /// Fails if the user has objects in root's default, and warns if the user has processes there.
    /// Those were started by root, and what the user starts now would not meet them.
    pub(in crate::store) fn expect_no_guests(self) -> Result<()> {
        const REMEDY: &str = "start this program through root too (`sudo sysvshim run -- runuser \
            ...`), have root run `sysvshim enable`, or name a namespace, as with `run -n default`";
        static HAS_SPOKEN: AtomicBool = AtomicBool::new(false);
        let Some(uid @ 1..) = parse(self.user) else { return Ok(()) };
        let Some(file) = (Self { user: b"0", ..self }).open(OFlags::RDONLY) else { return Ok(()) };
        let has_objects = |list: List| {
            (0..REGISTRIES).flat_map(|registry| list.entries(registry)).any(|it| it.guest == uid)
        };
        if List::read(&file).is_some_and(has_objects) {
            return Err(Cause::Refused(
                "a program that root started as this user has objects in root's default namespace, \
                 and this one would not see them; start this program through root too (`sudo \
                 sysvshim run -- runuser ...`), have root run `sysvshim enable`, or name a \
                 namespace, as with `run -n default`",
            ));
        }
        let is_present = lock(&file, libc::F_OFD_GETLK, libc::F_WRLCK, uid) == Some(libc::F_RDLCK);
        if is_present && !HAS_SPOKEN.swap(true, Relaxed) {
            warn(format_args!(
                "warning: a program that root started as this user is running on root's default \
                 namespace, and this one will not see its objects; {REMEDY}"
            ));
        }
        Ok(())
    }

    /// Shows, for as long as this process or a fork of it runs its program, that its user has a
    /// process in root's default. It locks the byte whose offset is the uid, and a mapping keeps the
    /// lock without a descriptor.
    pub fn note_guest(self) {
        static NOTED: AtomicBool = AtomicBool::new(false);
        if self.user == b"0"
            && let uid @ 1.. = USERS.outside(rustix::process::geteuid().as_raw())
            && !NOTED.swap(true, Relaxed)
            && let Some(file) = self.open(OFlags::RDONLY)
            && lock(&file, libc::F_OFD_SETLK, libc::F_RDLCK, uid).is_some()
        {
            // SAFETY: the kernel chooses a free place, which is never touched.
            let _ = unsafe { mmap(0 as _, 1, ProtFlags::empty(), MapFlags::SHARED, &file, 0) };
        }
    }
}

/// Sets or tests a lock on one byte, and returns the type of lock that the kernel answers with.
fn lock(file: &File, command: i32, kind: i32, offset: u32) -> Option<i32> {
    let (l_type, l_start) = (kind as i16, offset.into());
    let mut lock = libc::flock { l_type, l_whence: 0, l_start, l_len: 1, l_pid: 0 };
    let arguments = [file.raw() as usize, command as usize, &raw mut lock as usize, 0, 0, 0];
    // SAFETY: both commands touch only the structure.
    (unsafe { system_call(libc::SYS_fcntl, arguments) } == 0).then(|| lock.l_type.into())
}
