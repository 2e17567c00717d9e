use std::env;
use std::process::Command;

fn main() {
    // Signal handlers and libc's symbol table point into the library, so it can never be unloaded.
    link_with("-Wl,-z,nodelete");
    link_with("-Wl,-Bsymbolic-functions");
    // Every page that start-up touches costs microseconds, and these do nothing for us.
    link_with("-nostartfiles");
    // The first two are how lld and GNU ld map code and constants in one step. Other linkers cannot
    // read our script.
    let script = concat!("-T", env!("CARGO_MANIFEST_DIR"), "/layout.ld");
    let wishes = ["-Wl,--no-rosegment", "-Wl,-z,noseparate-code", script];
    wishes.into_iter().filter(|argument| linker_accepts(argument)).for_each(link_with);
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=layout.ld");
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
