//! Following attachments through `munmap`, `mremap` and `mmap` with `MAP_FIXED`, and letting
//! `mprotect` make them executable.
//!
//! A process with no attachment pays one load. One with attachments searches its table, and takes a
//! lock only when it touches one of them: allocators call these functions with their own locks
//! held.

use crate::attachments;
use crate::call::{Cancellation, call, space};
use crate::clib::{errno, set_errno};
use libc::{c_int, off_t, size_t};
use sysvshim_core::Phase;
use sysvshim_core::address_space::{Change, core_dump};

const FAILED: usize = usize::MAX;

hooks! {
    fn munmap[libc::SYS_munmap](start: usize, length: size_t) -> c_int = |next| {
        following(|| Change::unmap(start, length), || next.call() as usize) as c_int
    };
    fn mmap[libc::SYS_mmap] | mmap64(
        start: usize, length: size_t, protection: c_int, flags: c_int, file: c_int, offset: off_t
    ) -> usize = |next| {
        let start = mapping(start, length, flags, || next.call());
        if start != FAILED && flags & (libc::MAP_SHARED | libc::MAP_ANONYMOUS) == libc::MAP_SHARED {
            core_dump::note_shared_mapping(start, length, file);
        }
        start
    };
    fn mprotect[libc::SYS_mprotect](start: usize, length: size_t, protection: c_int) -> c_int = |next| {
        match next.call() {
            -1 if protection & libc::PROT_EXEC != 0 && allow_execution(start, length) => next.call(),
            result => result,
        }
    };
    // The last argument is variadic, and garbage unless the flags call for it.
    fn mremap[libc::SYS_mremap](
        start: usize, length: size_t, new_length: size_t, flags: c_int, target: usize
    ) -> usize = |next| {
        following(|| Change::remap(start, length, new_length, flags, target), || next.call())
    };
}

#[inline]
fn mapping(start: usize, length: usize, flags: c_int, make: impl Fn() -> usize) -> usize {
    if flags & libc::MAP_FIXED != 0 {
        return following(|| Change::unmap(start, length), make);
    }
    // An attachment that is recorded where the kernel finds room was unmapped behind our back.
    match make() {
        FAILED => FAILED,
        start => following(|| Change::unmap(start, length), || start),
    }
}

/// Follows a refused `mprotect`. Returns whether it is worth trying again.
#[cold]
fn allow_execution(start: usize, length: usize) -> bool {
    let range = Change::unmap(start, length);
    if errno() != libc::EACCES || !space().is_concerned_by(&range) {
        return false;
    }
    let has_moved = call(Cancellation::NoPoint, |call| space().allow_execution(call, &range));
    set_errno(libc::EACCES);
    has_moved == Ok(true)
}

/// Has `make` make the program's call. If that concerns an attachment, it records the effect.
#[inline]
fn following(change: impl Fn() -> Change, make: impl Fn() -> usize) -> usize {
    let is_concerned = !space().is_empty()
        && space().is_concerned_by(&change())
        && crate::signals::gate().phase() == Phase::Outside;
    if is_concerned { follow(change(), &make) } else { make() }
}

#[inline(never)]
fn follow(change: Change, make: &dyn Fn() -> usize) -> usize {
    let outcome = attachments::edit(|| {
        let mut outcome = (FAILED, 0);
        space().follow(change, || {
            outcome = (make(), errno());
            Some(outcome.0).filter(|&result| result != FAILED)
        });
        outcome
    });
    let Ok((result, errno)) = outcome else { return make() };
    set_errno(errno);
    result
}
