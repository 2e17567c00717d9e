//! Builds the copy of the library that the tool carries, since `cargo install` installs only
//! executables.
//!
//! Builds in the checkout make the library anyway, so `.cargo/config.toml` turns this off for them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let scratch = PathBuf::from(variable("OUT_DIR"));
    let carried = scratch.join("carried.so");
    if option_env!("LIBRARY_IS_BUILT_BESIDE") == Some(env!("CARGO_MANIFEST_DIR")) {
        fs::write(carried, []).expect("the build directory is writable");
    } else {
        fs::copy(build_library(&scratch), carried).expect("the nested build made the library");
    }
}

fn build_library(scratch: &Path) -> PathBuf {
    for input in ["../src", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--release", "--locked", "--package", "libsysvshim", "--target", &target])
        // The outer Cargo holds the lock on its own directories.
        .env("CARGO_TARGET_DIR", scratch)
        .env("CARGO_BUILD_BUILD_DIR", scratch)
        .env("CARGO_ENCODED_RUSTFLAGS", flags_for_a_shared_library())
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("Cargo can be started");
    assert!(status.success(), "the nested build of the library failed");
    scratch.join(target).join("release/libsysvshim.so")
}

/// Rust links statically for musl unless it is told not to, and then makes no shared library.
fn flags_for_a_shared_library() -> String {
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let given = flags.split('\x1f').filter(|flag| !flag.is_empty());
    Vec::from_iter(given.chain(["-Ctarget-feature=-crt-static"])).join("\x1f")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}
