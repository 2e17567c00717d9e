//! The environment as it was when the process started. Daemons clear or overwrite theirs later.
#![allow(unsafe_code)]

use crate::clib::environment::{first_environment, strings, value_of, variable};
use crate::clib::{loaded_paths, own_path};
use crate::room::Room;
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::AcqRel, Ordering::Relaxed};
use core::{mem, slice};
use once_cell::race::OnceRef;
use sysvshim_core::store::location::machine::INSTALLATION;
use sysvshim_core::store::{Cause, Request};
use sysvshim_core::sys::program::{ANDROID_LIBRARY, LIBRARY, SUPERVISION};

pub const NAMESPACE: &str = "SYSVSHIM_NAMESPACE";
pub const TICKET: &str = "SYSVSHIM_TICKET";
pub const STORE: &str = "SYSVSHIM_STORE";
pub const GROUP: &str = "SYSVSHIM_GROUP";
pub const PRELOAD: &str = "LD_PRELOAD";
const EXTEND: &str = "SYSVSHIM_IPCMNI_EXTEND";
const ONLY: &str = "SYSVSHIM_ONLY";
const TRACE: &str = "SYSVSHIM_TRACE";
const TRACE_TIMES: &str = "SYSVSHIM_TRACE_TIMES";

/// The variables that children get back if they are started without them.
pub const INHERITED: [&str; 9] =
    [NAMESPACE, TICKET, STORE, TRACE, ONLY, TRACE_TIMES, GROUP, EXTEND, SUPERVISION];

const MECHANISMS: [&[u8]; 3] = [b"msg", b"sem", b"shm"];

/// No usable entry is longer.
const LONGEST_ENTRY: usize = 1100;

#[derive(Default)]
pub struct Config {
    pub request: Request,
    /// What was wrong with the variables. It is reported at the first call.
    pub fault: Option<Cause>,
    /// Whether this copy of the library leaves everything alone. /etc/ld.so.preload also loads it
    /// into a process that has left the shim, or that `LD_PRELOAD` has given another copy.
    pub is_dormant: bool,
    /// Whether `LD_PRELOAD` named the library, so that the process and its children were put on the
    /// shim together. One that got it by linking or from /etc/ld.so.preload may be `su` or `sshd`.
    pub is_preloaded: bool,
    /// For each of [`MECHANISMS`], whether it stays the kernel's.
    is_left_out: [bool; 3],
    /// Copies of the entries of [`INHERITED`].
    entries: [Option<&'static CStr>; INHERITED.len()],
}

impl Config {
    /// The whole `NAME=value` of an inherited variable.
    pub fn entry(&self, name: &str) -> Option<&'static CStr> {
        self.entries[INHERITED.iter().position(|&it| it == name)?]
    }

    /// Whether a function or a /proc file is ours to serve. Its name begins with its mechanism's.
    pub fn serves(&self, name: &[u8]) -> bool {
        let mut mechanisms = MECHANISMS.iter().zip(self.is_left_out);
        !mechanisms.any(|(mechanism, is_left_out)| is_left_out && name.starts_with(mechanism))
    }

    fn read_mechanisms(&mut self) -> Result<(), Cause> {
        let list = self.entry(ONLY).and_then(|entry| value_of(entry, ONLY));
        let Some(list) = list.filter(|list| !list.is_empty()) else { return Ok(()) };
        let names = list.split(|&byte| byte == b',');
        if !names.clone().all(|name| MECHANISMS.contains(&name)) {
            return Err(Cause::BadVariable(ONLY, "some of msg, sem and shm, with commas between"));
        }
        self.is_left_out = MECHANISMS.map(|mechanism| !names.clone().any(|name| name == mechanism));
        Ok(())
    }

    pub fn traces_times(&self) -> bool {
        self.entry(TRACE_TIMES).and_then(|entry| value_of(entry, TRACE_TIMES)) == Some(b"1")
    }

    /// Where to trace to.
    pub fn trace(&self) -> &'static CStr {
        self.entry(TRACE).map_or(c"", |entry| &entry[TRACE.len() + 1..])
    }
}

static CONFIG: OnceRef<Config> = OnceRef::new();

#[inline]
pub fn get() -> &'static Config {
    CONFIG.get().unwrap_or_else(capture)
}

#[cold]
fn capture() -> &'static Config {
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    if !IS_TAKEN.swap(true, AcqRel) {
        // SAFETY: the flag lets only one thread come here.
        let _ = CONFIG.set(unsafe { read() });
    }
    loop {
        match CONFIG.get() {
            Some(config) => return config,
            None => rustix::thread::sched_yield(),
        }
    }
}

/// The value may pass through this frame, which is gone before any other is needed.
///
/// # Safety
/// It must run only once.
#[inline(never)]
unsafe fn blank() -> &'static mut Config {
    static ROOM: Room<Config> = Room::new();
    // SAFETY: passed on to the caller.
    unsafe { ROOM.fill(Config::default()) }
}

/// # Safety
/// It must run only once.
unsafe fn read() -> &'static Config {
    type Copies = [u8; INHERITED.len() * LONGEST_ENTRY];
    static mut COPIES: Copies = [0; size_of::<Copies>()];
    // SAFETY: passed on to the caller.
    let (list, config) = (first_environment(), unsafe { blank() });
    // SAFETY: nothing else has the room. The C environment is a list of strings.
    let (mut room, entries) = unsafe {
        (slice::from_raw_parts_mut((&raw mut COPIES).cast(), size_of::<Copies>()), strings(list))
    };
    for entry in entries {
        let known = INHERITED.iter().position(|name| value_of(entry, name).is_some());
        if let Some(copy @ None) = known.map(|at| &mut config.entries[at]) {
            *copy = keep(entry, &mut room);
        }
    }
    // SAFETY: as above, and the values are copied before we return.
    let request = config.request.read(|name| unsafe { variable(list, name) });
    config.fault = request.and(config.read_mechanisms()).err();
    config.request.is_enabled = loaded_paths().any(is_enabled_copy);
    // SAFETY: as above.
    let has_left =
        [PRELOAD, TICKET].iter().all(|name| unsafe { variable(list, name) } == Some(b""));
    // SAFETY: as above.
    let preloads = unsafe { variable(list, PRELOAD) }.unwrap_or_default();
    let is_own = |path| is_library(path) || path == own_path().to_bytes();
    config.is_preloaded = preloads.split(|byte| b": ".contains(byte)).any(is_own);
    let first_copy = loaded_paths().find(|path| is_library(path.to_bytes()));
    config.is_dormant = has_left
        || (is_library(own_path().to_bytes()) && first_copy.is_some_and(|it| it != own_path()));
    if config.is_dormant {
        config.is_left_out = [true; 3];
    }
    IS_PLAIN.store(config.trace().is_empty() && config.is_left_out == [false; 3], Relaxed);
    config
}

/// Whether the path is that of a copy of this library, for any C library.
pub fn is_library(path: &[u8]) -> bool {
    [LIBRARY, ANDROID_LIBRARY].iter().any(|name| path.ends_with(name.as_bytes()))
}

/// Whether the path is that of the copy that `sysvshim enable` installed.
pub fn is_enabled_copy(path: &CStr) -> bool {
    path.to_bytes().starts_with(INSTALLATION.as_bytes())
}

/// Copies `entry` to the start of `room`, which is zeroed, and leaves the rest in `room`.
fn keep(entry: &CStr, room: &mut &'static mut [u8]) -> Option<&'static CStr> {
    let length = entry.count_bytes().min(LONGEST_ENTRY - 1);
    let (copy, rest) = mem::take(room).split_at_mut(length + 1);
    copy[..length].copy_from_slice(&entry.to_bytes()[..length]);
    *room = rest;
    CStr::from_bytes_with_nul(copy).ok()
}

static IS_PLAIN: AtomicBool = AtomicBool::new(false);

/// Whether it is known that every call is served, and none is traced.
#[inline(always)]
pub fn is_plain() -> bool {
    IS_PLAIN.load(Relaxed)
}
