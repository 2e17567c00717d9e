use std::env;

fn main() {
    // Signal handlers and libc's symbol table point into the library, so it can never be unloaded.
    link_with("-Wl,-z,nodelete");
    link_with("-Wl,-Bsymbolic-functions");
    // Every page that start-up touches costs microseconds, and these do nothing for us.
    link_with("-nostartfiles");
    if linker_reads_scripts() {
        link_with(concat!("-T", env!("CARGO_MANIFEST_DIR"), "/layout.ld"));
    }
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=layout.ld");
}

fn link_with(argument: &str) {
    println!("cargo::rustc-link-arg-cdylib={argument}");
}

/// GNU ld and LLVM's lld can read our linker script, but the others cannot.
fn linker_reads_scripts() -> bool {
    let choices = ["RUSTC_LINKER", "CARGO_ENCODED_RUSTFLAGS"].map(env::var);
    let names_another =
        |choice: &str| ["gold", "mold", "wild"].iter().any(|it| choice.contains(it));
    !choices.iter().flatten().any(|choice| names_another(choice))
}
