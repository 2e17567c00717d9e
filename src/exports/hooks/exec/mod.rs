//! Starting programs, which must stay on the shim even if they are given a cleared environment.
//!
//! These hooks may run in a vfork child, so they use no heap and take no lock.

mod scratch;
mod variables;

use crate::clib::Symbols;
use crate::clib::environment::{Strings, environment, strings};
use core::sync::atomic::AtomicUsize;
use libc::{FILE, c_char, c_int, c_void, pid_t};
use variables::{completed, restore_own};

type Path = *const c_char;

hooks! {
    fn execve[libc::SYS_execve] | execvpe(
        path: Path, arguments: Strings, variables: Strings
    ) -> c_int = |next| {
        replacing(path, variables, &|variables| next(path, arguments, variables))
    };
    fn fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int = |next| {
        replacing(c"".as_ptr(), variables, &|variables| next(file, arguments, variables))
    };
    fn execveat[libc::SYS_execveat](
        directory: c_int, path: Path, arguments: Strings, variables: Strings, flags: c_int
    ) -> c_int = |next| {
        replacing(path, variables, &|variables| next(directory, path, arguments, variables, flags))
    };
    fn execv(path: Path, arguments: Strings) -> c_int = |next| {
        replacing(path, environment(), &|variables| match variables == environment() {
            true => next(path, arguments),
            false => execve::next(path, arguments, variables),
        })
    };
    fn execvp(path: Path, arguments: Strings) -> c_int = |next| {
        replacing(path, environment(), &|variables| match variables == environment() {
            true => next(path, arguments),
            false => execvpe::next(path, arguments, variables),
        })
    };
    fn posix_spawn | posix_spawnp(
        pid: *mut pid_t, path: Path, actions: *const c_void, attributes: *const c_void,
        arguments: Strings, variables: Strings
    ) -> c_int = |next| {
        let spawn = |variables| next(pid, path, actions, attributes, arguments, variables);
        starting(path, variables, &spawn)
    };
    fn system(command: Path) -> c_int = |next| {
        restore_own();
        next(command)
    };
    fn popen(command: Path, mode: Path) -> *mut FILE = |next| {
        restore_own();
        next(command, mode)
    };
}

/// Every exec of this process passes through here. `exec` returns only if it fails.
///
/// # Safety
/// As for [`starting`].
unsafe fn replacing(program: Path, variables: Strings, exec: &dyn Fn(Strings) -> c_int) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe { starting(program, variables, exec) }
}

/// Every exec and spawn passes through here.
///
/// # Safety
/// `variables` must be null or a valid list.
unsafe fn starting(_program: Path, variables: Strings, start: &dyn Fn(Strings) -> c_int) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe { completed(variables, None, start) }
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
