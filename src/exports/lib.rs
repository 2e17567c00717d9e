//! The preloaded library: the twelve System V functions, and the hooks that keep them honest.
//!
//! This layer speaks C: arguments, errno, signals and the process around us. The IPC itself is in
//! `sysvshim-core`. Calls can arrive before the constructor below, after `exit` has begun and from
//! signal handlers, so nothing here depends on initialisation order or on the heap.
//!
//! Each module uses only those below it:
//!
//! 1. `hooks`: the C library's functions that we wrap.
//! 2. `functions`: the twelve System V functions.
//! 3. `attachments`, `trace`: the process's segments, and the log of its calls.
//! 4. `call`: the way into and out of a call.
//! 5. `signals`, `isolation`, `connection`, `config`: the program's handlers, its namespaces, and
//!    its environment.
//! 6. `clib`, `room`: the C library and the loader, and statics.

mod attachments;
mod call;
mod clib;
mod config;
mod connection;
mod functions;
mod hooks;
mod imports;
mod isolation;
mod room;
mod signals;
mod trace;

/// A program that uses no IPC pays only for this. It opens a namespace only to take over an undo.
extern "C" fn start() {
    let config = config::get();
    if clib::environment::is_privileged() {
        clib::environment::remove_all("SYSVSHIM_");
    }
    if !config.is_dormant {
        hooks::fork::register();
        hooks::exec::handover::arrive();
    }
}

#[allow(unsafe_code)]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;
