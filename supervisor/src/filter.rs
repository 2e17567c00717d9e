//! Which system calls stop a thread, and how.

use std::{fmt, io};

use libc::{MAP_FIXED, O_DIRECTORY, PR_SET_DUMPABLE, SECCOMP_RET_ALLOW};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use sysvshim_core::segment_files::KERNEL_MARK;

use crate::arch::{ABIS, Registers};
use crate::call::{Limit, Syscall};
use crate::seccomp::{Condition, Filter, argument, whole_argument};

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

/// A set of mechanisms, with one bit for each of [`Self::NAMES`].
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Mechanisms(pub u8);

impl Mechanisms {
    const NAMES: [&str; 3] = ["msg", "sem", "shm"];

    /// Reads a value of `SYSVSHIM_ONLY`. One that is empty or faulty leaves nothing to the kernel.
    pub fn parse(list: &[u8]) -> Self {
        let bit = |name| Some(1 << Self::NAMES.iter().position(|it| it.as_bytes() == name)?);
        let bits = list.split(|&byte| byte == b',').try_fold(0, |all, name| Some(all | bit(name)?));
        Self(bits.unwrap_or((1 << Self::NAMES.len()) - 1))
    }

    /// Whether a call or a file in `/proc` belongs to one of them. Its name begins with the
    /// mechanism's.
    pub fn include(self, name: &str) -> bool {
        self.names().any(|mechanism| name.starts_with(mechanism))
    }

    fn names(self) -> impl Iterator<Item = &'static str> {
        (0..).zip(Self::NAMES).filter(move |(at, _)| self.0 >> at & 1 != 0).map(|it| it.1)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Interception {
    pub way: Way,
    pub mechanisms: Mechanisms,
}

impl Interception {
    /// Binds this process, which must be traced already, and all that it starts.
    pub fn install_filter(self) -> io::Result<()> {
        let watch = libc::SECCOMP_RET_TRACE | MARK;
        let serve = match self.way {
            Way::Trace => watch,
            Way::Trap => libc::SECCOMP_RET_TRAP | MARK,
            Way::EveryCall => return Ok(()),
        };
        let mut filter = Filter::default();
        for abi in ABIS {
            for (number, syscall) in abi.syscalls() {
                for exemption in exemptions(syscall) {
                    filter.add(abi.audit, number as u32, &exemption, SECCOMP_RET_ALLOW);
                }
                if let Some(conditions) = watched(syscall) {
                    filter.add(abi.audit, number as u32, &conditions, watch);
                }
            }
        }
        filter.add_system_v(&Vec::from_iter(self.mechanisms.names()), serve);
        filter.install()
    }
}

/// The conditions under which the tracer has to see a call before the kernel makes it.
fn watched(syscall: Syscall) -> Option<Vec<Condition>> {
    use Syscall::*;
    let opens_a_file = |flags| argument(flags, O_DIRECTORY as u32 | OFlags::PATH.bits(), 0);
    Some(match syscall {
        IndirectMmap | Munmap | Mremap | Clone | Clone3 | Fork | Vfork => vec![],
        SetCredentials | Unshare | Setns | Creat | Openat2 => vec![],
        Wait(Limit::Milliseconds(_) | Limit::Timespec { .. }) => vec![],
        Mmap => vec![argument(3, MAP_FIXED as u32, MAP_FIXED as u32)],
        Prctl => vec![argument(0, !0, PR_SET_DUMPABLE as u32)],
        Open => vec![opens_a_file(1)],
        Openat => vec![opens_a_file(2)],
        _ => return None,
    })
}

/// The cases in which a call goes to the kernel unseen, whatever else is said of it.
///
/// The library marks the calls by which it keeps a large segment in the kernel.
///
/// A wait is watched so that the tracer knows when it began. That is needless if it does not wait
/// at all, or if it has no limit and can be told from the thread's registers later.
fn exemptions(syscall: Syscall) -> Vec<Vec<Condition>> {
    const SIGN: u32 = 1 << 31;
    let if_told_later = |unlimited| Registers::OUTLAST_A_CALL.then_some(unlimited).into_iter();
    match syscall {
        Syscall::Wait(Limit::Milliseconds(at)) => if_told_later(vec![argument(at, SIGN, SIGN)])
            .chain([vec![argument(at, !0, 0)]])
            .collect(),
        Syscall::Wait(Limit::Timespec { at, .. }) => {
            if_told_later(whole_argument(at, 0).to_vec()).collect()
        }
        Syscall::Ipc(kind) if kind.mechanism() == "shm" => {
            vec![whole_argument(5, KERNEL_MARK).to_vec()]
        }
        _ => vec![],
    }
}
