//! User and group IDs across a user namespace's boundary.
//!
//! A process that enters a user namespace keeps its store, and so shares objects with processes
//! outside. They are stored with the IDs of the outside, as Linux stores them. A container that has
//! a /dev/shm of its own translates nothing. A process can read only its own maps, so only one
//! boundary is crossed.

use crate::sys::file;
use crate::sys::process::outer_uid;
use crate::sys::text::parse;
use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

/// What Linux shows in place of an ID that has no mapping.
pub const UNMAPPED: u32 = 65534;

/// Linux allowed no more ranges than this before 4.15, and tools still keep to that.
const MOST_RANGES: usize = 5;

/// Threads that fill it at the same time store the same values.
pub struct Map {
    file: &'static CStr,
    /// The first ID inside, the first outside, and how many follow.
    ranges: [[AtomicU32; 3]; MOST_RANGES],
}

pub static USERS: Map = Map::new(c"/proc/self/uid_map");
pub static GROUPS: Map = Map::new(c"/proc/self/gid_map");

static IS_KNOWN: AtomicBool = AtomicBool::new(false);
static IS_TRANSLATING: AtomicBool = AtomicBool::new(false);

/// Notes that a uid has been seen to be the same here as outside, which spares a system call.
pub fn assume_untranslated() {
    IS_KNOWN.store(true, Release);
}

/// Must be called when the process may have entered another user namespace.
pub fn forget() {
    IS_KNOWN.store(false, Release);
}

#[inline(always)]
fn is_translating() -> bool {
    if !IS_KNOWN.load(Acquire) {
        find_out();
    }
    IS_TRANSLATING.load(Acquire)
}

/// A process that has lost sight of /dev/shm or /proc goes on as before.
#[cold]
#[inline(never)]
fn find_out() {
    if let Ok(store) = rustix::fs::stat(c"/dev/shm") {
        let uid = || rustix::process::geteuid().as_raw();
        let is_inside = store.st_uid == UNMAPPED && outer_uid(uid()) != uid();
        IS_TRANSLATING.store(is_inside && USERS.read() && GROUPS.read(), Release);
    }
    IS_KNOWN.store(true, Release);
}

impl Map {
    const fn new(file: &'static CStr) -> Self {
        Self { file, ranges: [const { [const { AtomicU32::new(0) }; 3] }; MOST_RANGES] }
    }

    fn read(&self) -> bool {
        let mut buffer = [0; 33 * MOST_RANGES];
        let Ok(text) = file::read(self.file, &mut buffer) else { return false };
        let mut numbers = text.split(u8::is_ascii_whitespace).filter_map(parse);
        self.ranges.iter().flatten().for_each(|it| it.store(numbers.next().unwrap_or(0), Relaxed));
        true
    }

    #[inline(always)]
    fn translate(&self, id: u32, from: usize, to: usize) -> Option<u32> {
        if is_translating() { self.look_up(id, from, to) } else { Some(id) }
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self, id: u32, from: usize, to: usize) -> Option<u32> {
        self.ranges.iter().map(|range| range.each_ref().map(|it| it.load(Relaxed))).find_map(|it| {
            let distance = id.checked_sub(it[from]).filter(|&distance| distance < it[2])?;
            it[to].checked_add(distance)
        })
    }

    /// How one of this process's IDs is stored, if it has a mapping.
    #[inline(always)]
    pub fn checked_outside(&self, id: u32) -> Option<u32> {
        self.translate(id, 0, 1)
    }

    #[inline(always)]
    pub fn outside(&self, id: u32) -> u32 {
        self.checked_outside(id).unwrap_or(UNMAPPED)
    }

    /// How this process sees a stored ID.
    #[inline(always)]
    pub fn inside(&self, id: u32) -> u32 {
        self.translate(id, 1, 0).unwrap_or(UNMAPPED)
    }
}
