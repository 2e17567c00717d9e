//! What `SYSVSHIM_TRACE` writes, and when.

use std::fs;
use std::time::SystemTime;

use shim_tests::{Namespace, Supervise, is_root, skip_unless};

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
