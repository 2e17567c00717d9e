//! AArch64.

use libc::user_regs_struct;
use linux_raw_sys::ptrace::PTRACE_SETREGSET;
use nix::Result;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::{Abi, NATIVE_NUMBERS};
use crate::tracee::request;

const AUDIT: u32 = 0xc000_00b7;
const NT_ARM_SYSTEM_CALL: usize = 0x404;
const NO_CALL: i64 = -1;
const INSTRUCTION: u64 = 4;
/// The register that holds a call's number.
const NUMBER: usize = 8;

static ABI: Abi = Abi::native(AUDIT, &[NATIVE_NUMBERS]);

pub static ABIS: &[&Abi] = &[&ABI];

/// A thread's registers as they were at a system call. Each method starts from those.
#[derive(Clone, Copy)]
pub struct Registers(user_regs_struct);

impl Registers {
    /// Whether a thread's registers still hold a call's number and arguments after the call. Here
    /// the result takes the place of the first argument.
    pub const OUTLAST_A_CALL: bool = false;

    pub fn read(thread: Pid) -> Result<Self> {
        ptrace::getregs(thread).map(Self)
    }

    pub fn arguments(self, _: &Abi) -> [u64; 6] {
        std::array::from_fn(|at| self.0.regs[at])
    }

    /// For a thread that is stopped for a signal: the number and the result of the call that it is
    /// returning from. The registers do not say whether it is returning from one.
    pub fn returning(self) -> Option<(i64, i64)> {
        Some((self.0.regs[NUMBER] as i64, self.0.regs[0] as i64))
    }

    /// The program counter and the stack pointer.
    pub fn place(self) -> [u64; 2] {
        [self.0.pc, self.0.sp]
    }

    pub fn set_stack(self, thread: Pid, sp: u64) -> Result<()> {
        ptrace::setregs(thread, user_regs_struct { sp, ..self.0 })
    }

    /// Replaces the call that the thread is entering, or else steps back to make another.
    pub fn make_call(
        mut self,
        thread: Pid,
        _: &Abi,
        (number, arguments): (i64, [u64; 6]),
        is_entering: bool,
    ) -> Result<()> {
        self.0.regs[..arguments.len()].copy_from_slice(&arguments);
        self.0.regs[NUMBER] = number as u64;
        if is_entering { self.write(thread, number) } else { self.repeat(thread, number) }
    }

    pub fn give_result(mut self, thread: Pid, result: i64) -> Result<()> {
        self.0.regs[0] = result as u64;
        self.write(thread, NO_CALL)
    }

    pub fn repeat(mut self, thread: Pid, _number: i64) -> Result<()> {
        self.0.pc -= INSTRUCTION;
        self.write(thread, NO_CALL)
    }

    /// For a thread that is stopped for a signal: the call fails with `EINTR` if a handler runs.
    /// The kernel sees to that itself when it finds the thread before an interrupted call.
    pub fn repeat_unless_handled(self, thread: Pid, number: i64) -> Result<()> {
        self.repeat(thread, number)
    }

    #[allow(unsafe_code)]
    fn write(mut self, thread: Pid, call: i64) -> Result<()> {
        // At a system call's stops the kernel shows a marker in place of x7, so the saved value
        // may be false.
        self.0.regs[7] = ptrace::getregs(thread)?.regs[7];
        ptrace::setregs(thread, self.0)?;
        let mut call = call as i32;
        let mut place = libc::iovec { iov_base: (&raw mut call).cast(), iov_len: size_of::<i32>() };
        // SAFETY: the kernel reads the one number that `place` describes.
        unsafe { request(PTRACE_SETREGSET, thread, NT_ARM_SYSTEM_CALL, &raw mut place) }
    }
}
