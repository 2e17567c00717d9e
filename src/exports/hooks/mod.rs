//! The C library functions that we wrap. Each chains to the next definition, so other preloads
//! work on either side of us.
#![allow(unsafe_code)]

#[macro_use]
mod table;

mod cancel;
mod credentials;
mod display;
pub mod exec;
mod exit;
pub mod fork;
mod leader;
mod loader;
mod memory;
mod proc;
mod root;
mod sanitizer;
mod sigaction;
mod syscall;
mod unshare;

table!(
    cancel,
    credentials,
    display,
    exec,
    exit,
    fork,
    leader,
    memory,
    proc,
    root,
    sanitizer,
    sigaction,
    unshare
);
