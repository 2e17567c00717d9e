//! The one rule at every exec and spawn, for a program that the preload cannot reach.
//!
//! If its code makes no System V call, it runs untouched. Otherwise it is started through the tool,
//! which supervises it. Where there is no tool, a filter fails its calls. Where that cannot be had
//! either, it does not start. So its calls never reach the kernel's objects.

use super::variables::{Library, OWN_LOADER, Wishes, completed};
use super::{Start, scratch};
use crate::clib::environment::{Strings, strings, variable};
use crate::clib::own_path;
use crate::config::{self, NAMESPACE, TICKET};
use crate::hooks::root;
use crate::isolation;
use core::ffi::{CStr, c_int};
use rustix::fs::{Access, access, fstat, stat};
use sysvshim_core::store::Absence;
use sysvshim_core::store::location::{machine, vet_path};
use sysvshim_core::sys::program::{Loader, Obstacle, Program, SUPERVISION, fence};
use sysvshim_core::sys::text::{Escaped, Path, warn};
use sysvshim_core::sys::{counted::with_spare, identity};

/// Starts a program. It returns what `start.launch` does, or an errno if that is not called.
///
/// # Safety
/// The lists of `start` must be null or valid, and its target fit to be inspected.
pub unsafe fn follow(start: &Start, extra: Option<&CStr>) -> Result<c_int, c_int> {
    // SAFETY: passed on to the caller.
    let given = |name| unsafe { variable(start.variables, name) };
    let launch = |wishes| {
        // SAFETY: as above.
        unsafe { completed(start.variables, wishes, &|list| (start.launch)(None, list)) }
    };
    let Some(has_library) = library_for(given(TICKET)) else {
        return launch(Wishes { extra, ..Wishes::default() });
    };
    isolation::pin_unless_given(given("TMPDIR"));
    // SAFETY: as above.
    let program = unsafe { start.target.inspect() };
    let loader = program.as_ref().map_or(OWN_LOADER, |it| it.loader);
    let has_library = has_library && (Library::for_loader(loader) == Library::Own || has_other());
    let wishes = Wishes { extra, ..Wishes::keeping(has_library, loader) };
    let obstacle = program.as_ref().and_then(|it| obstacle(it, has_library, given(NAMESPACE)));
    let (Some(program), Some(obstacle)) = (program, obstacle) else { return launch(wishes) };
    if has_library && !matches!(obstacle, Obstacle::Privileged(_)) {
        // It may be a launcher like gosu, which changes user without our seeing it.
        isolation::pin();
    }
    let inherited =
        config::get().entry(SUPERVISION).map(|it| &it.to_bytes()[SUPERVISION.len() + 1..]);
    let is_settled = given(SUPERVISION).or(inherited).is_some_and(|value| !value.is_empty());
    if is_settled || !program.makes_calls(obstacle, given("LD_LIBRARY_PATH").unwrap_or_default()) {
        drop(program);
        return launch(wishes);
    }
    // SAFETY: as above, and the target has been found.
    unsafe { divert(start, program, obstacle, wishes) }
}

/// Whether a child can load the library. `None` means that the child is to be left alone.
pub fn library_for(ticket: Option<&[u8]>) -> Option<bool> {
    let (config, library) = (config::get(), own_path());
    if config.is_dormant || ticket == Some(b"") {
        return None;
    }
    if access(library, Access::READ_OK).is_err() {
        let is_disabled = config::is_enabled_copy(library) && !root::has_changed();
        return (!is_disabled).then_some(false);
    }
    // `run` vouched for the path, but a cleaner may have freed it for a stranger since.
    let is_from_run = config.request.ticket.is_some() && library.to_bytes().starts_with(b"/");
    Some(!is_from_run || vet_path(library.to_bytes()).is_ok())
}

/// Whether the library for the other kind of loader lies beside this one, and can be trusted.
#[cold]
#[inline(never)]
fn has_other() -> bool {
    let [directory, name] = Library::Other.path();
    with_spare(|path: &mut Path| {
        path.push(directory).push(name);
        let is_from_run = config::get().request.ticket.is_some();
        access(path.as_c_str(), Access::READ_OK).is_ok() && (!is_from_run || vet_path(path).is_ok())
    })
}

fn obstacle(program: &Program, has_library: bool, namespace: Option<&[u8]>) -> Option<Obstacle> {
    let linkage = program.linkage().filter(|&it| has_library || it != Obstacle::Go);
    let linkage = linkage.or((!has_library).then_some(Obstacle::NoLibrary));
    let Some(privilege) = program.privilege() else { return linkage };
    // After `enable` it gets the library all the same, but obeys no variable.
    let request = isolation::request();
    let is_served = request.is_enabled
        && linkage.is_none()
        && program.loader == Loader::Glibc
        && namespace.is_none_or(|name| name.is_empty() || machine::is_at(name))
        && request.directory(Absence::Refuse).is_ok_and(|it| machine::is_at(&it));
    (!is_served).then_some(privilege)
}

/// Deals with a program whose calls would go to the kernel.
///
/// # Safety
/// As for [`follow`], and `program` must be what the target was found to be.
#[cold]
#[inline(never)]
unsafe fn divert(
    start: &Start,
    program: Program,
    obstacle: Obstacle,
    wishes: Wishes,
) -> Result<c_int, c_int> {
    let divert = |tool: &mut Path, path: &CStr| {
        let has_tool = find_tool(tool).is_some();
        let same = |it: rustix::fs::Stat| (it.st_dev, it.st_ino);
        let is_tool =
            has_tool && stat(tool.as_c_str()).map(same) == fstat(program.file()).map(same);
        let introduction = program.introduction();
        drop(program);
        let launch = |wishes, detour| {
            // SAFETY: passed on to the caller.
            unsafe { completed(start.variables, wishes, &|list| (start.launch)(detour, list)) }
        };
        // One that may not be executed fails by itself, with the right errno.
        if is_tool || access(path, Access::EXEC_OK).is_err() {
            return launch(wishes, None);
        }
        let (name, fact) = (Escaped(path.to_bytes()), obstacle.fact());
        let wishes = Wishes { is_settled: true, ..wishes };
        if matches!(obstacle, Obstacle::Privileged(_)) && !identity::may_supervise_privileged() {
            warn(format_args!("{introduction}{name} {fact}{}", Obstacle::PRIVILEGED_CALLS));
        } else if has_tool {
            let words = [tool.as_c_str(), c"launch", c"--", path];
            // SAFETY: as above.
            return unsafe {
                prefixed(words, start.arguments, &|list| launch(wishes, Some((words[0], list))))
            };
        } else if start.is_exec
            && fence::raise(&|mechanism| config::get().serves(mechanism.as_bytes()))
        {
            warn(format_args!(
                "warning: {introduction}{name} {fact}, so its System V calls will fail; {NO_TOOL}"
            ));
            return launch(wishes, None);
        } else {
            warn(format_args!(
                "{introduction}{name} {fact} and makes System V calls, so it is not started; {NO_TOOL}"
            ));
        }
        Err(libc::EACCES)
    };
    // SAFETY: passed on to the caller.
    unsafe { start.target.with_path(|path| with_spare(|tool| divert(tool, path))) }
}

const NO_TOOL: &str = "make the library and the sysvshim tool visible to it at their usual paths, \
    or leave it to the kernel with `env LD_PRELOAD= SYSVSHIM_TICKET=`";

/// The tool is beside the library, or in PREFIX/bin if that is in PREFIX/lib/sysvshim.
fn find_tool(tool: &mut Path) -> Option<()> {
    let library = own_path().to_bytes();
    let directory = &library[..library.iter().rposition(|&byte| byte == b'/')?];
    match directory.strip_suffix(b"/lib/sysvshim") {
        Some(prefix) => tool.push(prefix).push(b"/bin/sysvshim"),
        None => tool.push(directory).push(b"/sysvshim"),
    };
    access(tool.as_c_str(), Access::EXEC_OK).ok().and_then(|()| vet_path(tool).ok())
}

/// Calls `f` with a list of `words` and then `arguments`.
///
/// # Safety
/// `arguments` must be null or a valid list.
unsafe fn prefixed(
    words: [&CStr; 4],
    arguments: Strings,
    f: &dyn Fn(Strings) -> Result<c_int, c_int>,
) -> Result<c_int, c_int> {
    // SAFETY: passed on to the caller.
    let all = words.into_iter().chain(unsafe { strings(arguments) });
    let result = scratch::with_words(all.clone().count() + 1, |list| {
        list.iter_mut().zip(all).for_each(|(slot, word)| *slot = word.as_ptr() as usize);
        f(list.as_ptr().cast())
    });
    result.unwrap_or(Err(libc::ENOMEM))
}
