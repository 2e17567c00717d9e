//! Fork. A child gets its own thread slot at its first call, and no undo adjustments; what needs
//! doing here is to count its attachments.
//!
//! That is done in fork handlers, since `daemon` and `forkpty` fork without passing a hook. Ours
//! are registered before any other, and so run closest to the system call: whatever the others
//! attach or detach is counted as it would be without a fork. Nothing is held from one handler to
//! the next.

use crate::attachments;
use crate::call::{Cancellation, call, pending_child, process, space};
use crate::clib::{ForkHandler, at_fork, errno, pass_on_at_fork, set_errno};
use core::mem::transmute;
use core::sync::atomic::{AtomicBool, Ordering::AcqRel};
use libc::{c_int, c_void, pid_t};
use sysvshim_core::{PendingChild, View};

hooks! {
    fn fork() -> pid_t = |next| naming_child(|| next.call());
    // Unlike `fork`, this runs no fork handlers.
    fn _Fork() -> pid_t = |next| without_handlers(|| next.call());
    // glibc's `pthread_atfork` calls this. Other objects' constructors may run before ours.
    fn __register_atfork(prepare: usize, parent: usize, child: usize, owner: usize) -> c_int = |next| {
        register();
        next.call()
    };
    fn pthread_atfork(prepare: usize, parent: usize, child: usize) -> c_int = |next| {
        register();
        // SAFETY: the program passes three functions without arguments, or null pointers.
        let handlers = unsafe { transmute::<[usize; 3], [ForkHandler; 3]>([prepare, parent, child]) };
        pass_on_at_fork(handlers, || next.call())
    };
}

pub fn register() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, AcqRel) {
        at_fork([Some(prepare), Some(in_parent), Some(in_child)]);
    }
}

/// Whether a `clone` with these flags gives its child attachments of its own.
pub fn copies_attachments(flags: i64) -> bool {
    flags & i64::from(libc::CLONE_VM) == 0 && !space().is_empty()
}

/// Makes a `clone`, whose child runs the function `start` and never returns here.
///
/// # Safety
/// `clone` must pass its function and argument on to libc's, with `flags`.
pub unsafe fn by_clone(
    flags: i64,
    start: *const c_void,
    argument: *mut c_void,
    clone: impl FnOnce(*const c_void, *mut c_void) -> pid_t,
) -> pid_t {
    type Start = unsafe extern "C" fn(*mut c_void) -> c_int;
    unsafe extern "C" fn arrive(program: *mut c_void) -> c_int {
        in_child();
        // SAFETY: the child has a copy of its parent's stack, and the program vouches for `start`.
        unsafe {
            let (start, argument) = program.cast::<(*const c_void, *mut c_void)>().read();
            transmute::<*const c_void, Start>(start)(argument)
        }
    }
    let (arrive, mut program) = (arrive as *const c_void, (start, argument));
    if start == arrive || !copies_attachments(flags) {
        return clone(start, argument);
    }
    without_handlers(|| clone(arrive, (&raw mut program).cast()))
}

/// Makes a `fork` that runs no handlers.
pub fn without_handlers(fork: impl FnOnce() -> pid_t) -> pid_t {
    naming_child(|| {
        prepare();
        let pid = fork();
        if pid == 0 {
            in_child()
        } else {
            in_parent()
        }
        pid
    })
}

/// Makes a `fork` that runs the handlers, and tells the namespace what came of it.
fn naming_child(fork: impl FnOnce() -> pid_t) -> pid_t {
    // A signal handler can fork within a fork.
    let outer = pending_child().take();
    let pid = fork();
    match pid {
        0 => tell(outer, PendingChild::close),
        1.. => tell(pending_child().replace(outer), |child, view| child.note_birth(view, pid)),
        _ => tell(pending_child().replace(outer), PendingChild::close),
    }
    pid
}

fn tell(child: Option<PendingChild>, news: impl FnOnce(PendingChild, View)) {
    if let Some(child) = child
        && let Some(namespace) = process::open_namespace()
    {
        news(child, namespace.view());
    }
}

extern "C" fn prepare() {
    let count_for_child = || call(Cancellation::NoPoint, |call| space().prepare_fork(call)).ok();
    let saved = errno();
    pending_child().set(if space().is_empty() { None } else { count_for_child() });
    set_errno(saved);
    crate::signals::block_for_fork();
}

extern "C" fn in_parent() {
    tell(pending_child().get(), PendingChild::note_fork);
    crate::signals::unblock_after_fork();
}

extern "C" fn in_child() {
    process::forked();
    crate::call::cancel::forked();
    crate::signals::forked();
    super::exec::handover::forked();
    let (child, saved) = (pending_child().get(), errno());
    if child.is_some() || !space().is_empty() {
        space().inherit(child);
        let _ = attachments::adopt();
        pending_child().set(None);
    }
    set_errno(saved);
    crate::signals::unblock_after_fork();
}
