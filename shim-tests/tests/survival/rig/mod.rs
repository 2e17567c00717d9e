//! The machinery: processes that obey a test, a tracer, and scripted scenes to kill them in.

mod actor;
mod files;
mod scene;
mod stage;
mod sweep;
mod tracer;

use std::io::{self, Write};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

pub use actor::{Actor, LONGER_THAN_A_LOOK, PATIENCE};
pub use files::{
    Image, assert_sound, broken_invariants, contents, extent, files_under, fill_disk, footprint,
    free_disk, leftovers, state_file,
};
pub use scene::{Aftermath, Cast, Look, Step};
pub use shim_tests::{Habitat, effort};
pub use stage::{
    Stage, in_each_habitat, on_kernel_and_in_each_habitat, on_many_stages, unshared, with_tmpfs,
};
pub use sweep::{Sweep, Verdict};
pub use tracer::{Fate, SystemCall, Trace, Tracee};

/// The hang time-out for the soak's biggest programs.
pub const LONG_RUN: Duration = Duration::from_secs(1800);

/// At most `most` numbers below `bound`, evenly spread.
pub fn spread(bound: usize, most: usize) -> Vec<usize> {
    let count = bound.min(most);
    (0..count).map(|nth| (2 * nth + 1) * bound / (2 * count)).collect()
}

/// Prints what a test measured, even while Cargo captures its output.
pub fn report(figures: &str) {
    let line = format!("FIGURES {}: {figures}\n", thread::current().name().unwrap());
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// The number before `label` in a victim's output.
pub fn figure(output: &str, label: &str) -> u64 {
    let number = output.lines().find_map(|line| line.strip_suffix(label)?.trim().parse().ok());
    number.unwrap_or_else(|| panic!("no count of {label} in:\n{output}"))
}

/// Compiles one of the programs in `victims/`.
pub fn victim(name: &str) -> PathBuf {
    victim_with(name, &[])
}

pub fn victim_with(name: &str, options: &[&str]) -> PathBuf {
    // Lazy binding would put the loader's instructions into every trace.
    let options = [&["-Wl,-z,now"], options].concat();
    shim_tests::compile_with(format!("shim-tests/tests/survival/victims/{name}.c"), &options)
}
