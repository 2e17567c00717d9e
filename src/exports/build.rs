use std::process::Command;
use std::{env, fs};

fn main() {
    // Signal handlers and libc's symbol table point into the library, so it can never be unloaded.
    link_with("-Wl,-z,nodelete");
    link_with("-Wl,-Bsymbolic-functions");
    // With this, a program that is linked with the library and also preloaded with it gets one copy.
    link_with("-Wl,-soname,libsysvshim.so");
    // Every page that start-up touches costs microseconds, and these do nothing for us.
    link_with("-nostartfiles");
    // These are how lld and GNU ld have code and constants mapped in one step.
    let wishes = ["-Wl,--no-rosegment", "-Wl,-z,noseparate-code"];
    wishes.into_iter().filter(|argument| linker_accepts(argument)).for_each(link_with);
    if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "musl") {
        name_no_libc();
    }
    println!("cargo::rustc-check-cfg=cfg(bionic)");
    println!("cargo::rerun-if-changed=exports/build.rs");
}

fn link_with(argument: &str) {
    println!("cargo::rustc-link-arg-cdylib={argument}");
}

/// Whether an empty library links with `argument`.
fn linker_accepts(argument: &str) -> bool {
    let variable = |name| env::var(name).unwrap_or_default();
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["-", "--crate-type=cdylib", "--target", &variable("TARGET")]);
    rustc.args(["--out-dir", &variable("OUT_DIR"), &format!("-Clink-arg={argument}")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.output().is_ok_and(|output| output.status.success())
}

/// glibc's loader would stop a program whose preload asks for musl by name. So the linker is given
/// an empty C library, and each program's own provides the functions.
fn name_no_libc() {
    let directory = env::var("OUT_DIR").expect("Cargo sets OUT_DIR");
    fs::write(format!("{directory}/libc.so"), "/* A linker script that adds nothing. */\n")
        .expect("the build directory is writable");
    println!("cargo::rustc-link-search=native={directory}");
}
