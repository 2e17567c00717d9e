//! Putting back the variables that a child's environment lacks.
//!
//! This applies only under `sysvshim run`, which sets a ticket. A child whose environment has an
//! empty `SYSVSHIM_TICKET` is let go. So is one of another word size or processor, but only from
//! the preload, which its loader would refuse with an error. After `CLONE_NEWIPC`, the variables
//! that name the namespace are replaced, with or without `run`.

use super::program::Program;
use super::scratch;
use crate::clib::environment::{Strings, environment, name_of, strings, variable};
use crate::clib::{self, set_errno};
use crate::config::{self, INHERITED, NAMESPACE, STORE, TICKET};
use crate::isolation;
use core::ffi::CStr;
use libc::c_int;
use sysvshim_core::store::Request;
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
        let (namespace, isolation) = (given(NAMESPACE), isolation::current());
        let is_named = |request: &Request| namespace == Some(&request.name[..]);
        let is_inherited = namespace.is_none_or(<[u8]>::is_empty)
            || is_named(&config.request)
            || isolation::all().any(|it| is_named(&it.request));
        let is_let_go = given(TICKET) == Some(b"");
        let is_kept = config.request.ticket.is_some() && !is_let_go;
        // A child that names a namespace has made its own choices.
        let is_due = |name| match name {
            _ if namespace.is_none() => true,
            TICKET => is_inherited,
            _ => name == STORE,
        };
        let entry = |name| match isolation.and_then(|it| it.entry(name)) {
            Some(_) if name == TICKET && is_let_go => None,
            Some(entry) => Some(entry).filter(|_| is_inherited),
            None => config.entry(name).filter(|_| is_kept && is_due(name) && given(name).is_none()),
        };
        // SAFETY: passed on to the caller.
        let is_wanted = || !program.is_some_and(|program| unsafe { program.refuses_preload() });
        let preload = || new_preloads(given(PRELOAD).unwrap_or_default(), is_wanted());
        Self { preload: is_kept.then(preload).flatten(), entries: INHERITED.map(entry) }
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
