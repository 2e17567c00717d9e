//! Making a call on behalf of the calling thread.
#![allow(unsafe_code)]

pub mod cancel;
pub mod process;
mod thread;

pub use thread::{
    Cancellation, Scratch, call, cancel_thread, expect_asynchronous_cancellation,
    note_cancel_state, pending_child, scratch, traced,
};
