//! `make test` runs a sample of the long tests. `make soak` runs all of them, and adds up their
//! work.

use std::env;
use std::fs::File;
use std::io::Write;

/// Chooses how much to do.
pub fn effort<T>(sampled: T, soak: T) -> T {
    if env::var_os("SOAK").is_some_and(|value| value == "1") { soak } else { sampled }
}

/// Adds to one of the totals that `make soak` prints, through the file that `SOAK_COUNTS` names.
pub fn note_count(count: u64, label: &str) {
    if let Some(path) = env::var_os("SOAK_COUNTS") {
        let line = format!("{count}\t{label}\n");
        File::options().append(true).open(path).unwrap().write_all(line.as_bytes()).unwrap();
    }
}
