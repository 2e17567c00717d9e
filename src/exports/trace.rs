//! `SYSVSHIM_TRACE`: writing this process's calls to the log.
#![allow(unsafe_code)]

use crate::clib::errno;
use crate::{call, config, signals};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use libc::c_long;
use sysvshim_core::Errno;
use sysvshim_core::sys::counted::with_spare;
use sysvshim_core::trace::{Entry, Line, destination};

/// Set once a line could not be written, so that the complaint is made only once.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

fn is_enabled() -> bool {
    !config::get().trace().is_empty() && !HAS_FAILED.load(Relaxed)
}

/// Makes a call through `serve`, which returns as the C function does, and logs it if asked to.
///
/// # Safety
/// `arguments` must be the call's own.
pub unsafe fn traced(number: c_long, arguments: &[usize], serve: &dyn Fn() -> isize) -> isize {
    if !is_enabled() {
        return serve();
    }
    let (thread, is_timed) = (rustix::thread::gettid().as_raw_pid(), config::get().traces_times());
    // SAFETY: passed on to the caller.
    let entry = unsafe { Entry::new(thread, number, arguments, is_timed) };
    call::traced().set(MaybeUninit::new(entry));
    signals::gate().on_sleep(Some(log_blocked));
    let value = serve();
    signals::gate().on_sleep(None);
    let result = if value == -1 { Err(Errno::from_raw_os_error(errno())) } else { Ok(value) };
    log(&|line| entry.write_finished(line, result));
    value
}

fn log_blocked() {
    // SAFETY: `traced` fills it before it asks for this to be called.
    let entry = unsafe { call::traced().get().assume_init() };
    log(&|line| entry.write_blocked(line));
}

#[inline(never)]
fn log(write: &dyn Fn(&mut Line)) {
    with_spare(|line: &mut Line| {
        write(line);
        if destination::append(config::get().trace(), line).is_err() {
            HAS_FAILED.store(true, Relaxed);
        }
    });
}

/// Comes before a change of user or of root directory.
pub fn prepare_to_lose_file() {
    if is_enabled() {
        destination::keep_open(config::get().trace());
    }
}
