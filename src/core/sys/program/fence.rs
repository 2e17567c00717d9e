//! The last resort for a program that can be neither preloaded nor supervised: a seccomp filter that
//! fails its System V calls, so that they never reach the kernel's objects.
#![allow(unsafe_code)]

use crate::sys::arch::system_call;
use core::mem::offset_of;
use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use libc::{seccomp_data, sock_filter, sock_fprog};

/// A run of call numbers: its ABI, as the kernel's `AUDIT_ARCH_*` value, its first and last number,
/// and the mechanism that it belongs to. `ipc` makes the calls of all three.
type Calls = (u32, u32, u32, &'static str);

#[cfg(target_arch = "x86_64")]
const CALLS: [Calls; 10] = {
    const X86_64: u32 = 0xc000_003e;
    const I386: u32 = 0x4000_0003;
    [
        (X86_64, 68, 71, "msg"),
        (X86_64, 64, 66, "sem"),
        (X86_64, 220, 220, "sem"),
        (X86_64, 29, 31, "shm"),
        (X86_64, 67, 67, "shm"),
        (I386, 117, 117, "ipc"),
        (I386, 399, 402, "msg"),
        (I386, 393, 394, "sem"),
        (I386, 420, 420, "sem"),
        (I386, 395, 398, "shm"),
    ]
};

#[cfg(target_arch = "aarch64")]
const CALLS: [Calls; 8] = {
    const AARCH64: u32 = 0xc000_00b7;
    const ARM: u32 = 0x4000_0028;
    [
        (AARCH64, 186, 189, "msg"),
        (AARCH64, 190, 193, "sem"),
        (AARCH64, 194, 197, "shm"),
        (ARM, 301, 304, "msg"),
        (ARM, 298, 300, "sem"),
        (ARM, 312, 312, "sem"),
        (ARM, 420, 420, "sem"),
        (ARM, 305, 308, "shm"),
    ]
};

/// The x32 ABI sets this bit in the numbers of x86-64.
const X32: u32 = 1 << 30;
const RULE: usize = 7;

/// Makes the calls of the mechanisms that `is_served` accepts fail with `EACCES`, for this thread
/// and for all that it starts. Returns false if the system has no such filters.
#[cold]
#[inline(never)]
pub fn raise(is_served: &dyn Fn(&str) -> bool) -> bool {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let mut filter = [step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0); CALLS.len() * RULE + 1];
    let fenced = CALLS.iter().filter(|(.., mechanism)| *mechanism == "ipc" || is_served(mechanism));
    for (rule, &(abi, first, last, _)) in filter.as_chunks_mut::<RULE>().0.iter_mut().zip(fenced) {
        // Each test that fails jumps to the next rule.
        *rule = [
            load(offset_of!(seccomp_data, arch)),
            step(BPF_JMP | BPF_JEQ, abi, 0, 5),
            load(offset_of!(seccomp_data, nr)),
            step(BPF_ALU | BPF_AND, !X32, 0, 0),
            step(BPF_JMP | BPF_JGE, first, 0, 2),
            step(BPF_JMP | BPF_JGT, last, 1, 0),
            step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EACCES as u32, 0, 0),
        ];
    }
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (option, mode) = (libc::PR_SET_SECCOMP as usize, libc::SECCOMP_MODE_FILTER as usize);
    let arguments = [option, mode, &raw const program as usize, 0, 0, 0];
    // SAFETY: the kernel only reads `program`, which describes a live array.
    let install = || unsafe { system_call(libc::SYS_prctl, arguments) };
    // Only a privileged process may install a filter and still gain privileges by exec.
    match install() {
        failure if failure == -i64::from(libc::EACCES) => {
            rustix::thread::set_no_new_privs(true).is_ok() && install() == 0
        }
        result => result == 0,
    }
}
