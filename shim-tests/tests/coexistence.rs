//! The library beside other preloads, on unusual machines, and in programs that have no use for it.

use std::process::Command;

use shim_tests::{
    CProgram, Confine, Namespace, Supervise, compile_with, is_root, needs, on_kernel,
};

/// Each of these starts threads or children, installs handlers, or takes faults on purpose.
#[track_caller]
fn assert_unaffected(program: &str, arguments: &[&str], expected: &str) {
    let plain = Command::new(program).args(arguments).env_remove("MAKEFLAGS").finish();
    assert_eq!(plain.success(), expected);
    let namespace = Namespace::new();
    let preloaded = namespace.preload(program).args(arguments).env_remove("MAKEFLAGS").finish();
    assert_eq!((preloaded.success(), &preloaded.stderr), (plain.stdout, &plain.stderr));
    assert!(!namespace.path().exists(), "{program} opened a namespace");
    let launched = namespace.run(program).args(arguments).env_remove("MAKEFLAGS").finish();
    assert_eq!((launched.success().as_str(), &launched.stderr), (expected, &plain.stderr));
}

#[test]
fn bash_is_unaffected() {
    let script = r#"
        trap 'echo trapped' USR1; kill -USR1 $$
        { sleep 1000 & kill -KILL $!; wait $!; } 2>/dev/null; echo $?
        yes | head -n 1; echo "${PIPESTATUS[0]}"
        cat <(echo substituted) <<<unused"#;
    let expected = "trapped\n137\ny\n141\nsubstituted\n";
    assert_unaffected("bash", &["-c", script], expected);
}

#[test]
fn make_is_unaffected() {
    let rules = "last: a b c; @echo $^\na b c:; @test $(shell echo $@) = $@";
    let arguments = ["-sj3", "--no-print-directory", "-f", "/dev/null", "--eval", rules, "last"];
    assert_unaffected("make", &arguments, "a b c\n");
}

#[test]
fn python_is_unaffected() {
    needs!("python3");
    let script = "import concurrent.futures as c, faulthandler, signal, subprocess\n\
        faulthandler.enable()\n\
        signal.signal(signal.SIGUSR1, lambda *_: print('handled'))\n\
        signal.raise_signal(signal.SIGUSR1)\n\
        print(subprocess.check_output(['/bin/echo', '-n', 'child'], env={}, text=True))\n\
        with c.ProcessPoolExecutor(2) as pool: print(sum(pool.map(abs, range(-9, 0))))";
    assert_unaffected("python3", &["-c", script], "handled\nchild\n45\n");
}

#[test]
fn node_is_unaffected() {
    needs!("node");
    let script = "const alive = setInterval(() => {}, 1000);
        process.on('SIGUSR2', () => { console.log('handled'); clearInterval(alive) });
        console.log(require('child_process').execSync('printf child').toString());
        new (require('worker_threads').Worker)('', { eval: true })
            .on('exit', () => process.kill(process.pid, 'SIGUSR2'))";
    assert_unaffected("node", &["-e", script], "child\nhandled\n");
}

#[test]
fn a_jvm_is_unaffected() {
    needs!("javac");
    let source = shim_tests::project_path("shim-tests/programs/Faults.java");
    let arguments = ["-Xcheck:jni", source.to_str().unwrap()];
    let expected = "null 1000\noverflow\nchild 7\n";
    assert_unaffected("java", &arguments, expected);
}

#[test]
fn python_reaches_the_namespace_through_ctypes() {
    needs!("python3");
    let script = "import ctypes\nprint(ctypes.CDLL('libc.so.6').msgget(0x5eed, 0o1600))";
    let namespace = Namespace::new();
    let mut python = namespace.preload("python3");
    assert_eq!(python.args(["-c", script]).finish().success(), "0\n");
    assert!(namespace.preload("ipcs").arg("-q").finish().success().contains("0x00005eed"));
}

fn both_orders(namespace: &Namespace, other: &str) -> [String; 2] {
    let ours = namespace.library();
    [format!("{} {other}", ours.display()), format!("{other} {}", ours.display())]
}

#[test]
fn a_hook_chains_to_another_preload_however_that_defines_its_symbols() {
    for style in ["-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv", "-DINDIRECT"] {
        let other = compile_with("shim-tests/programs/neighbour.c", &["-shared", "-fPIC", style]);
        let namespace = Namespace::new();
        for preloads in both_orders(&namespace, other.to_str().unwrap()) {
            let mut cat = namespace.preload("cat");
            cat.env("LD_PRELOAD", &preloads).args(["/dev/null", "/proc/sys/kernel/msgmax"]);
            let outcome = cat.finish();
            assert_eq!(outcome.success(), "8192\n", "{style}");
            assert_eq!(outcome.stderr, "/dev/null\n/proc/sys/kernel/msgmax\n", "{style}");
            assert!(namespace.path().exists(), "{style}");
        }
    }
}

#[test]
fn jemalloc_may_be_loaded_before_or_after() {
    needs!("/usr/lib/*/libjemalloc.so.2");
    let cases = [
        ("shm-lifetime", "forking_is_safe_while_other_threads_are_inside_calls"),
        ("signals", "a_handler_may_use_the_object_whose_call_it_interrupted"),
        ("listings", "every_way_of_opening_gives_the_same_bytes"),
    ];
    for (order, (file, case)) in cases.iter().flat_map(|case| [(0, case), (1, case)]) {
        // Were jemalloc not loaded, the loader's complaint would fail the case.
        CProgram::new(file).assert_match_linux(&[case], |namespace, program| {
            let mut command = namespace.preload(program);
            command.env("LD_PRELOAD", &both_orders(namespace, "libjemalloc.so.2")[order]);
            command
        });
    }
}

#[test]
fn fakeroot_may_be_loaded_before_or_after() {
    needs!("fakeroot-sysv");
    const SCRIPT: &str = r#"
        touch file; chown 12:34 file; stat -c %u:%g file
        ipcs -q | grep -c ^0x; "$0" use_everything"#;
    let workloads = CProgram::new("workloads");
    let checks = on_kernel(workloads.path()).arg("use_everything").finish().success();
    for order in 0..2 {
        let (namespace, directory) = (Namespace::new(), shim_tests::public_directory());
        let preload = &both_orders(&namespace, "libfakeroot-sysv.so")[order];
        let mut fakeroot = namespace.preload("fakeroot-sysv");
        fakeroot.args(["env", &format!("LD_PRELOAD={preload}"), "sh", "-ec", SCRIPT]);
        let output = fakeroot.arg(workloads.path()).current_dir(&directory).finish().success();
        assert_eq!(output, format!("12:34\n2\n{checks}"));
    }
}

#[test]
fn the_default_namespace_works_with_no_dev_shm() {
    // The library is opened first, since the new /tmp hides it.
    const SCRIPT: &str = r#"
        exec 3<"$0"
        mount -t tmpfs none /dev; mount -t tmpfs none /tmp
        cat <&3 >/tmp/library.so; export LD_PRELOAD=/tmp/library.so LC_ALL=C
        ipcmk -Q; ipcmk -Q; ipcmk -M 1; ls /dev"#;
    let mut shell = on_kernel("unshare");
    shell.args(["--mount", "sh", "-ec", SCRIPT]).arg(shim_tests::library()).forbid_kernel_ipc();
    let expected = "Message queue id: 0\nMessage queue id: 1\nShared memory id: 0\n";
    assert_eq!(shell.finish().success(), expected);
}

#[test]
fn an_unusable_namespace_gives_an_errno_and_one_line() {
    let namespace = Namespace::new();
    let mut perl = namespace.preload("perl");
    perl.args(["-e", "defined msgget(0, 0600) or $! and print 'failed ' for 1 .. 3"]);
    let outcome = perl.env("SYSVSHIM_NAMESPACE", "/dev/null/inside").finish();
    assert_eq!(outcome.success(), "failed failed failed ");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    assert!(outcome.stderr.starts_with("sysvshim: "), "{outcome}");
    assert!(outcome.stderr.contains("/dev/null/inside"), "{outcome}");
}

const SET_LIMITS: &str = r#"
    /sbin/sysctl -qw kernel.msgmax=1111 kernel.sem='1 2 3 4'
    dash -c 'echo 2222 >/proc/sys/kernel/msgmnb'
    bash -c 'echo 3333 >/proc/sys/kernel/shmmni'"#;
const SHOW_LIMITS: &str = "/sbin/sysctl -n kernel.msgmax kernel.sem kernel.msgmnb kernel.shmmni";
const NEW_LIMITS: &str = "1111\n1\t2\t3\t4\n2222\n3333\n";

#[test]
fn a_write_never_reaches_the_hosts_setting() {
    needs!("sysctl");
    let namespace = Namespace::new();
    let script = format!("{SET_LIMITS}; {SHOW_LIMITS}; LD_PRELOAD= SYSVSHIM_TICKET= {SHOW_LIMITS}");
    let output = namespace.preload("sh").args(["-ec", &script]).fresh_ipc_namespace().finish();
    let defaults = on_kernel("sh").args(["-c", SHOW_LIMITS]).finish().success();
    assert_eq!(output.success(), format!("{NEW_LIMITS}{defaults}"));
}

#[test]
fn limits_are_set_without_root() {
    needs!("sysctl");
    let namespace = Namespace::new();
    let drop_root =
        if is_root() { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
    let script = format!(r#"exec {drop_root} sh -ec "$0""#);
    let mut shell = namespace.run("sh");
    shell.args(["-c", &script, &format!("{SET_LIMITS}; {SHOW_LIMITS}")]);
    assert_eq!(shell.finish().success(), NEW_LIMITS);
}

#[test]
fn a_bad_value_changes_nothing_and_is_never_dropped_in_silence() {
    let namespace = Namespace::new();
    for (shell, value) in [("dash", "1 2 x 4"), ("bash", "1 2 3 99999")] {
        let script = format!("echo {value} >/proc/sys/kernel/sem; cat /proc/sys/kernel/sem");
        let outcome = namespace.preload(shell).args(["-c", &script]).finish();
        assert_eq!(outcome.success(), "32000\t1024000000\t500\t32000\n");
        assert!(!outcome.stderr.is_empty(), "{outcome}");
    }
}
