//! The preloaded library: the twelve System V functions, and the hooks that keep them honest.
//!
//! This layer speaks C: arguments, errno, signals and the process around us. The IPC itself is in
//! `sysvshim-core`. Calls can arrive before the constructor below, after `exit` has begun and from
//! signal handlers, so nothing here depends on initialisation order or on the heap.

mod calls;
mod config;
mod hooks;
mod process;
mod signals;
mod symbols;
mod thread;
mod trace;

/// Opens no namespace: a program that uses no IPC pays only for this.
extern "C" fn start() {
    config::get();
    hooks::fork::register();
}

#[allow(unsafe_code)]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;
