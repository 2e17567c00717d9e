//! A process that exits in good order frees the memory of removed segments that only it has.
//! Nothing depends on this: after a kill or an exec, the next shared memory call does the same.

use crate::attachments::space;
use crate::call::{Cancellation, call};
use libc::c_int;
use sysvshim_core::Done;

hooks! {
    fn _exit[libc::SYS_exit_group] | _Exit(status: c_int) -> () = |next| {
        announce();
        next(status);
    };
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = announce;

extern "C" fn announce() {
    if space().is_own() {
        let _ =
            call(Cancellation::NoPoint, |call| call.briefly(|call| space().announce_exit(call)).map(Done::with));
    }
}
