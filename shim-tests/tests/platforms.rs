//! Programs of another C library or word size, and emulated ones.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use sysvshim_core::LAYOUT;
use sysvshim_core::store::{Absence, Request};

use shim_tests::{
    CProgram, Namespace, Supervise, compile, compile_by, compile_with, needs, on_kernel,
    public_directory, tool,
};

const PEERS: &str = "c-tests/peers.c";
const STARTER: &str = "c-tests/starter.c";
/// How many ways of starting a program it knows.
const WAYS: usize = 10;

fn for_musl(source: &str) -> PathBuf {
    // Its own headers lack the kernel's.
    let kernel = format!("/usr/include/{ARCH}-linux-gnu");
    compile_by("musl-gcc", source, &["-idirafter", "/usr/include", "-idirafter", &kernel])
}

/// Without the usual filter, which would kill a 32-bit program at its first system call.
fn run(program: &Path) -> Command {
    let mut command = on_kernel(tool());
    command.args(["run", "--private"]).arg(program);
    command
}

/// What `program` prints when `starter`, under `run`, starts it in each way.
fn started_by(starter: &Path, program: &Path) -> Vec<String> {
    let path = format!("/nowhere:{}:/usr/bin:/bin", program.parent().unwrap().display());
    let outcome = run(starter).arg("start").arg(program).env("PATH", path).finish();
    assert_eq!(outcome.stderr, "");
    let lines: Vec<_> = outcome.success().lines().map(String::from).collect();
    assert_eq!(lines.len(), WAYS, "{lines:?}");
    lines
}

fn script_for(interpreter: &Path, directory: &Path) -> PathBuf {
    let (draft, script) = (directory.join("draft"), directory.join("script"));
    fs::write(&draft, format!("#! {}\n", interpreter.display())).unwrap();
    Command::new("install").arg(draft).arg(&script).finish().success();
    script
}

#[test]
fn programs_of_glibc_and_musl_start_each_other_quietly_and_preloaded() {
    needs!("musl-gcc");
    let (glibc, musl) = (compile(STARTER), for_musl(STARTER));
    for (parent, child) in [(&glibc, &musl), (&musl, &glibc), (&musl, &musl)] {
        for preloads in started_by(parent, child) {
            assert!(preloads.ends_with("/libsysvshim.so]"), "{preloads}");
        }
    }
}

#[test]
fn musls_threads_are_cancelled_as_on_linux() {
    needs!("musl-gcc");
    let program = CProgram::at(for_musl("c-tests/cancellation.c"));
    program.assert_all_match_linux(|namespace, program| namespace.preload(program));
}

type Launch<'a> = &'a dyn Fn(&Namespace) -> Command;

/// Has each lead the other through messages, a segment and an undo that follows a kill.
fn assert_share_a_namespace(first: Launch, second: Launch) {
    for (leader, follower) in [(first, second), (second, first)] {
        let namespace = Namespace::new();
        let follower = follower(&namespace).arg("follow").start();
        assert_eq!(leader(&namespace).arg("lead").finish().success(), "13 checks\n");
        assert_eq!(follower.finish().stderr, "");
        namespace.check().finish().success();
    }
}

#[test]
fn programs_of_glibc_and_musl_share_a_namespace() {
    needs!("musl-gcc");
    let (glibc, musl) = (compile(PEERS), for_musl(PEERS));
    assert_share_a_namespace(&|it| it.preload(&glibc), &|it| it.preload(&musl));
}

#[test]
fn a_guest_of_qemu_user_shares_a_namespace_with_a_native_program() {
    needs!("qemu-x86_64");
    let peers = compile(PEERS);
    assert_share_a_namespace(&|it| it.preload(&peers), &|it| it.emulate(&peers));
}

#[test]
fn a_guest_with_another_layout_is_refused_with_a_message() {
    needs!("qemu-x86_64");
    let (namespace, mut request) = (Namespace::new(), Request::new());
    let path = namespace.path();
    let variable = |name: &str| (name == "SYSVSHIM_NAMESPACE").then(|| path.as_os_str().as_bytes());
    request.read(variable).unwrap();
    sysvshim_core::Namespace::open(&request, !LAYOUT, Absence::Create).unwrap();
    let outcome = namespace.emulate(&compile(PEERS)).arg("lead").finish();
    assert!(outcome.stderr.contains("made by a build with another layout"), "{outcome}");
    assert!(outcome.stderr.contains("msgget(KEY, CREATE) failed"), "{outcome}");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_program_starts_without_a_word_from_its_loader() {
    needs!("i686-linux-gnu-gcc", "/usr/i686-linux-gnu/lib/libc.a", "/lib/ld-linux.so.2");
    let (narrow, directory) = (compile_by("i686-linux-gnu-gcc", STARTER, &[]), public_directory());
    for program in [&script_for(&narrow, directory.path()), &narrow] {
        assert_eq!(started_by(&compile(STARTER), program), ["[]"; WAYS]);
        let outcome = run(program).finish();
        assert!(!outcome.stderr.contains("ld.so"), "{outcome}");
        assert_eq!(outcome.success(), "[]\n");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_static_32_bit_program_keeps_the_preload_for_its_children() {
    needs!("i686-linux-gnu-gcc", "/usr/i686-linux-gnu/lib/libc.a");
    let narrow = compile_by("i686-linux-gnu-gcc", STARTER, &["-static"]);
    for preloads in started_by(&compile(STARTER), &narrow) {
        assert!(preloads.ends_with("/libsysvshim.so]"), "{preloads}");
    }
}

#[test]
fn a_program_of_androids_gets_its_own_library_or_none() {
    let (namespace, directory) = (Namespace::new(), public_directory());
    let (loader, starter) = (directory.path().join("linker64"), compile(STARTER));
    let options = ["-nostdlib", "-static-pie", "-fno-stack-protector"];
    symlink(compile_with("c-tests/fake-linker64.c", &options), &loader).unwrap();
    let program = compile_with(STARTER, &[&format!("-Wl,--dynamic-linker={}", loader.display())]);
    let path = format!("{}:/usr/bin:/bin", program.parent().unwrap().display());
    let run = |program: &Path| {
        let mut command = on_kernel(namespace.tool());
        command.args(["run", "--private"]).arg(program).env("PATH", &path);
        command
    };
    let assert_gets = |expected: &str| {
        assert_eq!(run(&program).finish().success(), expected);
        let children = run(&starter).arg("start").arg(&program).finish();
        assert_eq!(children.success(), expected.repeat(WAYS));
    };
    assert_gets("[]\n");
    let library = namespace.library().with_file_name("libsysvshim-android.so");
    fs::write(&library, "The stand-in for the loader does not read it.").unwrap();
    assert_gets(&format!("[{}]\n", library.display()));
}

#[test]
fn a_program_may_be_linked_with_the_library_and_preloaded_with_another_copy() {
    let (linked, preloaded) = (Namespace::new(), Namespace::new());
    let directory = linked.library().parent().unwrap().display().to_string();
    let options = [format!("-L{directory}"), format!("-Wl,-rpath,{directory},--no-as-needed")];
    let peers = compile_with(PEERS, &[&options[0], &options[1], "-lsysvshim"]);
    let without_preload = |namespace: &Namespace| {
        let mut command = namespace.preload(&peers);
        command.env_remove("LD_PRELOAD");
        command
    };
    assert_share_a_namespace(&without_preload, &|it| it.preload(&peers));
    let loaded = preloaded.preload(&peers).env("LD_TRACE_LOADED_OBJECTS", "1").finish().success();
    assert_eq!(loaded.lines().filter(|line| line.contains("libsysvshim")).count(), 1, "{loaded}");
}
