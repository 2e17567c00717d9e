//! `--strict`: a seccomp filter that ends a process whose System V call reaches the kernel.

use std::io;
use std::mem::offset_of;

use anyhow::{Context, Result};
use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use libc::{seccomp_data, sock_filter, sock_fprog};

/// What to say when the program died of the filter's signal.
pub const EXPLANATION: &str = "was ended by SIGSYS, as --strict ends a process whose System V \
    call goes to the kernel; run a dynamically linked build, or drop --strict";

/// The kernel's `AUDIT_ARCH_*` values, each with its table of system calls. A 64-bit kernel also
/// takes the calls of its 32-bit sibling.
macro_rules! tables {
    ($($name:ident = $architecture:literal),*) => {
        [$(($architecture, syscalls::$name::Sysno::iter().map(|it| (it.name(), it.id())).collect())),*]
    };
}

fn tables() -> [(u32, Vec<(&'static str, i32)>); 2] {
    #[cfg(target_arch = "x86_64")]
    return tables!(x86_64 = 0xc000_003e, x86 = 0x4000_0003);
    #[cfg(target_arch = "aarch64")]
    return tables!(aarch64 = 0xc000_00b7, arm = 0x4000_0028);
}

/// The x32 ABI sets this bit in the numbers of x86-64.
const X32: u32 = 1 << 30;

/// A word of the call's description, the bits of it that matter, and their value.
type Condition = (usize, u32, u32);

/// Forbids the calls of these mechanisms to this process and to all that it starts.
pub fn apply(mechanisms: &[&str]) -> Result<()> {
    let mut filter: Vec<_> = forbidden(mechanisms).iter().flat_map(|call| kill_if(call)).collect();
    filter.push(instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    // Only a privileged process may install a filter and still gain privileges by exec.
    install(&mut filter)
        .or_else(|_| {
            rustix::thread::set_no_new_privs(true)?;
            install(&mut filter)
        })
        .context("cannot install a seccomp filter, so drop --strict")
}

fn forbidden(mechanisms: &[&str]) -> Vec<Vec<Condition>> {
    let is_forbidden = |name: &str| mechanisms.iter().any(|prefix| name.starts_with(prefix));
    let mut calls = Vec::new();
    for (architecture, table) in tables() {
        for (name, number) in table {
            let call = vec![
                (offset_of!(seccomp_data, nr), !X32, number as u32),
                (offset_of!(seccomp_data, arch), !0, architecture),
            ];
            if is_forbidden(name) {
                calls.push(call);
            } else if name == "ipc" {
                // It makes any of the calls, and the low half of its first argument says which.
                let kinds = [("sem", 1..=4), ("msg", 11..=14), ("shm", 21..=24)];
                let chosen = kinds.into_iter().filter(|(prefix, _)| is_forbidden(prefix));
                calls.extend(chosen.flat_map(|(_, operations)| operations).map(|operation| {
                    [&call[..], &[(offset_of!(seccomp_data, args), 0xffff, operation)]].concat()
                }));
            }
        }
    }
    calls
}

/// The first condition that fails jumps past the verdict.
fn kill_if(conditions: &[Condition]) -> Vec<sock_filter> {
    let tests = conditions.iter().zip((0..conditions.len() as u8).rev());
    let tests = tests.flat_map(|(&(offset, mask, value), remaining)| {
        [
            instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0),
            instruction(BPF_ALU | BPF_AND, mask, 0),
            instruction(BPF_JMP | BPF_JEQ, value, 3 * remaining + 1),
        ]
    });
    tests.chain([instruction(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0)]).collect()
}

fn instruction(code: u32, operand: u32, skip_if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k: operand }
}

#[allow(unsafe_code)]
fn install(filter: &mut [sock_filter]) -> io::Result<()> {
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads `program`, which describes a live slice.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
