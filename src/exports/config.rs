//! The environment as it was when the process started. Daemons clear or overwrite theirs later.
#![allow(unsafe_code)]

use crate::clib::environment::{environment, variable};
use crate::clib::glibc::first_environment;
use crate::room::Room;
use core::sync::atomic::{AtomicBool, Ordering::AcqRel, Ordering::Relaxed};
use once_cell::race::OnceRef;
use sysvshim_core::namespace::Cause;
use sysvshim_core::namespace::location::Request;
use sysvshim_core::sys::text::Path;

#[derive(Default)]
pub struct Config {
    pub request: Request,
    /// What was wrong with the variables. It is reported at the first call.
    pub fault: Option<Cause>,
    /// Where to trace to, or nothing.
    pub trace: Path,
}

static CONFIG: OnceRef<Config> = OnceRef::new();

#[inline]
pub fn get() -> &'static Config {
    CONFIG.get().unwrap_or_else(capture)
}

#[cold]
fn capture() -> &'static Config {
    static ROOM: Room<Config> = Room::new();
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    if !IS_TAKEN.swap(true, AcqRel) {
        let list =
            Some(environment()).filter(|list| !list.is_null()).unwrap_or_else(first_environment);
        // SAFETY: the C environment is a list of strings, and they are copied before we return.
        let variable = |name: &str| unsafe { variable(list, name) };
        let mut config = Config::default();
        config.fault = config.request.read(variable).err();
        config.trace.push(variable("SYSVSHIM_TRACE").unwrap_or_default());
        set_tracing(!config.trace.is_empty());
        // SAFETY: the flag lets only one thread come here.
        let _ = CONFIG.set(unsafe { ROOM.fill(config) });
    }
    loop {
        match CONFIG.get() {
            Some(config) => return config,
            None => rustix::thread::sched_yield(),
        }
    }
}

static IS_TRACING: AtomicBool = AtomicBool::new(false);

pub fn set_tracing(is_tracing: bool) {
    IS_TRACING.store(is_tracing, Relaxed);
}

#[inline(always)]
pub fn is_tracing() -> bool {
    IS_TRACING.load(Relaxed)
}
