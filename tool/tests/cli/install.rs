//! Each way to install runs the main job from outside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use shim_tests::{Confine, Supervise, needs, on_kernel, project_path, public_directory};

const MESSAGES: &str = "20000";
const BUILD_TIMEOUT: Duration = Duration::from_secs(3600);

/// Runs the job, and returns the path of the library that served it.
fn run_main_job(tool: &Path) -> PathBuf {
    let elsewhere = public_directory();
    let mut job = on_kernel(tool);
    job.forbid_kernel_ipc().current_dir(&elsewhere).args(["run", "--private", "--"]);
    job.arg("stress-ng");
    let outcome =
        job.args(["--msg", "2", "--verify", "--metrics-brief", "--msg-ops", MESSAGES]).finish();
    let log = outcome.success() + &outcome.stderr;
    let words: Vec<_> = log.split_whitespace().collect();
    assert!(words.windows(2).any(|pair| pair == ["msg", MESSAGES]), "{outcome}");
    on_kernel(tool).arg("library").finish().success().trim().into()
}

/// Without rebuilding what the other tests are running.
fn make(arguments: &[&str]) {
    let mut make = Command::new("make");
    make.current_dir(project_path("")).arg("--old-file=all").args(arguments).finish().success();
}

fn files_under(directory: &Path) -> Vec<String> {
    let found =
        Command::new("find").arg(directory).args(["-type", "f", "-printf", "%m %P\n"]).finish();
    let mut files: Vec<_> = found.success().lines().map(str::to_owned).collect();
    files.sort();
    files
}

#[test]
fn make_install_gives_a_working_tool_and_uninstall_takes_it_all_away() {
    needs!("stress-ng");
    let prefix = public_directory();
    let setting = format!("PREFIX={}", prefix.path().display());
    make(&["install", &setting]);
    let library = run_main_job(&prefix.path().join("bin/sysvshim"));
    assert_eq!(library, prefix.path().join("lib/sysvshim/libsysvshim.so"));
    make(&["uninstall", &setting]);
    assert_eq!(files_under(prefix.path()), [""; 0]);
}

#[test]
fn make_install_stages_everything_under_destdir() {
    let stage = public_directory();
    make(&["install", "PREFIX=/opt/my tools", &format!("DESTDIR={}", stage.path().display())]);
    let expected = [
        "644 lib/sysvshim/libsysvshim.so",
        "644 share/bash-completion/completions/sysvshim",
        "644 share/fish/vendor_completions.d/sysvshim.fish",
        "644 share/man/man1/sysvshim.1",
        "644 share/zsh/site-functions/_sysvshim",
        "755 bin/sysvshim",
    ];
    assert_eq!(files_under(&stage.path().join("opt/my tools")), expected);
}

#[test]
fn the_debian_package_holds_a_working_tool() {
    needs!("stress-ng", "dpkg-shlibdeps");
    make(&["deb"]);
    let architecture = Command::new("dpkg").arg("--print-architecture").finish().success();
    let name = format!("sysvshim_{}_{}.deb", env!("CARGO_PKG_VERSION"), architecture.trim());
    let (package, root) = (project_path("target").join(name), public_directory());
    let depends = Command::new("dpkg-deb").arg("--field").arg(&package).arg("Depends").finish();
    assert!(depends.success().contains("libc6 (>= "));
    Command::new("dpkg-deb").arg("--extract").arg(package).arg(root.path()).finish().success();
    let notices = root.path().join("usr/share/doc/sysvshim/LICENSE-crates");
    let notices = fs::read_to_string(notices).unwrap();
    assert!(
        notices.contains("= redhook-")
            && notices.contains("= clap-")
            && !notices.contains("proptest")
    );
    assert!(run_main_job(&root.path().join("usr/bin/sysvshim")).starts_with(&root));
}

#[test]
fn cargo_install_from_git_gives_a_tool_that_carries_its_library() {
    needs!("stress-ng", "git");
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cargo-install");
    // Under a new address each time, the builds would pile up in the target directory.
    let (repository, root) = (emptied(scratch.join("repository")), public_directory());
    commit_working_tree(&repository);

    // Only other people's crates are kept between runs. Cargo takes a clone for unchanging, and
    // would reuse what it built from the last one.
    let mut clean = Command::new(env!("CARGO"));
    clean.args(["clean", "--release", "-p", "sysvshim", "-p", "sysvshim-core"]);
    clean.args(["-p", "sysvshim-supervisor", "--target-dir"]);
    clean.arg(scratch.join("target")).finish().success();

    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["install", "--locked", "--git", &format!("file://{}", repository.display())]);
    cargo.arg("--root").arg(root.path()).arg("--target-dir").arg(scratch.join("target"));
    cargo.current_dir(&root).env("CARGO_HOME", cargo_home(&scratch));
    cargo.start().finish_within(BUILD_TIMEOUT).success();

    let library = run_main_job(&root.path().join("bin/sysvshim"));
    assert!(library.to_str().unwrap().contains("/sysvshim-library-"), "{library:?}");
}

fn commit_working_tree(repository: &Path) {
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.current_dir(project_path("")).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.env("GIT_DIR", repository.join(".git")).args(arguments).finish().success();
    };
    git(&["init"]);
    git(&["add", "--all"]);
    git(&["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Snapshot"]);
}

/// Shares the user's registry and settings, but keeps our clone out of their home.
fn cargo_home(scratch: &Path) -> PathBuf {
    let real = env::var_os("CARGO_HOME")
        .map_or_else(|| env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let home = emptied(scratch.join("home"));
    for shared in
        ["registry", "config.toml", "config"].into_iter().filter(|it| real.join(it).exists())
    {
        std::os::unix::fs::symlink(real.join(shared), home.join(shared)).unwrap();
    }
    home
}

fn emptied(directory: PathBuf) -> PathBuf {
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    directory
}
