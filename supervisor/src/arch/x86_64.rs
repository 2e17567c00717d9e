//! x86-64. Its registers serve for 32-bit threads too.

use libc::user_regs_struct;
use nix::Result;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::{Abi, NATIVE_NUMBERS, i386};
use crate::call::Limit::Milliseconds;
use crate::call::Syscall::{self, Creat, Fork, Open, Vfork, Wait};
use crate::tracee::ERESTARTNOHAND;

const AUDIT: u32 = 0xc000_003e;
const NO_CALL: u64 = u64::MAX;
/// The length of `syscall` and of `int 0x80`. The kernel makes `sysenter` return behind the latter.
const INSTRUCTION: u64 = 2;

/// The calls that later processors have dropped.
const OLD_NUMBERS: &[(i64, Syscall)] = &[
    (libc::SYS_fork, Fork),
    (libc::SYS_vfork, Vfork),
    (libc::SYS_open, Open),
    (libc::SYS_creat, Creat),
    (libc::SYS_epoll_wait, Wait(Milliseconds(3))),
];

static ABI: Abi = Abi::native(AUDIT, &[NATIVE_NUMBERS, OLD_NUMBERS]);

pub static ABIS: &[&Abi] = &[&ABI, &i386::ABI];

/// A thread's registers as they were at a system call. Each method starts from those.
#[derive(Clone, Copy)]
pub struct Registers(user_regs_struct);

impl Registers {
    /// Whether a thread's registers still hold a call's number and arguments after the call.
    pub const OUTLAST_A_CALL: bool = true;

    pub fn read(thread: Pid) -> Result<Self> {
        ptrace::getregs(thread).map(Self)
    }

    pub fn arguments(mut self, abi: &Abi) -> [u64; 6] {
        self.slots(abi).map(|slot| *slot)
    }

    /// For a thread that is stopped for a signal: the number and the result of the call that it is
    /// returning from, if it is returning from one.
    pub fn returning(self) -> Option<(i64, i64)> {
        (self.0.orig_rax as i32 >= 0).then_some((self.0.orig_rax as i64, self.0.rax as i64))
    }

    /// The program counter and the stack pointer.
    pub fn place(self) -> [u64; 2] {
        [self.0.rip, self.0.rsp]
    }

    pub fn set_stack(self, thread: Pid, rsp: u64) -> Result<()> {
        ptrace::setregs(thread, user_regs_struct { rsp, ..self.0 })
    }

    /// Replaces the call that the thread is entering, or else steps back to make another.
    pub fn make_call(
        mut self,
        thread: Pid,
        abi: &Abi,
        (number, arguments): (i64, [u64; 6]),
        is_entering: bool,
    ) -> Result<()> {
        self.slots(abi).into_iter().zip(arguments).for_each(|(slot, value)| *slot = value);
        if is_entering {
            ptrace::setregs(thread, user_regs_struct { orig_rax: number as u64, ..self.0 })
        } else {
            self.repeat(thread, number)
        }
    }

    pub fn give_result(self, thread: Pid, result: i64) -> Result<()> {
        ptrace::setregs(
            thread,
            user_regs_struct { orig_rax: NO_CALL, rax: result as u64, ..self.0 },
        )
    }

    pub fn repeat(mut self, thread: Pid, number: i64) -> Result<()> {
        self.0.rip -= INSTRUCTION;
        self.give_result(thread, number)
    }

    /// For a thread that is stopped for a signal: the call fails with `EINTR` if a handler runs.
    pub fn repeat_unless_handled(self, thread: Pid, number: i64) -> Result<()> {
        let (orig_rax, rax) = (number as u64, -ERESTARTNOHAND as u64);
        ptrace::setregs(thread, user_regs_struct { orig_rax, rax, ..self.0 })
    }

    fn slots(&mut self, abi: &Abi) -> [&mut u64; 6] {
        let user_regs_struct { rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, .. } = &mut self.0;
        if abi.audit == AUDIT {
            [rdi, rsi, rdx, r10, r8, r9]
        } else {
            [rbx, rcx, rdx, rsi, rdi, rbp]
        }
    }
}
