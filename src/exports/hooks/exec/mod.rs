//! Starting programs, which must stay on the shim even if they are given a cleared environment.
//!
//! These hooks may run in a vfork child, so they use no heap and take no lock.

pub mod handover;
mod program;
mod scratch;
mod variables;

use crate::clib::Symbols;
use crate::clib::environment::{Strings, environment, strings};
use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;
use libc::{FILE, c_char, c_int, c_void, pid_t};
use program::Program;
use variables::{completed, restore_own};

type Path = *const c_char;

hooks! {
    fn execve[libc::SYS_execve](
        path: Path, arguments: Strings, variables: Strings
    ) -> c_int = |next| {
        // SAFETY: the program passes a valid environment, and so is the completed one.
        unsafe {
            let exec = |variables| next.call_with(path, arguments, variables);
            replacing(Program::at(path), variables, &exec)
        }
    };
    fn execvpe(name: Path, arguments: Strings, variables: Strings) -> c_int = |next| {
        // SAFETY: as for `execve`, and the name is a C string.
        unsafe {
            let exec = |variables| next.call_with(name, arguments, variables);
            replacing(Program::Named(name), variables, &exec)
        }
    };
    fn fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int = |next| {
        // SAFETY: as for `execve`.
        unsafe {
            let exec = |variables| next.call_with(file, arguments, variables);
            replacing(Program::At(file, c"".as_ptr()), variables, &exec)
        }
    };
    fn execveat[libc::SYS_execveat](
        directory: c_int, path: Path, arguments: Strings, variables: Strings, flags: c_int
    ) -> c_int = |next| {
        // SAFETY: as for `execve`.
        unsafe {
            let exec = |variables| next.call_with(directory, path, arguments, variables, flags);
            replacing(Program::At(directory, path), variables, &exec)
        }
    };
    fn execv(path: Path, arguments: Strings) -> c_int = |next| {
        // SAFETY: this is `execve` with the process's own environment, which is a valid list.
        unsafe {
            let exec = |variables| match variables == environment() {
                true => next.call(),
                false => execve::next(path, arguments, variables),
            };
            replacing(Program::at(path), environment(), &exec)
        }
    };
    fn execvp(name: Path, arguments: Strings) -> c_int = |next| {
        // SAFETY: this is `execvpe` with the process's own environment, which is a valid list.
        unsafe {
            let exec = |variables| match variables == environment() {
                true => next.call(),
                false => execvpe::next(name, arguments, variables),
            };
            replacing(Program::Named(name), environment(), &exec)
        }
    };
    fn posix_spawn(
        pid: *mut pid_t, path: Path, actions: *const c_void, attributes: *const c_void,
        arguments: Strings, variables: Strings
    ) -> c_int = |next| {
        // SAFETY: as for `execve`.
        unsafe {
            let spawn = |list| next.call_with(pid, path, actions, attributes, arguments, list);
            starting(Program::at(path), variables, None, &spawn)
        }
    };
    fn posix_spawnp(
        pid: *mut pid_t, name: Path, actions: *const c_void, attributes: *const c_void,
        arguments: Strings, variables: Strings
    ) -> c_int = |next| {
        // SAFETY: as for `execvpe`.
        unsafe {
            let spawn = |list| next.call_with(pid, name, actions, attributes, arguments, list);
            starting(Program::Named(name), variables, None, &spawn)
        }
    };
    fn system(command: Path) -> c_int = |next| {
        restore_own();
        next.call()
    };
    fn popen(command: Path, mode: Path) -> *mut FILE = |next| {
        restore_own();
        next.call()
    };
}

/// Every exec of this process passes through here. `exec` returns only if it fails.
///
/// # Safety
/// As for [`starting`].
unsafe fn replacing(
    program: Program,
    variables: Strings,
    exec: &dyn Fn(Strings) -> c_int,
) -> c_int {
    // SAFETY: passed on to the caller.
    handover::around(&|extra| unsafe { starting(program, variables, extra, exec) })
}

/// Every exec and spawn passes through here.
///
/// # Safety
/// `variables` must be null or a valid list, and a program's name a C string.
unsafe fn starting(
    program: Program,
    variables: Strings,
    extra: Option<&CStr>,
    start: &dyn Fn(Strings) -> c_int,
) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe { completed(Some(program), variables, extra, start) }
}

sysvshim_core::variadic_export!(execl => libc::execv);
sysvshim_core::variadic_export!(execlp => libc::execvp);
sysvshim_core::variadic_export!(execle => exec_with_listed_environment);

unsafe extern "C" fn exec_with_listed_environment(path: Path, arguments: Strings) -> c_int {
    // SAFETY: `execle` takes the environment right after the null pointer that ends the arguments.
    unsafe {
        libc::execve(path, arguments, (*arguments.add(strings(arguments).count() + 1)).cast())
    }
}

/// The variadic forms wrap nothing: they call the others.
pub fn replace_variadic_in(symbols: &Symbols) {
    let unused = AtomicUsize::new(0);
    // SAFETY: each does what libc's function of its name does.
    unsafe {
        symbols.replace("execl", execl as *const () as usize, &unused);
        symbols.replace("execlp", execlp as *const () as usize, &unused);
        symbols.replace("execle", execle as *const () as usize, &unused);
    }
}
