use std::env;

fn main() {
    // Signal handlers and libc's symbol table point into the library, so it can never be unloaded.
    link_with("-Wl,-z,nodelete");
    link_with("-Wl,-Bsymbolic-functions");
    // Every page that start-up touches costs microseconds, and these do nothing for us.
    link_with("-nostartfiles");
    if has_default_linker() {
        link_with(concat!("-T", env!("CARGO_MANIFEST_DIR"), "/layout.ld"));
    }
    // With a static unwinder, no process has to load libgcc_s for our sake.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=layout.ld");
}

fn link_with(argument: &str) {
    println!("cargo::rustc-link-arg-cdylib={argument}");
}

/// mold and gold cannot read our linker script.
fn has_default_linker() -> bool {
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    env::var_os("RUSTC_LINKER").is_none() && !flags.contains("link")
}
