//! The namespace's limits.
//!
//! A new namespace starts with Linux's defaults. Where the administrator has raised the kernel's own
//! limits, as with `docker --sysctl`, it starts with those, and `sysvshim enable --set` overrides both.

use super::Label;
use crate::Attempt;
use crate::journal::Field;
use crate::memory::{Area, Atomic, Root, View, shared};
use crate::store::location::machine::LIMITS_DIRECTORY;
use crate::sys::file;
use crate::sys::text::{parse, with_path};
use crate::transaction::Transaction;
use rustix::fs::OFlags;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    MsgMax,
    MsgMnb,
    MsgMni,
    SemMsl,
    SemMns,
    SemOpm,
    SemMni,
    ShmMax,
    ShmAll,
    ShmMni,
    ShmRmidForced,
}

impl Limit {
    #[inline(always)]
    pub const fn default(self) -> i64 {
        match self {
            Self::MsgMax => 8192,
            Self::MsgMnb => 16384,
            Self::MsgMni | Self::SemMsl | Self::SemMni => 32000,
            Self::SemMns => 32000 * 32000,
            Self::SemOpm => 500,
            // These two are unsigned.
            Self::ShmMax | Self::ShmAll => (u64::MAX - (1 << 24)) as i64,
            Self::ShmMni => 4096,
            Self::ShmRmidForced => 0,
        }
    }
}

shared! {
    pub struct Limits {
        /// Each value exclusive-or its default, so that zeroed memory holds the defaults.
        changes: [Field<i64>; 16],
    }
}

impl Root for Limits {
    const AREA: Area = Area::Limits;
}

impl Limit {
    #[inline(always)]
    pub fn get(self, view: View) -> i64 {
        view.root::<Limits>().changes[self as usize].get() ^ self.default()
    }

    /// The caller holds the lock of the settings.
    pub fn set(self, tx: &Transaction, value: i64) -> Attempt<()> {
        tx.set(&tx.view().root::<Limits>().changes[self as usize], value ^ self.default())
    }
}

shared! {
    /// The same words in a file that nobody else can find yet, which need no transaction.
    struct FreshLimits {
        changes: [Atomic<i64>; 16],
    }
}

impl Root for FreshLimits {
    const AREA: Area = Area::Limits;
}

/// Gives a new namespace the limits that this machine has chosen.
#[cold]
#[inline(never)]
pub(super) fn inherit(view: View) {
    use Limit::*;
    let files: [(&[u8], &[Limit]); 8] = [
        (b"msgmax", &[MsgMax]),
        (b"msgmnb", &[MsgMnb]),
        (b"msgmni", &[MsgMni]),
        (b"sem", &[SemMsl, SemMns, SemOpm, SemMni]),
        (b"shmmax", &[ShmMax]),
        (b"shmall", &[ShmAll]),
        (b"shmmni", &[ShmMni]),
        (b"shm_rmid_forced", &[ShmRmidForced]),
    ];
    let indexes = if Label::of(view).is_extended.load() { 1 << 24 } else { 1 << 15 };
    let set = |limit: Limit, value: u64| {
        let value =
            if matches!(limit, MsgMni | SemMni | ShmMni) { value.min(indexes) } else { value };
        view.root::<FreshLimits>().changes[limit as usize].store(value as i64 ^ limit.default());
    };
    let has_chosen = rustix::fs::stat(LIMITS_DIRECTORY).is_ok();
    for (name, limits) in files {
        // Forced removal is a policy, and no limit that could be raised.
        if limits != [ShmRmidForced] {
            read(b"/proc/sys/kernel", name, limits, &|limit, value| {
                set(limit, value.max(limit.default() as u64));
            });
        }
        if has_chosen {
            read(LIMITS_DIRECTORY.to_bytes(), name, limits, &set);
        }
    }
}

/// Calls `found` with each number in the file. A supervisor lets an open with `O_NOCTTY` and our
/// usual flags through to the kernel's own file.
fn read(directory: &[u8], name: &[u8], limits: &[Limit], found: &dyn Fn(Limit, u64)) {
    let (mut text, flags) = ([0; 64], OFlags::RDONLY | OFlags::NOCTTY);
    let file = with_path(&[directory, b"/", name], |path| file::open(path, flags));
    let length = file.and_then(|file| rustix::io::read(file, &mut text)).unwrap_or(0);
    let words = text[..length].split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    limits.iter().zip(words.map_while(parse)).for_each(|(&limit, value)| found(limit, value));
}
