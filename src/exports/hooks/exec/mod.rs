//! Starting programs, which must stay on the shim even if they are given a cleared environment.
//!
//! These hooks may run in a vfork child, so they use no heap and take no lock.

pub mod handover;
mod program;
mod route;
mod scratch;
mod variables;

use crate::clib::environment::{Strings, environment, strings};
use crate::clib::{Symbols, set_errno};
use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;
use libc::{FILE, c_char, c_int, c_void};
use program::Target;
use variables::restore_own;

type Path = *const c_char;

/// The tool's path and arguments, where the program is to be started through it.
type Detour<'a> = Option<(&'a CStr, Strings)>;

/// An exec or a spawn, as the program asked for it.
struct Start<'a> {
    target: Target,
    arguments: Strings,
    variables: Strings,
    /// Whether it replaces this process, so that a filter installed here binds the new program.
    is_exec: bool,
    /// Makes the call, with this environment.
    launch: &'a dyn Fn(Detour, Strings) -> c_int,
}

hooks! {
    fn execve[libc::SYS_execve](
        path: Path, arguments: Strings, variables: Strings
    ) -> c_int = |next| {
        // SAFETY: the program passes valid lists, and so is the completed environment.
        unsafe {
            let exec = |variables| next.call_with(path, arguments, variables);
            replacing(Target::at(path), arguments, variables, &exec)
        }
    };
    fn execvpe(name: Path, arguments: Strings, variables: Strings) -> c_int = |next| {
        // SAFETY: as for `execve`, and the name is a C string.
        unsafe {
            let exec = |variables| next.call_with(name, arguments, variables);
            replacing(Target::Named(name), arguments, variables, &exec)
        }
    };
    fn fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int = |next| {
        // SAFETY: as for `execve`.
        unsafe {
            let exec = |variables| next.call_with(file, arguments, variables);
            replacing(Target::At(file, c"".as_ptr()), arguments, variables, &exec)
        }
    };
    fn execveat[libc::SYS_execveat](
        directory: c_int, path: Path, arguments: Strings, variables: Strings, flags: c_int
    ) -> c_int = |next| {
        // SAFETY: as for `execve`.
        unsafe {
            let exec = |variables| next.call_with(directory, path, arguments, variables, flags);
            replacing(Target::At(directory, path), arguments, variables, &exec)
        }
    };
    fn execv(path: Path, arguments: Strings) -> c_int = |next| {
        // SAFETY: this is `execve` with the process's own environment, which is a valid list.
        unsafe {
            let exec = |variables| match variables == environment() {
                true => next.call(),
                false => execve::next(path, arguments, variables),
            };
            replacing(Target::at(path), arguments, environment(), &exec)
        }
    };
    fn execvp(name: Path, arguments: Strings) -> c_int = |next| {
        // SAFETY: this is `execvpe` with the process's own environment, which is a valid list.
        unsafe {
            let exec = |variables| match variables == environment() {
                true => next.call(),
                false => execvpe::next(name, arguments, variables),
            };
            replacing(Target::Named(name), arguments, environment(), &exec)
        }
    };
    fn posix_spawn | pidfd_spawn(
        child: *mut c_int, path: Path, actions: *const c_void, attributes: *const c_void,
        arguments: Strings, variables: Strings
    ) -> c_int = |next| {
        // SAFETY: as for `execve`.
        unsafe {
            let spawn = |path, words, list| next.call_with(child, path, actions, attributes, words, list);
            spawning(Target::at(path), arguments, variables, &spawn)
        }
    };
    fn posix_spawnp | pidfd_spawnp(
        child: *mut c_int, name: Path, actions: *const c_void, attributes: *const c_void,
        arguments: Strings, variables: Strings
    ) -> c_int = |next| {
        // SAFETY: as for `execvpe`.
        unsafe {
            let spawn = |name, words, list| next.call_with(child, name, actions, attributes, words, list);
            spawning(Target::Named(name), arguments, variables, &spawn)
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
/// The lists must be null or valid, and a target's name a C string.
unsafe fn replacing(
    target: Target,
    arguments: Strings,
    variables: Strings,
    exec: &dyn Fn(Strings) -> c_int,
) -> c_int {
    let launch = |detour: Detour, variables| match detour {
        // SAFETY: a detour has a valid path and a valid list.
        Some((tool, words)) => unsafe { execve::next(tool.as_ptr(), words, variables) },
        None => exec(variables),
    };
    let start = Start { target, arguments, variables, is_exec: true, launch: &launch };
    handover::around(&|extra| {
        // SAFETY: passed on to the caller.
        unsafe { route::follow(&start, extra) }.unwrap_or_else(|errno| {
            set_errno(errno);
            -1
        })
    })
}

/// Every spawn passes through here. Those functions return an errno instead of setting it.
///
/// # Safety
/// As for [`replacing`].
unsafe fn spawning(
    target: Target,
    arguments: Strings,
    variables: Strings,
    spawn: &dyn Fn(Path, Strings, Strings) -> c_int,
) -> c_int {
    let launch = |detour: Detour, variables| match detour {
        Some((tool, words)) => spawn(tool.as_ptr(), words, variables),
        None => spawn(target.text(), arguments, variables),
    };
    let start = Start { target, arguments, variables, is_exec: false, launch: &launch };
    // SAFETY: passed on to the caller.
    match unsafe { route::follow(&start, None) } {
        // This C library lacks the function.
        Ok(-1) => libc::ENOSYS,
        Ok(errno) | Err(errno) => errno,
    }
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
