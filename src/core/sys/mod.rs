//! The system layer: raw system calls, the program's memory, and the processor.
//!
//! The library runs inside someone else's process, possibly before its constructors, in a signal
//! handler, or behind a preload that fakes `stat` and `geteuid`. So nothing here uses the heap or
//! `std::fs`, and system calls bypass libc.

pub mod abi;
pub mod arch;
pub mod counted;
pub mod file;
pub mod futex;
pub mod identity;
pub mod pid_translation;
pub mod process;
pub mod program;
pub mod random;
pub mod robust;
pub mod text;
pub mod time;
pub mod trap;
pub mod turn;
pub mod user;
mod vdso;
