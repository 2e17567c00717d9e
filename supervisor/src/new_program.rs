//! The environment of a program that has just been executed, and has not run yet.

use std::{fs, iter};

use nix::Result;
use nix::errno::Errno;

use crate::arch::{Abi, Registers};
use crate::environment::{NAMING, Variables};
use crate::status;
use crate::tracee::Tracee;

/// Every ABI wants the stack pointer to be a multiple of this at the start.
const ALIGNMENT: u64 = 16;

/// The variables that it was given, unless it is undumpable.
pub fn variables(tracee: &Tracee) -> Option<Variables> {
    let entries = status::inspect(tracee.id(), "environ", fs::read).ok()?;
    Some(Variables::of(entries.split(|&byte| byte == 0)))
}

/// Makes the program's environment name the namespace of `variables`. A supervised program that has
/// unshared passes on the name of the namespace that it left, which a preloaded child would use.
///
/// The stack holds the number of arguments, their addresses, the addresses of the variables, and
/// the auxiliary vector. Each list ends with zero. The lists are moved down, to make room above them
/// for the new entries.
pub fn rename_namespace(tracee: &Tracee, variables: &Variables) -> Result<()> {
    let (registers, memory) = (Registers::read(tracee.id())?, tracee.memory());
    let size = Abi::named(tracee.audit()?).ok_or(Errno::ENOSYS)?.word_size();
    let [_, top] = registers.place();
    let mut stack = (top..).step_by(size).map_while(|at| memory.read_words(at, 1, size).pop());
    let count = stack.next().ok_or(Errno::EFAULT)?;
    let mut lists =
        Vec::from_iter([count].into_iter().chain(stack.by_ref().take(count as usize + 1)));
    let first_variable = lists.len();

    let prefixes = NAMING.map(|name| format!("{name}=").into_bytes());
    let is_naming = |entry| prefixes.iter().any(|it| memory.read(entry, it.len()) == *it);
    lists.extend(stack.by_ref().take_while(|&entry| entry != 0).filter(|&entry| !is_naming(entry)));
    lists.push(0);
    while let (Some(kind), Some(value)) = (stack.next(), stack.next()) {
        lists.extend([kind, value]);
        if kind == 0 {
            break;
        }
    }

    let mut bottom = top;
    for (name, prefix) in iter::zip(NAMING, &prefixes) {
        let entry = [prefix, variables.get(name).unwrap_or_default(), b"\0"].concat();
        bottom -= entry.len() as u64;
        memory.write(bottom, &entry)?;
        lists.insert(first_variable, bottom);
    }
    let bytes =
        Vec::from_iter(lists.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size)));
    bottom = (bottom - bytes.len() as u64) / ALIGNMENT * ALIGNMENT;
    memory.write(bottom, &bytes)?;
    registers.set_stack(tracee.id(), bottom)
}
