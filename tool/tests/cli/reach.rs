//! The one rule at every exec, for programs that the preload cannot reach.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use shim_tests::{
    Supervise, compile, compile_by, compile_with, needs, project_path, public_directory,
};
use sysvshim_core::sys::program::{Obstacle, Program};

use crate::machine::{KEYED, assert_printed, machine};

const LAUNCHER: &str = "tool/tests/programs/launcher.c";
const STARTS: &str = "tool/tests/programs/starts.c";

fn inspect(path: &Path) -> Option<Program> {
    Program::inspect(OwnedFd::from(fs::File::open(path).unwrap()).into())
}

fn makes_calls(path: &Path) -> bool {
    let program = inspect(path).unwrap();
    program.makes_calls(program.linkage().unwrap_or(Obstacle::NoLibrary), b"")
}

#[test]
fn calls_are_found_in_c_programs_of_each_c_library_and_word_size() {
    needs!("musl-gcc", "i686-linux-gnu-gcc", "/usr/i686-linux-gnu/lib/libc.a");
    for compiler in ["cc", "musl-gcc", "i686-linux-gnu-gcc"] {
        let built = |source, flags: &[&str]| makes_calls(&compile_by(compiler, source, flags));
        assert!(built(KEYED, &["-static"]) && built(KEYED, &[]), "{compiler}");
        assert!(built(LAUNCHER, &["-static", "-DRAW"]), "{compiler}");
        assert!(!built(LAUNCHER, &["-static"]) && !built(LAUNCHER, &[]), "{compiler}");
    }
}

#[test]
fn calls_are_found_in_a_stripped_go_program_and_not_in_gos_own_tools() {
    needs!("go");
    let (directory, mut go) = (public_directory(), Command::new("go"));
    let gopher = directory.path().join("gopher");
    go.args(["build", "-ldflags=-s -w", "-o"]).arg(&gopher);
    go.arg(project_path("tool/tests/programs/gopher.go")).finish().success();
    assert!(makes_calls(&gopher));
    assert!(!makes_calls(&which::which("go").unwrap()));
}

#[test]
fn a_mutilated_program_crashes_nothing() {
    let (directory, mut random) = (public_directory(), fastrand::Rng::with_seed(28));
    let (sound, path) = (fs::read(compile(KEYED)).unwrap(), directory.path().join("mutilated"));
    let mut readable = 0;
    for _ in 0..2000 {
        let mut bytes = sound.clone();
        for _ in 0..random.usize(1..20) {
            let reach = *random.choice(&[64, 800, sound.len() - 8]).unwrap();
            bytes[random.usize(4..reach)..][..random.usize(1..8)]
                .fill(*random.choice(&[0, 1, 0x7f, 0xff]).unwrap());
        }
        bytes.truncate(if random.u8(..10) == 0 { random.usize(..sound.len()) } else { usize::MAX });
        fs::write(&path, bytes).unwrap();
        readable += usize::from(inspect(&path).is_some() && makes_calls(&path));
    }
    assert!((200..2000).contains(&readable), "{readable}");
}

#[test]
fn a_static_child_is_served_however_it_is_started_and_keeps_its_name() {
    let machine = machine!().with("static", &compile_with(KEYED, &["-static"]));
    let outcome = machine.with("starts", &compile(STARTS)).run(
        r#"cp "$(which static)" here
        sysvshim run sh -ec 'keyed make 6 make 7
            starts execve here print --help find 7; starts execvpe static print -- find 7
            starts fexecve here find 7; starts spawn static print -- find 7'
        LD_PRELOAD=$LIBRARY env static find 7
        LD_PRELOAD=$LIBRARY SYSVSHIM_NAMESPACE=new env static make 9; kernel_is_unused"#,
    );
    assert_printed(&outcome, "0 1 renamed --help 1 renamed -- 1 1 renamed -- 1 1 0", &[]);
}

#[test]
fn a_32_bit_child_is_served_without_a_word_from_its_loader() {
    needs!("i686-linux-gnu-gcc", "/lib/ld-linux.so.2");
    let narrow = compile_by("i686-linux-gnu-gcc", KEYED, &[]);
    let script = "sysvshim run sh -ec 'keyed make 6 make 7; narrow find 7'; kernel_is_unused";
    assert_printed(&machine!().with("narrow", &narrow).run(script), "0 1 1", &[]);
}

#[test]
fn a_32_bit_child_whose_library_makes_the_calls_is_served() {
    needs!("i686-linux-gnu-gcc", "/lib/ld-linux.so.2");
    let library = compile_by("i686-linux-gnu-gcc", KEYED, &["-shared", "-fPIC"]);
    let outcome = machine!().with("libkeyed.so", &library).run(
        r#"mkdir lib; cp "$(which libkeyed.so)" lib
        i686-linux-gnu-gcc -Llib -lkeyed -Wl,-rpath,'$ORIGIN/lib' -o own
        i686-linux-gnu-gcc -Llib -lkeyed -o told
        sysvshim run sh -ec 'keyed make 6 make 7; ./own find 7; LD_LIBRARY_PATH=lib ./told find 7'"#,
    );
    assert_printed(&outcome, "0 1 1 1", &[]);
}

#[test]
fn a_launcher_without_calls_is_untouched_and_its_child_may_be_another_user() {
    let outcome = machine!().with("launcher", &compile_with(LAUNCHER, &["-static"])).run(
        r#"look='launcher grep -E "^(TracerPid|NoNewPrivs|Seccomp):" /proc/self/status; exit'
        diff <(as 61001 sh -c "$look") <(as 61001 sysvshim run sh -c "$look")
        LD_PRELOAD=$LIBRARY env launcher setpriv --reuid 61001 keyed make 7; sysvshim run keyed find 7"#,
    );
    assert_printed(&outcome, "0 0", &[]);
}

#[test]
fn no_supervise_and_leaving_the_shim_give_the_kernel() {
    let outcome = machine!().with("static", &compile_with(KEYED, &["-static"])).run(
        r#"sysvshim run --no-supervise env -i "$(which static)" make 7
        sysvshim run env LD_PRELOAD= SYSVSHIM_TICKET= static make 8; keyed find 7 find 8"#,
    );
    assert_printed(&outcome, "0 1 0 1", &[]);
}

#[test]
fn calls_fail_where_there_is_no_tool_no_library_or_no_tracing() {
    needs!("strace");
    let machine = machine!().with("static", &compile_with(KEYED, &["-static"]));
    let outcome = machine.with("starts", &compile(STARTS)).run(
        r#"mkdir alone jail; cp "$LIBRARY" alone; cp "$(which keyed)" jail
        cp --parents $(ldd jail/keyed | grep -o '/[^ ]*') /bin/echo jail
        LD_PRELOAD=$PWD/alone/libsysvshim.so env static make 7 set 7 segment 7
        LD_PRELOAD=$PWD/alone/libsysvshim.so starts spawn static make 7 2>said || grep -c 'not started' said
        sysvshim run chroot jail /keyed make 7; sysvshim run chroot jail /bin/echo quiet
        strace -f -o /dev/null sysvshim run static make 7
        strace -f -o /dev/null sysvshim run env static make 7; kernel_is_unused"#,
    );
    let said =
        ["is statically linked", "cannot load the library", "be supervised", "be supervised"];
    assert_printed(&outcome, "EACCES EACCES EACCES 1 EACCES quiet EACCES EACCES", &said);
}

#[test]
fn a_setuid_program_with_calls_is_refused_and_one_without_keeps_its_rights() {
    let outcome = machine!().run(
        r#"install -m 4755 "$(which keyed)" /usr/bin/id .
        as 61001 sysvshim run sh -c './keyed make 7 2>said; echo $?; ./id -u'; grep -c 'is setuid' said
        as 61001 sysvshim run ./keyed make 7 || echo $?
        as 61001 sysvshim run ./id -u; kernel_is_unused"#,
    );
    assert_printed(&outcome, "126 0 1 125 0", &["sysvshim enable", "sudo sysvshim run"]);
}

#[test]
fn a_library_that_a_stranger_put_in_the_place_of_a_cleaned_one_is_not_preloaded() {
    let outcome = machine!().run(
        r#"mkdir build; cp "$(which sysvshim)" "$LIBRARY" build
        build/sysvshim run sh -ec 'mv build old
            setpriv --reuid 61001 install -D old/libsysvshim.so -t build
            grep -c libsysvshim /proc/self/maps || keyed make 7'"#,
    );
    assert_printed(&outcome, "0 EACCES", &["cannot load the library"]);
}
