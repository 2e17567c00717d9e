//! Seccomp filters. seccompiler's know one ABI and kill for any other, so these are assembled here.

use std::io;
use std::mem::offset_of;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use libc::{seccomp_data, sock_filter, sock_fprog};

/// The kernel's `AUDIT_ARCH_*` values, each with its table of system calls. A 64-bit kernel also
/// takes the calls of its 32-bit sibling.
macro_rules! tables {
    ($($name:ident = $architecture:literal),*) => {
        [$(($architecture, syscalls::$name::Sysno::iter().map(|it| (it.name(), it.id())).collect())),*]
    };
}

fn tables() -> [(u32, Vec<(&'static str, i32)>); 4] {
    tables!(x86_64 = 0xc000_003e, x86 = 0x4000_0003, aarch64 = 0xc000_00b7, arm = 0x4000_0028)
}

/// The x32 ABI sets this bit in the numbers of x86-64.
const X32: u32 = 1 << 30;

/// A word of the call's description, the bits of it that matter, and their value.
pub type Condition = (usize, u32, u32);

/// Allows whatever no rule names.
#[derive(Default)]
pub struct Filter(Vec<sock_filter>);

impl Filter {
    /// Gives a verdict on calls that meet all the conditions. The first that fails jumps past it.
    pub fn add(&mut self, conditions: &[Condition], verdict: u32) {
        for (&(offset, mask, value), remaining) in
            conditions.iter().zip((0..conditions.len() as u8).rev())
        {
            self.0.extend([
                instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0),
                instruction(BPF_ALU | BPF_AND, mask, 0),
                instruction(BPF_JMP | BPF_JEQ, value, 3 * remaining + 1),
            ]);
        }
        self.0.push(instruction(BPF_RET, verdict, 0));
    }

    /// Gives a verdict on the calls of these mechanisms, in every ABI.
    pub fn for_system_v(mechanisms: &[&str], verdict: u32) -> Self {
        let is_chosen = |name: &str| mechanisms.iter().any(|prefix| name.starts_with(prefix));
        let mut filter = Self::default();
        for (architecture, table) in tables() {
            for (name, number) in table {
                let call = masked_call(architecture, !X32, number as u32);
                if is_chosen(name) {
                    filter.add(&call, verdict);
                } else if name == "ipc" {
                    // It makes any of the calls, and the low half of its first argument says which.
                    let kinds = [("sem", 1..=4), ("msg", 11..=14), ("shm", 21..=24)];
                    let chosen = kinds.into_iter().filter(|(prefix, _)| is_chosen(prefix));
                    for operation in chosen.flat_map(|(_, operations)| operations) {
                        filter
                            .add(&[&call[..], &[argument(0, 0xffff, operation)]].concat(), verdict);
                    }
                }
            }
        }
        filter
    }

    /// Binds this process, and all that it starts.
    pub fn install(&self) -> io::Result<()> {
        let mut code = [&self.0[..], &[instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0)]].concat();
        // Only a privileged process may install a filter and still gain privileges by exec.
        install(&mut code).or_else(|_| {
            rustix::thread::set_no_new_privs(true)?;
            install(&mut code)
        })
    }
}

/// The call of this number in one ABI.
pub fn call(architecture: u32, number: u32) -> Vec<Condition> {
    masked_call(architecture, !0, number)
}

fn masked_call(architecture: u32, mask: u32, number: u32) -> Vec<Condition> {
    vec![
        (offset_of!(seccomp_data, nr), mask, number),
        (offset_of!(seccomp_data, arch), !0, architecture),
    ]
}

/// Holds if the low half of an argument, once masked, has this value.
pub fn argument(index: usize, mask: u32, value: u32) -> Condition {
    (offset_of!(seccomp_data, args) + index * size_of::<u64>(), mask, value)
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
