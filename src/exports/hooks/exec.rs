//! Keeping children on the shim when they are started with a cleared environment.
//!
//! This applies only under `sysvshim run`, which sets a ticket. A child whose environment has an
//! empty `SYSVSHIM_TICKET` is let go. These hooks may run in a vfork child, and use only the stack.

use crate::clib::environment::{Strings, environment, strings, value_of, variable};
use crate::config;
use core::ffi::CStr;
use core::fmt::Write;
use libc::{FILE, c_char, c_int, c_void, pid_t};
use once_cell::race::OnceNonZeroUsize;
use sysvshim_core::sys::text::Text;

type Path = *const c_char;

hooks! {
    fn execve | execvpe(path: Path, arguments: Strings, variables: Strings) -> c_int = |next| {
        with_shim(variables, |variables| next(path, arguments, variables))
    };
    fn fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int = |next| {
        with_shim(variables, |variables| next(file, arguments, variables))
    };
    fn execveat(
        directory: c_int, path: Path, arguments: Strings, variables: Strings, flags: c_int
    ) -> c_int = |next| {
        with_shim(variables, |variables| next(directory, path, arguments, variables, flags))
    };
    fn posix_spawn | posix_spawnp(
        pid: *mut pid_t, path: Path, actions: *const c_void, attributes: *const c_void,
        arguments: Strings, variables: Strings
    ) -> c_int = |next| {
        with_shim(variables, |variables| next(pid, path, actions, attributes, arguments, variables))
    };
    fn execv(path: Path, arguments: Strings) -> c_int = |next| {
        let own = environment();
        if lacks_shim(own) { libc::execve(path, arguments, own) } else { next(path, arguments) }
    };
    fn execvp(path: Path, arguments: Strings) -> c_int = |next| {
        let own = environment();
        if lacks_shim(own) { libc::execvpe(path, arguments, own) } else { next(path, arguments) }
    };
    fn system(command: Path) -> c_int = |next| {
        restore_environment();
        next(command)
    };
    fn popen(command: Path, mode: Path) -> *mut FILE = |next| {
        restore_environment();
        next(command, mode)
    };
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

/// The path that this library was loaded from.
fn library() -> &'static [u8] {
    static PATH: OnceNonZeroUsize = OnceNonZeroUsize::new();
    // SAFETY: `dladdr` fills `info` for an address in a loaded object, with a name that the loader
    // keeps for as long as that object.
    unsafe {
        let find = || {
            let mut info: libc::Dl_info = core::mem::zeroed();
            libc::dladdr(library as *const c_void, &mut info);
            core::num::NonZero::new(info.dli_fname as usize).ok_or(())
        };
        PATH.get_or_try_init(find).map_or(b"", |path| CStr::from_ptr(path.get() as Path).to_bytes())
    }
}

/// What a child's environment lacks.
#[derive(Clone, Copy)]
struct Gaps<'a> {
    /// Its other preloads, if we are not among them.
    preload: Option<&'a [u8]>,
    namespace: bool,
    ticket: bool,
}

impl Gaps<'_> {
    /// # Safety
    /// `variables` must be null or a valid list.
    unsafe fn of(variables: Strings) -> Option<Self> {
        let request = &config::get().request;
        request.ticket.as_ref()?;
        // SAFETY: passed on to the caller.
        let value = |name| unsafe { variable(variables, name) };
        let (namespace, ticket) = (value("SYSVSHIM_NAMESPACE"), value("SYSVSHIM_TICKET"));
        let preloads = value("LD_PRELOAD").unwrap_or_default();
        let is_us = |path: &[u8]| path == library() || path.ends_with(b"libsysvshim.so");
        let gaps = Self {
            preload: Some(preloads)
                .filter(|list| !list.split(|byte| b": ".contains(byte)).any(is_us)),
            namespace: namespace.is_none(),
            ticket: ticket.is_none() && namespace.is_none_or(|name| name == &request.name[..]),
        };
        (ticket != Some(b"") && (gaps.preload.is_some() || gaps.namespace || gaps.ticket))
            .then_some(gaps)
    }

    /// The missing `NAME=value` entries, each ending in a NUL.
    fn entries(self) -> Text<8192> {
        let (config, mut text) = (config::get(), Text::new());
        if let Some(others) = self.preload {
            text.push(b"LD_PRELOAD=")
                .push(library())
                .push(&b":"[..others.len().min(1)])
                .push(others)
                .push(b"\0");
        }
        if self.namespace {
            text.push(b"SYSVSHIM_NAMESPACE=").push(&config.request.name).push(b"\0");
        }
        if let Some(ticket) = config.request.ticket.as_ref().filter(|_| self.ticket) {
            text.push(b"SYSVSHIM_TICKET=").push(ticket).push(b"\0");
        }
        if let Some(group) = config.request.group.filter(|_| self.namespace) {
            let _ = write!(text, "SYSVSHIM_GROUP={group}\0");
        }
        if self.namespace && !config.trace.is_empty() {
            text.push(b"SYSVSHIM_TRACE=").push(&config.trace).push(b"\0");
        }
        text
    }
}

fn each_entry(entries: &[u8]) -> impl Iterator<Item = &CStr> + Clone {
    entries
        .split_inclusive(|&byte| byte == 0)
        .filter_map(|entry| CStr::from_bytes_with_nul(entry).ok())
}

/// # Safety
/// As for [`Gaps::of`].
unsafe fn lacks_shim(variables: Strings) -> bool {
    // SAFETY: passed on to the caller.
    unsafe { Gaps::of(variables) }.is_some()
}

/// Calls `start` with `variables`, completed if need be.
///
/// # Safety
/// As for [`Gaps::of`].
unsafe fn with_shim(variables: Strings, start: impl Fn(Strings) -> c_int) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe {
        Gaps::of(variables)
            .map_or_else(|| start(variables), |gaps| complete(strings(variables), gaps, &start))
    }
}

#[inline(never)]
fn complete<'a>(
    given: impl Iterator<Item = &'a CStr> + Clone,
    gaps: Gaps,
    start: &dyn Fn(Strings) -> c_int,
) -> c_int {
    let entries = gaps.entries();
    let kept =
        given.filter(|entry| gaps.preload.is_none() || value_of(entry, "LD_PRELOAD").is_none());
    let all = kept.map(CStr::as_ptr).chain(each_entry(&entries).map(CStr::as_ptr));
    let (mut short, count) = ([0usize; 512], all.clone().count());
    // In a vfork child that goes on to exec, this mapping stays behind in the parent.
    let mut long = (count >= short.len())
        .then(|| memmap2::MmapMut::map_anon((count + 1) * size_of::<usize>()).ok())
        .flatten();
    // SAFETY: any bytes are a `usize`.
    let list = long.as_mut().map_or(&mut short[..], |long| unsafe { long.align_to_mut() }.1);
    let room = list.len() - 1;
    list[..room].iter_mut().zip(all).for_each(|(slot, entry)| *slot = entry as usize);
    start(list.as_ptr().cast())
}

/// `system` and `popen` read the process's own environment, so that is what must be completed.
fn restore_environment() {
    // SAFETY: the environment is a valid list. Like these two functions, `setenv` may allocate.
    unsafe {
        let Some(gaps) = Gaps::of(environment()) else { return };
        for entry in each_entry(&gaps.entries()) {
            let equals = entry.to_bytes().iter().position(|&byte| byte == b'=').unwrap_or(0);
            let name = Text::<32>::of(&entry.to_bytes()[..equals]);
            libc::setenv(name.as_c_str().as_ptr(), entry[equals + 1..].as_ptr(), 1);
        }
    }
}
