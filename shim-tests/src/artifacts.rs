//! The release build, and C programs compiled on demand.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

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

/// `cargo test` does not make the release build, so the first test that needs it brings it up to
/// date. Cargo is not started while the build is fresh, so prebuilt tests run without it.
fn released(name: &str) -> PathBuf {
    static BUILD: OnceLock<Result<(), String>> = OnceLock::new();
    let directory = project_path("target/release");
    let build = BUILD.get_or_init(|| {
        let mut artifacts = ["libsysvshim.so", "sysvshim"].into_iter();
        if artifacts.all(|it| is_fresh(&directory.join(it))) { Ok(()) } else { build_release() }
    });
    if let Err(why) = build {
        panic!("the release build is out of date, and building it failed:\n{why}");
    }
    directory.join(name)
}

/// Whether the artifact is newer than the sources that Cargo lists beside it, and their manifests.
fn is_fresh(artifact: &Path) -> bool {
    let modified = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    let (Some(built), Ok(rule)) =
        (modified(artifact), fs::read_to_string(artifact.with_extension("d")))
    else {
        return false;
    };
    // The rule is in make's syntax, where a backslash protects a space in a path.
    let rule = rule.replace("\\ ", "\0");
    let mut sources =
        rule.split_whitespace().skip(1).map(|it| PathBuf::from(it.replace('\0', " ")));
    let root = project_path("");
    sources.all(|source| {
        let directories = source.ancestors().take_while(|it| it.starts_with(&root));
        let manifests = directories.flat_map(|it| ["Cargo.toml", "Cargo.lock"].map(|n| it.join(n)));
        source.starts_with(&root)
            && modified(&source).is_some_and(|time| time <= built)
            && manifests.filter_map(|it| modified(&it)).all(|time| time <= built)
    })
}

fn build_release() -> Result<(), String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--locked", "--target-dir", "target"]);
    let output = cargo.current_dir(project_path("")).output().map_err(|it| it.to_string())?;
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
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
