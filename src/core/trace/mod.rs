//! A log of calls, one to a line, in the manner of strace.
#![allow(unsafe_code)]

mod arguments;
pub mod destination;

use crate::Result;
use crate::sys::arch::system_call;
use crate::sys::text::Text;
use core::fmt::{self, Write};
use libc::{c_long, clockid_t};

/// Has room for the longest line.
pub type Line = Text<800>;

/// A call that has begun.
#[derive(Clone, Copy)]
pub struct Entry {
    thread: i32,
    number: c_long,
    arguments: [usize; 5],
    /// The time of day and the monotonic time at which it began, if times are shown.
    began: Option<[Microseconds; 2]>,
}

impl Entry {
    /// `number` is that of one of the twelve system calls.
    ///
    /// # Safety
    /// What the arguments point to must be the call's to read, for as long as the entry is used.
    pub unsafe fn new(thread: i32, number: c_long, given: &[usize], is_timed: bool) -> Self {
        let arguments = core::array::from_fn(|at| given.get(at).copied().unwrap_or(0));
        let clocks = [libc::CLOCK_REALTIME, libc::CLOCK_MONOTONIC];
        Self { thread, number, arguments, began: is_timed.then(|| clocks.map(Microseconds::on)) }
    }

    /// Writes the line for a call that is about to sleep. It gets another when it returns.
    pub fn write_blocked(&self, line: &mut Line) {
        let _ = self.write_call(line, None);
        line.push(b" <blocked>\n");
    }

    /// Writes the line for a call that has returned.
    pub fn write_finished(&self, line: &mut Line, result: Result<isize>) {
        let _ = self.write_call(line, result.ok());
        let _ = match result {
            Ok(address) if self.number == libc::SYS_shmat => write!(line, " = {address:#x}"),
            Ok(value) => write!(line, " = {value}"),
            Err(errno) => write!(line, " = -1 {}", arguments::errno_name(errno)),
        };
        if let Some([_, began]) = self.began {
            let duration = Microseconds::on(libc::CLOCK_MONOTONIC).0.saturating_sub(began.0);
            let _ = write!(line, " <{}>", Microseconds(duration));
        }
        line.push(b"\n");
    }

    fn write_call(&self, line: &mut Line, returned: Option<isize>) -> fmt::Result {
        write!(line, "[pid {}] ", self.thread)?;
        if let Some([time_of_day, _]) = self.began {
            write!(line, "{time_of_day} ")?;
        }
        // SAFETY: `Entry::new` was promised that these are the call's own arguments.
        unsafe { arguments::write_call(line, self.number, self.arguments, returned) }
    }
}

#[derive(Clone, Copy)]
struct Microseconds(u64);

impl Microseconds {
    /// Asks the kernel, since a preload may be faking libc's clocks.
    fn on(clock: clockid_t) -> Self {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        let arguments = [clock as usize, &raw mut time as usize, 0, 0, 0, 0];
        // SAFETY: the kernel only writes `time`.
        unsafe { system_call(libc::SYS_clock_gettime, arguments) };
        Self(time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000)
    }
}

impl fmt::Display for Microseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:06}", self.0 / 1_000_000, self.0 % 1_000_000)
    }
}
