//! `SYSVSHIM_TRACE`, for supervised calls. A process makes one call at a time.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::CString;

use sysvshim_core::trace::{Entry, Line, destination};
use sysvshim_core::{Errno, Result};

use super::protocol::{NativeCall, Reply};
use crate::arch::ABIS;
use crate::call::{Kind, Syscall};
use crate::environment::Variables;
use crate::status::Identity;

thread_local! {
    /// Forgotten once a line could not be written, so that the complaint is made only once.
    static DESTINATION: RefCell<Option<CString>> = const { RefCell::new(None) };
    static IS_TIMED: Cell<bool> = const { Cell::new(false) };
    static CURRENT: Cell<Option<Entry>> = const { Cell::new(None) };
}

pub fn configure(variables: &Variables) {
    let path = variables.get("SYSVSHIM_TRACE").filter(|path| !path.is_empty());
    DESTINATION.set(path.and_then(|path| CString::new(path).ok()));
    IS_TIMED.set(variables.get("SYSVSHIM_TRACE_TIMES") == Some(b"1"));
}

fn is_enabled() -> bool {
    DESTINATION.with_borrow(Option::is_some)
}

/// For a call whose line shows nothing of what its pointers lead to.
pub fn begin(identity: &Identity, kind: Kind, arguments: [u64; 5]) {
    if is_enabled() {
        let (number, arguments) =
            (ABIS[0].number_of(Syscall::Ipc(kind)), arguments.map(|it| it as usize));
        let is_timed = IS_TIMED.get();
        // SAFETY: only the pointers that `begin_with` has replaced are followed.
        CURRENT.set(Some(unsafe { Entry::new(identity.own_tid, number, &arguments, is_timed) }));
    }
}

/// # Safety
/// The copies of the call's buffer and time-out must stay at these addresses until the entry ends.
pub unsafe fn begin_with(identity: &Identity, call: &NativeCall, buffer: usize, timeout: usize) {
    let [first, _, third, fourth, fifth] = call.arguments;
    let arguments = match call.kind {
        Kind::Msgsnd | Kind::Msgrcv => [first, buffer as u64, third, fourth, fifth],
        Kind::Semop | Kind::Semtimedop => [first, buffer as u64, third, timeout as u64, 0],
        _ => call.arguments,
    };
    begin(identity, call.kind, arguments);
}

pub fn note_blocked() {
    if let Some(entry) = CURRENT.get() {
        write(|line| entry.write_blocked(line));
    }
}

pub fn end(result: Result<i64>) {
    if let Some(entry) = CURRENT.take() {
        write(|line| entry.write_finished(line, result.map(|value| value as isize)));
    }
}

/// Ends it as the reply says. A call that is to be made again gets no line yet.
pub fn end_with(reply: &Reply) {
    match *reply {
        Reply::Done(result, _) => end(Ok(result)),
        Reply::Unmap(_) => end(Ok(0)),
        Reply::Failed(errno) => end(Err(Errno::from_raw_os_error(errno))),
        // The tracer has yet to say where the segment went.
        Reply::Map(_) => {}
        _ => CURRENT.set(None),
    }
}

fn write(fill: impl FnOnce(&mut Line)) {
    let mut line = Line::new();
    fill(&mut line);
    DESTINATION.with_borrow_mut(|it| it.take_if(|path| destination::append(path, &line).is_err()));
}
