//! Builds the copy of the library that the tool carries, since `cargo install` installs only
//! executables. The links in `library/` bring the library's sources into the tool's package.
//!
//! Builds in the checkout make the library anyway, so `.cargo/config.toml` turns this off for them.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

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
    let manifest =
        lay_out_workspace(&scratch.join("workspace")).expect("the build directory is writable");
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--release", "--target", &target, "--manifest-path"])
        .arg(manifest)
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

/// Makes a workspace that holds only the library, and returns its manifest. Cargo drops from the
/// lock file the crates that are then unused, and keeps the versions of the others.
fn lay_out_workspace(root: &Path) -> io::Result<PathBuf> {
    let library = Path::new(env!("CARGO_MANIFEST_DIR")).join("library");
    let core = variable("DEP_SYSVSHIM_CORE_SOURCES");
    println!("cargo::rerun-if-changed={}", library.display());
    println!("cargo::rerun-if-changed={core}");

    let _ = fs::remove_dir_all(root);
    fs::create_dir_all(root.join("src"))?;
    symlink(library.join("exports"), root.join("src/exports"))?;
    symlink(core, root.join("src/core"))?;
    fs::copy(library.join("package.toml"), root.join("src/Cargo.toml"))?;
    fs::write(root.join("Cargo.lock"), fs::read(library.join("workspace.lock"))?)?;
    let whole = fs::read_to_string(library.join("workspace.toml"))?;
    let lines = whole.lines().map(|line| match line.split_once(" = ") {
        Some((key @ ("members" | "default-members"), _)) => format!("{key} = [\"src\"]\n"),
        _ => format!("{line}\n"),
    });
    fs::write(root.join("Cargo.toml"), String::from_iter(lines)).map(|()| root.join("Cargo.toml"))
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
