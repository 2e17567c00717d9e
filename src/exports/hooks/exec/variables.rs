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
use sysvshim_core::sys::program::{ANDROID_LIBRARY, LIBRARY, Loader};
use sysvshim_core::sys::text::Text;

/// The loader of a program that cannot be inspected is taken to be like this process's own.
pub const OWN_LOADER: Loader = if cfg!(bionic) { Loader::Android } else { Loader::Glibc };

/// One of the two builds of the library. One is for bionic, and the other for glibc and musl.
#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    Own,
    /// The other build, which lies in the same directory if it is installed.
    Other,
}

impl Library {
    /// A static program passes its preload on to children, which are most likely of our own kind.
    pub fn for_loader(loader: Loader) -> Self {
        match loader {
            Loader::None | Loader::Foreign => Self::Own,
            _ => Self::of_kind(loader == Loader::Android),
        }
    }

    fn at(path: &[u8]) -> Self {
        match path == clib::own_path().to_bytes() {
            true => Self::Own,
            false => Self::of_kind(path.ends_with(ANDROID_LIBRARY.as_bytes())),
        }
    }

    fn of_kind(is_for_bionic: bool) -> Self {
        if is_for_bionic == cfg!(bionic) { Self::Own } else { Self::Other }
    }

    /// Its directory, with a slash at the end, and its name.
    pub fn path(self) -> [&'static [u8]; 2] {
        let own = clib::own_path().to_bytes();
        let name_start = own.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let (directory, name) = own.split_at(name_start);
        let other = if cfg!(bionic) { LIBRARY } else { ANDROID_LIBRARY };
        [directory, if self == Self::Own { name } else { other.as_bytes() }]
    }
}

/// What a child's environment should have. The default is what it was given.
#[derive(Clone, Copy, Default)]
pub struct Wishes<'a> {
    /// Whether it gets the variables that name the namespace.
    pub is_kept: bool,
    /// Which library must be in `LD_PRELOAD`, or that none may be.
    pub preload: Option<Option<Library>>,
    /// Whether it is told that it is supervised or fenced.
    pub is_settled: bool,
    /// Takes the place of any entry of its name.
    pub extra: Option<&'a CStr>,
}

impl Wishes<'_> {
    /// For a child that stays with us. A loader that cannot load the library would say so at length.
    pub fn keeping(has_library: bool, loader: Loader) -> Self {
        let preload = match loader {
            _ if !has_library => Some(None),
            Loader::Foreign => Some(None),
            Loader::Glibc | Loader::None if config::is_enabled_copy(clib::own_path()) => None,
            _ => Some(Some(Library::for_loader(loader))),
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

/// The pieces of an entry that puts `wanted` in the place of any other library of ours in `preloads`,
/// if that is needed.
fn new_preloads(preloads: &[u8], wanted: Option<Library>) -> Option<[&[u8]; 5]> {
    let own = clib::own_path().to_bytes();
    let is_ours = |path: &&[u8]| *path == own || config::is_library(path);
    let [directory, name] = wanted.map(Library::path).unwrap_or_default();
    let (before, after) = match preloads.split(|byte| b": ".contains(byte)).find(is_ours) {
        None if wanted.is_none() => return None,
        None => {
            let separator = if preloads.is_empty() { &b""[..] } else { b":" };
            return Some([b"LD_PRELOAD=", directory, name, separator, preloads]);
        }
        Some(ours) if wanted == Some(Library::at(ours)) => return None,
        Some(ours) => {
            let start = ours.as_ptr().addr() - preloads.as_ptr().addr();
            (&preloads[..start], &preloads[start + ours.len()..])
        }
    };
    Some([b"LD_PRELOAD=", before, directory, name, after])
}

/// How an environment differs from what is wished.
struct Changes<'a> {
    added: [Option<&'a CStr>; INHERITED.len() + 2],
    /// The pieces of a new entry for `LD_PRELOAD`.
    preloads: Option<[&'a [u8]; 5]>,
}

impl<'a> Changes<'a> {
    /// # Safety
    /// As for [`completed`], and the list must last for `'a`.
    #[inline(never)]
    unsafe fn to(variables: Strings, wishes: &Wishes<'a>) -> Self {
        // SAFETY: passed on to the caller.
        let gaps = if wishes.is_kept { unsafe { gaps(variables) } } else { Default::default() };
        let settled = wishes.is_settled.then_some(c"SYSVSHIM_SUPERVISION=on");
        let gaps = gaps.into_iter().flatten();
        let gaps = gaps.filter(|it| settled.map(name_of) != Some(name_of(it)));
        let mut added = gaps.chain(settled).chain(wishes.extra);
        // SAFETY: as above.
        let preloads = unsafe { variable(variables, PRELOAD) }.unwrap_or_default();
        Self {
            added: core::array::from_fn(|_| added.next()),
            preloads: wishes.preload.and_then(|it| new_preloads(preloads, it)),
        }
    }

    fn text_words(&self) -> usize {
        let length: usize = self.preloads.iter().flatten().map(|piece| piece.len()).sum();
        length / size_of::<usize>() + 1
    }

    /// Writes the changed list into `words`, which are zeroed, and returns where it starts. This
    /// has a frame of its own, which is gone before the program is started.
    #[inline(never)]
    fn apply<'g>(&self, given: impl Iterator<Item = &'g CStr>, words: &mut [usize]) -> Strings {
        let (text, list) = words.split_at_mut(self.text_words());
        // SAFETY: any word is eight bytes.
        let text = unsafe { text.align_to_mut::<u8>() }.1;
        let pieces = self.preloads.iter().flatten().copied().flatten();
        text.iter_mut().zip(pieces).for_each(|(to, from)| *to = *from);
        let preload = self.preloads.and_then(|_| CStr::from_bytes_until_nul(text).ok());
        let added = || self.added.iter().flatten().copied().chain(preload);
        let kept = given.filter(|entry| added().all(|it| name_of(it) != name_of(entry)));
        let all = kept.map(CStr::as_ptr).chain(added().map(CStr::as_ptr));
        let last = list.len() - 1;
        list[..last].iter_mut().zip(all).for_each(|(slot, entry)| *slot = entry as usize);
        list.as_ptr().cast()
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
    let (given, changes) = unsafe { (strings(variables), Changes::to(variables, &wishes)) };
    let added = changes.added.iter().flatten().count();
    if changes.preloads.is_none() && added == 0 {
        return Ok(start(variables));
    }
    // The list also holds the preload's entry and a null pointer.
    let count = changes.text_words() + given.clone().count() + added + 2;
    scratch::with_words(count, |words| start(changes.apply(given, words))).ok_or(libc::ENOMEM)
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
        let _ =
            unsafe { completed(environment(), Wishes::keeping(has_library, OWN_LOADER), &restore) };
    }
}
