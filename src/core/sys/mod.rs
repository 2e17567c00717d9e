//! The system layer: raw system calls, the program's memory, and the processor.
//!
//! The library runs inside someone else's process, possibly before its constructors, in a signal
//! handler, or behind a preload that fakes `stat` and `geteuid`. So nothing here uses the heap or
//! `std::fs`, and system calls bypass libc.

pub mod abi;
pub mod arch;
pub mod counted;
pub mod credentials;
pub mod file;
pub mod life;
pub mod process;
pub mod program;
pub mod text;
pub mod time;
pub mod user;
