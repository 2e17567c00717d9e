//! What the tests share: built artifacts, scratch namespaces, and ways to run a real process.
//!
//! ```no_run
//! use shim_tests::{Namespace, Supervise, compile, on_kernel};
//!
//! let program = compile("c-tests/msg.c");
//! let namespace = Namespace::new();
//! let case = "type_zero_takes_the_oldest";
//! let expected = on_kernel(&program).arg(case).finish().success();
//! assert_eq!(namespace.preload(&program).arg(case).finish().success(), expected);
//! ```
//!
//! Everything here panics on failure, as a test would.

mod artifacts;
mod c_program;
mod confine;
mod fixtures;
mod habitat;
mod namespace;
mod prerequisites;
mod soak;
mod supervise;

pub use artifacts::{compile, compile_by, compile_with, library, project_path, tool};
pub use c_program::CProgram;
pub use confine::{Confine, SYSTEM_V_CALLS};
pub use fixtures::Fixture;
pub use habitat::Habitat;
pub use namespace::{Namespace, on_kernel, public_directory, sysvshim};
pub use prerequisites::{is_root, missing_package, note_skip};
pub use soak::{effort, note_count};
pub use supervise::{HANG_TIMEOUT, Outcome, Running, Supervise, wait_until};
