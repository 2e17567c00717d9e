//! Tells the tool's build script where these sources are, since it builds the library from them.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=sources={}", env!("CARGO_MANIFEST_DIR"));
}
