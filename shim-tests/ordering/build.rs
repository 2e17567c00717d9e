//! Copies the core, with its atomics, its clock, its futexes and its copying turned to the model's.

#[allow(dead_code)]
#[path = "src/faults.rs"]
mod faults;

use std::path::{Path, PathBuf};
use std::{env, fs};

const CORE: &str = "../../src/core";

const SUBSTITUTIONS: [(&str, &str); 10] = [
    ("core::sync::atomic", "crate::model::atomic"),
    ("pub mod futex;", "pub use crate::model::futex;"),
    ("pub mod time;", "pub use crate::model::time;"),
    ("rustix::thread::sched_yield", "crate::model::time::lose_turn"),
    ("{ guarded_copy(to, from, length) }", "{ crate::model::atomic::copy(to, from, length) }"),
    (
        "core::ptr::copy(from.as_ptr().cast(), to.as_ptr() as *mut u8, length)",
        "crate::model::atomic::copy(to.as_ptr() as *mut u8, from.as_ptr().cast(), length);",
    ),
    // Another turn of a polling loop shows nothing new, and multiplies the executions.
    ("0..LOCK_SPINS", "0..1"),
    ("0..2 * LOCK_GAP", "0..1"),
    ("0..32u32.div_ceil(stride)", "0..1"),
    // An included file can have no comment of this kind.
    ("//!", "//"),
];

fn main() {
    println!("cargo::rerun-if-changed={CORE}");
    let copy = PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("core");
    let _ = fs::remove_dir_all(&copy);
    let mut uses = [0; SUBSTITUTIONS.len()];
    translate(CORE.as_ref(), &copy, &mut uses);
    for ((old, _), count) in SUBSTITUTIONS.iter().zip(uses) {
        assert!(count > 0, "the core no longer says `{old}`, so the model would miss something");
    }
    for (number, fault) in faults::FAULTS.iter().enumerate() {
        prepare(&copy.join(fault.file), fault.function, number);
    }
}

fn prepare(file: &Path, function: &str, fault: usize) {
    let mut text = fs::read_to_string(file).unwrap();
    let start = ["(", "<"].iter().find_map(|next| text.find(&format!("fn {function}{next}")));
    let start = start.unwrap_or_else(|| panic!("the core has no `{function}` now: see faults.rs"));
    let body = start + text[start..].find("{\n").unwrap() + 2;
    text.insert_str(body, &format!("let _fault = crate::model::fault::enter({fault});\n"));
    fs::write(file, text).unwrap();
}

fn translate(from: &Path, to: &Path, uses: &mut [usize]) {
    if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        for name in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name()) {
            translate(&from.join(&name), &to.join(&name), uses);
        }
        return;
    }
    let mut text = fs::read_to_string(from).unwrap();
    for ((old, new), count) in SUBSTITUTIONS.iter().zip(uses) {
        *count += text.matches(old).count();
        text = text.replace(old, new);
    }
    fs::write(to, text).unwrap();
}
