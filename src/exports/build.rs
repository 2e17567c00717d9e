fn main() {
    // Signal handlers and libc's symbol table point into the library, so it can never be unloaded.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic-functions");
    // Every page that start-up touches costs each process microseconds, and these do nothing for us.
    println!("cargo::rustc-link-arg-cdylib=-nostartfiles");
    // With a static unwinder, no process has to load libgcc_s for our sake.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    println!("cargo::rerun-if-changed=build.rs");
}
