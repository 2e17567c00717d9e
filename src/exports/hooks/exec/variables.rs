//! Putting back the variables that a child's environment lacks.
//!
//! A child stays on its parent's namespace, unless it names another or has an empty
//! `SYSVSHIM_TICKET`. Once the parent has moved or has pinned its namespace, the variables that name
//! the namespace are replaced.

use super::{route, scratch};
use crate::clib;
use crate::clib::environment::{Strings, environment, name_of, strings, variable};
use crate::config::{self, INHERITED, NAMESPACE, PRELOAD, STORE, TICKET};
use crate::isolation;
use core::ffi::CStr;
use libc::c_int;
use sysvshim_core::sys::program::Loader;
use sysvshim_core::sys::text::Text;

/// What a child's environment should have. The default is what it was given.
#[derive(Clone, Copy, Default)]
pub struct Wishes<'a> {
    /// Whether it gets the variables that name the namespace.
    pub is_kept: bool,
    /// Whether the library must be in `LD_PRELOAD`, or must not be.
    pub preload: Option<bool>,
    /// Whether it is told that it is supervised or fenced.
    pub is_settled: bool,
    /// Takes the place of any entry of its name.
    pub extra: Option<&'a CStr>,
}

impl Wishes<'_> {
    /// For a child that stays with us. A loader that cannot load the library would say so at length.
    pub fn keeping(has_library: bool, loader: Loader) -> Self {
        let preload = match loader {
            _ if !has_library => Some(false),
            Loader::Foreign => Some(false),
            Loader::Glibc | Loader::None if config::is_enabled_copy(clib::own_path()) => None,
            _ => Some(true),
        };
        Self { is_kept: true, preload, ..Self::default() }
    }
}

/// The entries that take the place of those in `variables`, or are missing there.
///
/// # Safety
/// As for [`completed`].
unsafe fn gaps(variables: Strings) -> [Option<&'static CStr>; INHERITED.len()] {
    // SAFETY: passed on to the caller.
    let (config, given) = (config::get(), |name| unsafe { variable(variables, name) });
    let namespace = given(NAMESPACE);
    let is_inherited = namespace.is_none_or(|name| name.is_empty() || isolation::is_own(name));
    // A child that names a namespace has made its own choices.
    let is_due = |name| match name {
        _ if namespace.is_none() => true,
        TICKET => is_inherited,
        _ => name == STORE,
    };
    INHERITED.map(|name| match isolation::entry(name) {
        Some(entry) => Some(entry).filter(|_| is_inherited),
        None => config.entry(name).filter(|_| is_due(name) && given(name).is_none()),
    })
}

/// The pieces of an entry that adds this library to `preloads`, or takes it out, if that is needed.
fn new_preloads(preloads: &[u8], is_wanted: bool) -> Option<[&[u8]; 4]> {
    let library = clib::own_path().to_bytes();
    let is_us = |path: &&[u8]| *path == library || config::is_library(path);
    match (preloads.split(|byte| b": ".contains(byte)).find(is_us), is_wanted) {
        (None, true) => {
            let separator = if preloads.is_empty() { &b""[..] } else { b":" };
            Some([b"LD_PRELOAD=", library, separator, preloads])
        }
        (Some(ours), false) => {
            let start = ours.as_ptr().addr() - preloads.as_ptr().addr();
            Some([b"LD_PRELOAD=", &preloads[..start], &preloads[start + ours.len()..], b""])
        }
        _ => None,
    }
}

/// Calls `start` with `variables`, completed if need be. It fails with an errno if there is no
/// memory for that.
///
/// # Safety
/// `variables` must be null or a valid list.
pub unsafe fn completed(
    variables: Strings,
    wishes: Wishes,
    start: &dyn Fn(Strings) -> c_int,
) -> Result<c_int, c_int> {
    // SAFETY: passed on to the caller.
    let (given, preloads) = unsafe { (strings(variables), variable(variables, PRELOAD)) };
    // SAFETY: as above.
    let gaps = if wishes.is_kept { unsafe { gaps(variables) } } else { Default::default() };
    let settled = wishes.is_settled.then_some(c"SYSVSHIM_SUPERVISION=on");
    let added =
        gaps.iter().flatten().copied().filter(|it| settled.map(name_of) != Some(name_of(it)));
    let added = added.chain(settled).chain(wishes.extra);
    let new_preloads = wishes.preload.and_then(|it| new_preloads(preloads.unwrap_or_default(), it));
    if new_preloads.is_none() && added.clone().next().is_none() {
        return Ok(start(variables));
    }
    let pieces = new_preloads.unwrap_or_default();
    let text_words = pieces.iter().map(|piece| piece.len()).sum::<usize>() / size_of::<usize>() + 1;
    // The list also holds the preload's entry and a null pointer.
    let list_words = given.clone().count() + added.clone().count() + 2;
    let result = scratch::with_words(text_words + list_words, |words| {
        let (text, list) = words.split_at_mut(text_words);
        // SAFETY: any word is eight bytes.
        let text = unsafe { text.align_to_mut::<u8>() }.1;
        text.iter_mut().zip(pieces.into_iter().flatten()).for_each(|(to, from)| *to = *from);
        let preload = new_preloads.and_then(|_| CStr::from_bytes_until_nul(text).ok());
        let is_replaced = |name| {
            added.clone().any(|it| name_of(it) == name) || preload.map(name_of) == Some(name)
        };
        let kept = given.filter(|entry| !is_replaced(name_of(entry)));
        let (all, slots) = (
            kept.chain(added.clone()).map(CStr::as_ptr).chain(preload.map(CStr::as_ptr)),
            &mut list[..list_words - 1],
        );
        slots.iter_mut().zip(all).for_each(|(slot, entry)| *slot = entry as usize);
        start(list.as_ptr().cast())
    });
    result.ok_or(libc::ENOMEM)
}

/// `system` and `popen` read the process's own environment, so that is what must be completed.
#[inline(never)]
pub fn restore_own() {
    let restore = |complete: Strings| {
        if complete == environment() {
            return 0;
        }
        for name in INHERITED.into_iter().chain([PRELOAD]) {
            // SAFETY: the list is valid, and a value ends where its entry does. Like `system` and
            // `popen` themselves, `setenv` may allocate.
            unsafe {
                if let Some(value) = variable(complete, name) {
                    let name = Text::<32>::of(name.as_bytes());
                    libc::setenv(name.as_c_str().as_ptr(), value.as_ptr().cast(), 1);
                }
            }
        }
        0
    };
    // SAFETY: the environment is a valid list.
    if let Some(has_library) = route::library_for(unsafe { variable(environment(), TICKET) }) {
        // SAFETY: as above.
        let _ = unsafe {
            completed(environment(), Wishes::keeping(has_library, Loader::Glibc), &restore)
        };
    }
}
