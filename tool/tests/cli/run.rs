//! `sysvshim run`: its options, and what the program inherits.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;

use shim_tests::{
    Confine, Namespace, Supervise, compile, compile_with, is_root, on_kernel, public_directory,
    skip_unless, sysvshim,
};

use crate::support::{ACTOR, AS_NOBODY, about, assert_refused, install, json};

#[test]
fn objects_outlive_the_program_and_its_output_is_its_own() {
    let namespace = Namespace::new();
    for id in ["0\n", "1\n"] {
        let outcome = namespace.run(compile(ACTOR)).arg("create").finish();
        assert_eq!((&*outcome.success(), &*outcome.stderr), (id, ""));
    }
}

#[test]
fn the_environment_names_the_namespace_unless_an_option_does() {
    let (ambient, chosen) = (Namespace::new(), Namespace::new());
    let told = |command: &mut Command| {
        command
            .arg("SYSVSHIM_NAMESPACE")
            .env("SYSVSHIM_NAMESPACE", ambient.path())
            .finish()
            .success()
    };
    assert_eq!(told(&mut sysvshim(&["run", "printenv"])).trim(), ambient.path().as_os_str());
    assert_eq!(told(&mut chosen.run("printenv")).trim(), chosen.path().as_os_str());
}

#[test]
fn options_after_the_program_are_the_programs() {
    let mut command = sysvshim(&["run", "--private", "echo", "--extend", "--", "--help"]);
    assert_eq!(command.finish().success(), "--extend -- --help\n");
}

#[test]
fn other_preloads_are_kept_and_another_copy_of_ours_is_not() {
    let (namespace, other) = (Namespace::new(), Namespace::new());
    let preloads = format!("libm.so.6 {}:libdl.so.2", other.library().display());
    let seen = namespace.run("printenv").arg("LD_PRELOAD").env("LD_PRELOAD", preloads).finish();
    assert_eq!(seen.success(), format!("libm.so.6:libdl.so.2:{}\n", namespace.library().display()));
}

#[test]
fn settings_are_in_force_when_the_program_starts() {
    let mut command = sysvshim(&["run", "--private", "--set", "kernel.msgmax=0x10000"]);
    command.args(["--set", "sem=250 32000 32 128", "--"]);
    command.args(["cat", "/proc/sys/kernel/msgmax", "/proc/sys/kernel/sem"]);
    assert_eq!(command.finish().success(), "65536\n250\t32000\t32\t128\n");
}

#[test]
fn a_bad_setting_stops_the_launch() {
    for (setting, named) in [("kernel.msgmax=-1", "msgmax"), ("kernel.nonesuch=1", "nonesuch")] {
        let outcome = sysvshim(&["run", "--private", "--set", setting, "echo", "ran"]).finish();
        assert_refused(&outcome, 125, &[named]);
    }
}

#[test]
fn extend_creates_a_24_bit_namespace_and_refuses_a_15_bit_one() {
    let (fresh, standard) = (Namespace::new(), Namespace::new());
    let extend = |namespace| about(namespace, &["run", "--extend", "-n"]).arg("true").finish();
    extend(&fresh).success();
    assert_eq!(json(&mut about(&fresh, &["status", "--json"]))["extended"], true);
    standard.run("true").finish().success();
    assert_refused(&extend(&standard), 125, &[standard.path().to_str().unwrap()]);
}

#[test]
fn a_nested_launch_on_another_namespace_inherits_nothing_of_the_first() {
    let (outer, inner) = (Namespace::new(), Namespace::new());
    let mut command = about(&outer, &["run", "--extend", "-n"]);
    command.arg(inner.tool()).args(["run", "-n"]).arg(inner.path()).arg(compile(ACTOR));
    assert_eq!(command.arg("create").finish().success(), "0\n");
    let [outer, inner] = [outer, inner].map(|it| json(&mut about(&it, &["status", "--json"])));
    assert_eq!(outer["queues"].as_array().unwrap().len(), 0);
    assert_eq!((&inner["extended"], &inner["queues"][0]["id"]), (&false.into(), &0.into()));
}

#[test]
fn a_trace_goes_to_standard_error_or_to_a_file_that_survives_chdir() {
    let directory = public_directory();
    let traced = |option| {
        let mut command = sysvshim(&["run", "--private", option, "env", "--chdir=/"]);
        command.arg(compile(ACTOR)).arg("create").current_dir(&directory).finish()
    };
    let outcome = traced("--trace");
    assert_eq!(outcome.success(), "0\n");
    assert!(outcome.stderr.contains("msgget(IPC_PRIVATE"), "{outcome}");

    assert_eq!(traced("--trace=calls").stderr, "");
    let calls = fs::read_to_string(directory.path().join("calls")).unwrap();
    assert!(calls.contains("msgget(IPC_PRIVATE") && calls.lines().count() == 1, "{calls}");

    let mut timed = sysvshim(&["run", "--private", "--trace", "--trace-times"]);
    let outcome = timed.arg(compile(ACTOR)).arg("create").finish();
    assert!(outcome.stderr.contains(") = 0 <"), "{outcome}");

    assert_refused(&traced("--trace=missing/calls"), 125, &["missing/calls", "--trace"]);
}

#[test]
fn a_program_that_cannot_start_gives_the_shells_statuses() {
    let namespace = Namespace::new();
    for (program, status) in [("no-such-program", 127), ("/etc/passwd", 126)] {
        for mut command in [namespace.run(program), sysvshim(&["run", "--private", program])] {
            assert_refused(&command.finish(), status, &[program]);
        }
    }
}

#[test]
fn members_of_a_group_share_a_namespace_and_others_stay_out() {
    skip_unless!(is_root(), "several users need root");
    let namespace = Namespace::new();
    let parent = namespace.path().parent().unwrap().to_owned();
    chown(&parent, None, Some(64_000)).unwrap();
    fs::set_permissions(&parent, fs::Permissions::from_mode(0o1775)).unwrap();
    let actor = install(&compile(ACTOR), parent.join("actor"), "755");
    let create = |user: &[&str]| {
        let mut command = on_kernel("setpriv");
        command.forbid_kernel_ipc().args(user).arg(namespace.tool());
        command.args(["run", "--group", "64000", "-n"]).arg(namespace.path());
        command.arg(&actor).arg("create").finish()
    };
    assert_eq!(create(&["--reuid=2", "--regid=2", "--groups=64000"]).success(), "0\n");
    assert_eq!(create(&["--reuid=1", "--regid=1", "--groups=64000"]).success(), "1\n");
    assert_refused(&create(&AS_NOBODY[1..]), 125, &[namespace.path().to_str().unwrap()]);
}

#[test]
fn as_a_containers_first_process_the_launcher_reaps_orphans() {
    let script = "orphan=$(sh -c 'sleep .1 & echo $!'); while [ -e /proc/$orphan ]; do sleep .01; done; exit 3";
    let (namespace, mut command) = (Namespace::new(), on_kernel("unshare"));
    command.args(["--pid", "--kill-child", "--mount-proc"]).arg(namespace.tool());
    command.args(["run", "--private", "sh", "-c", script]);
    assert_eq!(command.finish().status.code(), Some(3));
}

#[test]
fn a_program_built_with_address_sanitizer_works_with_its_own_options_and_the_users() {
    let program = compile_with("tool/tests/programs/sanitized.c", &["-fsanitize=address"]);
    let namespace = Namespace::new();
    assert_eq!(namespace.run(&program).finish().success(), "1 attached\n");
    for (script, status) in [(r#""$0" 1"#, 41), (r#"env -i ASAN_OPTIONS=exitcode=42 "$0" 1"#, 42)] {
        let outcome = namespace.run("sh").args(["-c", script]).arg(&program).finish();
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(status), "1 attached\n"));
        assert!(outcome.stderr.contains("heap-buffer-overflow"), "{outcome}");
    }
}

#[test]
fn only_leaves_the_other_mechanisms_to_the_kernel_even_when_strict() {
    let script = r#""$0" run --strict -n "$@" env -i sh -c 'ipcmk -Q && ipcmk -S 1 && ipcmk -M 1' &&
        for kind in msg sem shm; do wc -l </proc/sysvipc/$kind; done"#;
    for (variable, options) in [("msg,sem", &[][..]), ("shm", &["--only", "msg", "--only=sem"])] {
        let (namespace, mut command) = (Namespace::new(), on_kernel("sh"));
        command.args(["-c", script]).arg(namespace.tool()).arg(namespace.path()).args(options);
        let output = command.env("SYSVSHIM_ONLY", variable).finish().success();
        assert!(output.ends_with("id: 0\n1\n1\n2\n"), "{output}");
        let status = json(&mut about(&namespace, &["status", "--json"]));
        let counts = ["queues", "sets", "segments"].map(|it| status[it].as_array().unwrap().len());
        assert_eq!(counts, [1, 1, 0]);
    }
    let outcome = sysvshim(&["run", "-p", "true"]).env("SYSVSHIM_ONLY", "msg,pipe").finish();
    assert_refused(&outcome, 125, &["SYSVSHIM_ONLY"]);
}
