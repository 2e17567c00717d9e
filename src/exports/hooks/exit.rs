//! A process that exits in good order frees the memory of removed segments that only it has.
//! Nothing depends on this: after a kill or an exec, a later shared memory call does the same.

use crate::attachments::space;
use crate::call::{Cancellation, call};
use libc::c_int;

hooks! {
    fn _exit[libc::SYS_exit_group] | _Exit(status: c_int) -> () = |next| {
        announce();
        next.call();
    };
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = postpone;

/// Other objects' destructors come after ours, and may use the segments.
extern "C" fn postpone() {
    if !space().is_empty() {
        crate::clib::after_destructors(announce);
    }
}

extern "C" fn announce() {
    if !space().is_empty() && space().is_own() {
        let _ = call(Cancellation::NoPoint, |call| space().announce_exit(call));
    }
}
