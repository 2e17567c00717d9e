//! Putting back the variables that a child's environment lacks.
//!
//! This applies only under `sysvshim run`, which sets a ticket. A child whose environment has an
//! empty `SYSVSHIM_TICKET` is let go. So is one of another word size or processor, but only from the
//! preload, which its loader would refuse with an error.

use super::program::Program;
use super::scratch;
use crate::clib::environment::{Strings, environment, name_of, strings, variable};
use crate::clib::{self, set_errno};
use crate::config::{self, INHERITED, NAMESPACE, STORE, TICKET};
use core::ffi::CStr;
use libc::c_int;
use sysvshim_core::sys::text::Text;

const PRELOAD: &str = "LD_PRELOAD";

/// What a child's environment lacks.
#[derive(Default)]
struct Gaps<'a> {
    /// The pieces of its new `LD_PRELOAD` entry, if that must change.
    preload: Option<[&'a [u8]; 4]>,
    entries: [Option<&'static CStr>; INHERITED.len()],
}

impl Gaps<'_> {
    /// # Safety
    /// As for [`completed`].
    unsafe fn of(program: Option<Program>, variables: Strings) -> Self {
        // SAFETY: passed on to the caller.
        let (config, given) = (config::get(), |name| unsafe { variable(variables, name) });
        if config.request.ticket.is_none() || given(TICKET) == Some(b"") {
            return Self::default();
        }
        let namespace = given(NAMESPACE);
        // A child that names a namespace has made its own choices.
        let is_due = |name| match name {
            _ if namespace.is_none() => true,
            TICKET => namespace == Some(&config.request.name[..]),
            _ => name == STORE,
        };
        let missing = |name| config.entry(name).filter(|_| is_due(name) && given(name).is_none());
        // SAFETY: passed on to the caller.
        let is_wanted = !program.is_some_and(|program| unsafe { program.refuses_preload() });
        Self {
            preload: new_preloads(given(PRELOAD).unwrap_or_default(), is_wanted),
            entries: INHERITED.map(missing),
        }
    }
}

/// The pieces of an entry that adds this library to `preloads`, or takes it out, if that is needed.
fn new_preloads(preloads: &[u8], is_wanted: bool) -> Option<[&[u8]; 4]> {
    let library = clib::own_path().to_bytes();
    let is_us = |path: &&[u8]| *path == library || path.ends_with(b"libsysvshim.so");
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

/// Calls `start` with `variables`, completed if need be, and with `extra` in the place of any entry
/// of its name.
///
/// # Safety
/// `variables` must be null or a valid list, and a program's name a C string.
pub unsafe fn completed(
    program: Option<Program>,
    variables: Strings,
    extra: Option<&CStr>,
    start: &dyn Fn(Strings) -> c_int,
) -> c_int {
    // SAFETY: passed on to the caller.
    let (gaps, given) = unsafe { (Gaps::of(program, variables), strings(variables)) };
    let added = gaps.entries.iter().flatten().copied().chain(extra);
    if gaps.preload.is_none() && added.clone().next().is_none() {
        return start(variables);
    }
    let pieces = gaps.preload.unwrap_or_default();
    let text_words = pieces.iter().map(|piece| piece.len()).sum::<usize>() / size_of::<usize>() + 1;
    // The list also holds the preload's entry and a null pointer.
    let list_words = given.clone().count() + added.clone().count() + 2;
    let result = scratch::with_words(text_words + list_words, |words| {
        let (text, list) = words.split_at_mut(text_words);
        // SAFETY: any word is eight bytes.
        let text = unsafe { text.align_to_mut::<u8>() }.1;
        text.iter_mut().zip(pieces.into_iter().flatten()).for_each(|(to, from)| *to = *from);
        let preload = gaps.preload.and_then(|_| CStr::from_bytes_until_nul(text).ok());
        let replaced = [preload, extra].map(|entry| entry.map(name_of));
        let kept = given.filter(|entry| !replaced.contains(&Some(name_of(entry))));
        let (all, slots) = (kept.chain(added).map(CStr::as_ptr).chain(preload.map(CStr::as_ptr)), &mut list[..list_words - 1]);
        slots.iter_mut().zip(all).for_each(|(slot, entry)| *slot = entry as usize);
        start(list.as_ptr().cast())
    });
    result.unwrap_or_else(|| {
        set_errno(libc::ENOMEM);
        -1
    })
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
    unsafe { completed(None, environment(), None, &restore) };
}
