//! The release build, and C programs compiled on demand.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Supervise;

const C_FLAGS: &[&str] = &["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"];

/// Resolves a path against the top of the checkout.
pub fn project_path(relative: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(relative)
}

/// The release build of the library.
pub fn library() -> PathBuf {
    released("libsysvshim.so")
}

/// The release build of the command-line tool.
pub fn tool() -> PathBuf {
    released("sysvshim")
}

fn released(name: &str) -> PathBuf {
    let path = project_path("target/release").join(name);
    assert!(path.exists(), "{} is missing: run `make` first", path.display());
    path
}

/// Compiles a C file, named from the top of the checkout, and returns the executable.
pub fn compile(source: impl AsRef<Path>) -> PathBuf {
    compile_with(source, &[])
}

/// Like [`compile`], with more compiler arguments, such as `-shared` or `-static`.
///
/// The result is kept until the arguments, the source or a header beside it change.
pub fn compile_with(source: impl AsRef<Path>, arguments: &[&str]) -> PathBuf {
    compile_by("cc", source, arguments)
}

/// Like [`compile_with`], with another compiler.
pub fn compile_by(compiler: &str, source: impl AsRef<Path>, arguments: &[&str]) -> PathBuf {
    let source = project_path(source);
    let fingerprint = fingerprint(&source, &[&[compiler], arguments].concat());
    let directory = project_path(format!("target/c/{fingerprint:016x}"));
    let output = directory.join(source.file_stem().unwrap());
    if output.exists() {
        return output;
    }
    fs::create_dir_all(&directory).unwrap();
    let staging = tempfile::tempdir_in(&directory).unwrap();
    let staged = staging.path().join("output");
    let mut compiler = Command::new(compiler);
    compiler.args(C_FLAGS).arg(&source).args(arguments).arg("-o").arg(&staged);
    compiler.finish().success();
    // Tests compile in parallel. A link appears whole, and leaves an earlier winner in place.
    let linked = fs::hard_link(staged, &output);
    assert!(output.exists(), "cannot create {}: {linked:?}", output.display());
    output
}

fn fingerprint(source: &Path, arguments: &[&str]) -> u64 {
    let siblings = fs::read_dir(source.parent().unwrap()).unwrap();
    let mut inputs: Vec<_> = siblings.map(|entry| entry.unwrap().path()).collect();
    inputs.retain(|path| path == source || path.extension().is_some_and(|end| end == "h"));
    inputs.sort();

    let mut hasher = DefaultHasher::new();
    (source, C_FLAGS, arguments).hash(&mut hasher);
    for input in inputs {
        fs::read(input).unwrap().hash(&mut hasher);
    }
    hasher.finish()
}
