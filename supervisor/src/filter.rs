//! Which system calls stop a thread, and how.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::arch::ABIS;
use super::call::{Kind, Syscall};
use crate::seccomp::{self, Filter};

/// Tells our filter's stops from those that a program's own filter asks for.
pub const MARK: u32 = 0x5756;

/// How System V calls come to the tracer. An outer filter's verdict wins if it is more severe.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Way {
    /// Our filter asks for the tracer.
    Trace,
    /// Our filter raises `SIGSYS`, which outranks an outer filter's errno.
    Trap,
    /// Every system call stops before any filter sees it. Nothing else outranks a kill.
    EveryCall,
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Trace => "a seccomp filter stops System V calls",
            Self::Trap => "a seccomp filter traps System V calls",
            Self::EveryCall => "every system call is stopped, which is slow",
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Interception {
    pub way: Way,
    /// The value of `SYSVSHIM_ONLY`.
    pub only: String,
}

impl Interception {
    fn mechanisms(&self) -> impl Iterator<Item = &str> {
        if self.only.is_empty() { "msg,sem,shm" } else { &self.only }.split(',')
    }

    pub fn serves(&self, kind: Kind) -> bool {
        self.mechanisms().any(|name| name == kind.mechanism())
    }

    /// Binds this process, which must be traced already, and all that it starts.
    pub fn install_filter(&self) -> io::Result<()> {
        let watch = libc::SECCOMP_RET_TRACE | MARK;
        let serve = match self.way {
            Way::Trace => watch,
            Way::Trap => libc::SECCOMP_RET_TRAP | MARK,
            Way::EveryCall => return Ok(()),
        };
        let mut filter = Filter::for_system_v(&self.mechanisms().collect::<Vec<_>>(), serve);
        for abi in ABIS {
            for (number, syscall) in abi.syscalls().filter(|it| it.1.is_watched()) {
                let mut call = seccomp::call(abi.audit, number as u32);
                if syscall == Syscall::Mmap {
                    call.push(seccomp::argument(3, libc::MAP_FIXED as u32, libc::MAP_FIXED as u32));
                }
                filter.add(&call, watch);
            }
        }
        filter.install()
    }
}
