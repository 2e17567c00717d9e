//! Seccomp filters. Those of the seccompiler crate know one ABI and kill for any other, so these
//! are assembled here.
//!
//! When a filter is installed, the kernel runs it once for every system call number, to learn which
//! calls are always allowed. So a program starts sooner if each number costs just one comparison.

use std::collections::BTreeMap;
use std::io;
use std::mem::offset_of;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use libc::{SECCOMP_RET_ALLOW, seccomp_data, sock_filter, sock_fprog};

/// Lists the calls of some ABIs, each as its `AUDIT_ARCH_*` value, its name and its number. The
/// number gets the bits that follow `|`.
macro_rules! calls {
    ($($table:ident: $architecture:literal | $bits:expr),*) => {
        std::iter::empty()$(.chain(syscalls::$table::Sysno::iter().map(|call| {
            ($architecture, call.name(), call.id() as u32 | $bits)
        })))*
    };
}

/// Every call that this kernel may take. The x32 ABI sets one bit in the numbers of x86-64.
#[cfg(target_arch = "x86_64")]
fn all_calls() -> impl Iterator<Item = (u32, &'static str, u32)> {
    calls!(x86_64: 0xc000_003e | 0, x86_64: 0xc000_003e | 1 << 30, x86: 0x4000_0003 | 0)
}

/// Every call that this kernel may take.
#[cfg(target_arch = "aarch64")]
fn all_calls() -> impl Iterator<Item = (u32, &'static str, u32)> {
    calls!(aarch64: 0xc000_00b7 | 0, arm: 0x4000_0028 | 0)
}

/// The offset of a word in the call's description, the bits of it that matter, and their value.
pub type Condition = (usize, u32, u32);

/// A filter allows whatever no rule names. Of the rules for one call, the first that applies wins.
#[derive(Default)]
pub struct Filter(BTreeMap<u32, BTreeMap<u32, Vec<sock_filter>>>);

impl Filter {
    /// Gives a verdict on one call of one ABI, if it meets all the conditions.
    pub fn add(&mut self, architecture: u32, number: u32, conditions: &[Condition], verdict: u32) {
        let rules = self.0.entry(architecture).or_default().entry(number).or_default();
        for (&(offset, mask, value), remaining) in
            conditions.iter().zip((0..conditions.len() as u8).rev())
        {
            let mask = instruction(BPF_ALU | BPF_AND, mask, 0);
            rules.extend([load(offset), mask, skip_unless(value, 3 * remaining + 1)]);
        }
        rules.push(instruction(BPF_RET, verdict, 0));
    }

    /// Gives a verdict on the calls of these mechanisms, in every ABI.
    pub fn for_system_v(mechanisms: &[&str], verdict: u32) -> Self {
        let mut filter = Self::default();
        filter.add_system_v(mechanisms, verdict);
        filter
    }

    pub fn add_system_v(&mut self, mechanisms: &[&str], verdict: u32) {
        let is_chosen = |name: &str| mechanisms.iter().any(|prefix| name.starts_with(prefix));
        for (architecture, name, number) in all_calls() {
            if is_chosen(name) {
                self.add(architecture, number, &[], verdict);
            } else if name == "ipc" {
                // It makes any of the calls, and the low half of its first argument says which.
                let kinds = [("sem", 1..=4), ("msg", 11..=14), ("shm", 21..=24)];
                let chosen = kinds.into_iter().filter(|(prefix, _)| is_chosen(prefix));
                for operation in chosen.flat_map(|(_, operations)| operations) {
                    self.add(architecture, number, &[argument(0, 0xffff, operation)], verdict);
                }
            }
        }
    }

    /// Binds this process, and all that it starts.
    pub fn install(&self) -> io::Result<()> {
        let mut code = self.assemble();
        // Only a privileged process may install a filter and still gain privileges by exec.
        install(&mut code).or_else(|_| {
            rustix::thread::set_no_new_privs(true)?;
            install(&mut code)
        })
    }

    fn assemble(&self) -> Vec<sock_filter> {
        let allow = instruction(BPF_RET, SECCOMP_RET_ALLOW, 0);
        let mut code = vec![load(offset_of!(seccomp_data, arch))];
        for (&architecture, calls) in &self.0 {
            let mut block = vec![load(offset_of!(seccomp_data, nr))];
            for (&number, rules) in calls {
                // A rule with conditions falls through if one fails.
                let end = (rules.len() > 1).then_some(allow);
                let length = rules.len() + end.iter().len();
                block.push(skip_unless(number, length.try_into().expect("a call has few rules")));
                block.extend(rules.iter().copied().chain(end));
            }
            block.push(allow);
            // A conditional jump cannot pass more than 255 instructions.
            code.push(sock_filter { jt: 1, ..skip_unless(architecture, 0) });
            code.push(instruction(BPF_JMP | BPF_JA, block.len() as u32, 0));
            code.extend(block);
        }
        code.push(allow);
        code
    }
}

/// Holds if the low half of an argument, once masked, has this value.
pub fn argument(index: usize, mask: u32, value: u32) -> Condition {
    (offset_of!(seccomp_data, args) + index * size_of::<u64>(), mask, value)
}

/// Both conditions hold if an argument has this value in all its 64 bits.
pub fn whole_argument(index: usize, value: u64) -> [Condition; 2] {
    let low = argument(index, !0, value as u32);
    [low, (low.0 + size_of::<u32>(), !0, (value >> 32) as u32)]
}

fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0)
}

fn skip_unless(value: u32, count: u8) -> sock_filter {
    instruction(BPF_JMP | BPF_JEQ, value, count)
}

fn instruction(code: u32, operand: u32, skip_if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k: operand }
}

/// Before Linux 5.16, a filter without `SPEC_ALLOW` turns on costly mitigations of speculation. The
/// flag needs Linux 4.17, and `prctl` serves for earlier kernels.
#[allow(unsafe_code)]
fn install(filter: &mut [sock_filter]) -> io::Result<()> {
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (operation, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW);
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads `program`, which describes a live slice.
    let is_installed = unsafe {
        libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program) == 0
            || libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) == 0
    };
    if is_installed { Ok(()) } else { Err(io::Error::last_os_error()) }
}
