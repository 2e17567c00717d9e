//! What `SYSVSHIM_TRACE` writes, and when.

use std::fs;
use std::time::SystemTime;

use shim_tests::{Namespace, Supervise, is_root, skip_unless, wait_until};

#[test]
fn times_are_shown_only_when_asked_for() {
    let namespace = Namespace::new();
    let traced = |times| {
        let mut ipcrm = namespace.preload("ipcrm");
        ipcrm.args(["-q", "7"]).env("SYSVSHIM_TRACE", "-").env("SYSVSHIM_TRACE_TIMES", times);
        let stderr = ipcrm.finish().stderr;
        stderr.lines().next().unwrap().split_once("] ").unwrap().1.to_owned()
    };
    let call = "msgctl(7, IPC_RMID, NULL) = -1 EINVAL";
    assert_eq!(traced(""), call);

    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let (before, line, after) = (now(), traced("1"), now());
    let (began, duration) = line.split_once(call).unwrap();
    let seconds = |text: &str| text.trim_matches([' ', '<', '>']).parse::<f64>().unwrap();
    assert!(before < seconds(began) && seconds(began) + seconds(duration) < after, "{line}");
    assert!(seconds(duration) > 0.0, "{line}");
}

#[test]
fn a_trace_goes_on_after_a_change_of_user_and_an_exec() {
    skip_unless!(is_root(), "needs root");
    let (namespace, private) = (Namespace::new(), tempfile::tempdir().unwrap());
    let log = private.path().join("calls");
    let mut setpriv = namespace.run("setpriv");
    setpriv.args(["--reuid", "65534", "--regid", "65534", "--clear-groups"]);
    setpriv.args(["sh", "-ec", "ipcmk -Q; ipcrm -q 0"]).env("SYSVSHIM_TRACE", &log);
    assert_eq!(setpriv.finish().stderr, "");
    let calls = fs::read_to_string(log).unwrap();
    assert!(
        calls.contains("msgget(") && calls.contains("msgctl(0, IPC_RMID, NULL) = 0"),
        "{calls}"
    );
}

#[test]
fn a_trace_goes_on_in_a_daemon_that_changes_its_root_and_then_its_user() {
    skip_unless!(is_root(), "needs root");
    let (namespace, jail) = (Namespace::new(), tempfile::tempdir().unwrap());
    let log = jail.path().join("calls");
    let mut perl = namespace.run("perl");
    perl.args(["-e", "msgget(1, 01666); chroot shift or die; $> = 65534; msgget(1, 0)"]);
    assert_eq!(perl.arg(jail.path()).env("SYSVSHIM_TRACE", &log).finish().stderr, "");
    let calls = fs::read_to_string(log).unwrap();
    assert!(calls.ends_with("msgget(0x1, 0000) = 0\n"), "{calls}");
}

#[test]
fn a_call_is_shown_once_when_it_blocks_and_again_when_it_returns() {
    let namespace = Namespace::new();
    let mut perl = namespace.preload("perl");
    perl.args(["-e", "semop(semget(0, 1, 0600), pack 's!3', 0, -1, 0)"]);
    let sleeper = perl.env("SYSVSHIM_TRACE", "-").start();
    let call = "semop(0, [{sem_num=0, sem_op=-1, sem_flg=0}], 1)";
    wait_until("it is shown", || sleeper.stderr().ends_with(&format!("{call} <blocked>\n")));
    namespace.preload("ipcrm").args(["-s", "0"]).finish().success();
    let stderr = sleeper.finish().stderr;
    assert_eq!(stderr.lines().count(), 3, "{stderr}");
    assert!(stderr.ends_with(&format!("{call} = -1 EIDRM\n")), "{stderr}");
}
