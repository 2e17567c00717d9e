//! `sysvshim compare`.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use shim_tests::{
    Namespace, Supervise, compile_with, is_root, needs, on_kernel, public_directory, skip_unless,
    sysvshim, tool,
};

use crate::support::{AS_NOBODY, assert_refused, copy_build, json, squeezed};

const BRIEFLY: [&str; 5] = ["compare", "--history", "churn", "--rounds", "200"];

fn compare(arguments: &[&str]) -> Command {
    let mut command = on_kernel(tool());
    command.arg("compare").args(arguments);
    command
}

fn history<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["histories"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

/// The texts of a well-formed SVG document.
fn labels(svg: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    let texts = document.descendants().filter(|node| node.has_tag_name("text"));
    texts.filter_map(|node| Some(node.text()?.trim().to_owned())).collect()
}

#[test]
fn every_history_gives_the_kernels_ids_and_a_churned_id_returns_when_it_should() {
    let directory = public_directory();
    let report = json(compare(&["--json", "--svg", "ids.svg"]).current_dir(&directory));
    assert_eq!(report["identical"], true, "{report:#}");
    let churn = history(&report, "churn");
    assert_eq!(churn["shim"]["reuse"], json!({"creations": 4_194_240, "measured": true}));
    assert_eq!(churn["kernel"], churn["shim"]);
    assert_eq!(history(&report, "random, seed 1")["calls"], 200_000);

    let labels = labels(&fs::read_to_string(directory.path().join("ids.svg")).unwrap());
    let starting = |start| labels.iter().filter(|label| label.starts_with(start)).count();
    assert_eq!(["Linux ", "sysvshim", "simulated: ", "Reuse distance"].map(starting), [1, 1, 3, 1]);
}

#[test]
fn a_kernel_in_the_other_mode_is_left_out() {
    let report = json(&mut compare(&["--extend", "--history", "churn", "--json"]));
    assert!(report["kernel"]["unavailable"].as_str().unwrap().contains("without ipcmni_extend"));
    let churn = history(&report, "churn");
    assert_eq!(churn["shim"]["reuse"], json!({"creations": 520_192, "measured": true}));
    assert!(report["identical"].is_null() && churn["kernel"].is_null());
}

#[test]
fn a_projected_distance_is_the_one_that_a_longer_run_measures() {
    let reuse = |rounds| {
        let mut command = compare(&["--extend", "--history", "steady", "--population", "2731"]);
        json(command.args(["--json", "--rounds", rounds]))["histories"][0]["shim"]["reuse"].take()
    };
    assert_eq!(reuse("5000"), json!({"creations": 173_355, "measured": false}));
    assert_eq!(reuse("175,000"), json!({"creations": 173_355, "measured": true}));
}

#[test]
fn a_terminal_is_shown_a_progress_bar_and_a_file_is_not() {
    needs!("script");
    let on_terminal = format!(r#""$TOOL" {}"#, BRIEFLY.join(" "));
    let mut script = on_kernel("script");
    script.args(["-qec", &on_terminal, "/dev/null"]).env("TOOL", tool()).env("TERM", "xterm");
    assert!(script.env_remove("NO_COLOR").stdin(Stdio::null()).finish().success().contains(" 0%"));
    assert_eq!(on_kernel(tool()).args(BRIEFLY).finish().stderr, "");
}

#[test]
fn without_the_kernel_the_shim_is_shown_alone_and_nothing_is_labelled_linux() {
    let directory = public_directory();
    let mut command = sysvshim(&["compare", "--history", "full", "--svg", "ids.svg"]);
    let text = squeezed(&command.current_dir(&directory).finish().success());
    assert!(text.contains("\nfull 32,767 172,770 65,535\n"), "{text}");
    assert!(text.contains("The shim alone") && text.contains("seccomp"), "{text}");
    let labels = labels(&fs::read_to_string(directory.path().join("ids.svg")).unwrap());
    assert!(labels.contains(&"sysvshim".to_owned()));
    assert!(!labels.iter().any(|label| label.contains("Linux")), "{labels:?}");
}

#[test]
fn a_library_with_wrong_ids_is_caught_at_its_first_mistake() {
    let directory = public_directory();
    let wrong = compile_with("tool/tests/programs/wrong-ids.c", &["-shared", "-fPIC"]);
    let outcome = on_kernel(copy_build(directory.path(), &wrong)).args(BRIEFLY).finish();
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    let verdict =
        "First divergence: call 129 of churn, msgget, gave 0 on the shim and 32768 on Linux";
    assert!(outcome.stdout.contains(verdict), "{outcome}");
}

#[test]
fn under_the_shim_the_kernels_side_still_goes_to_the_kernel() {
    let namespace = Namespace::new();
    let mut open = on_kernel(tool());
    open.args(["run", "--private"]).arg(tool());
    assert_eq!(json(open.args(BRIEFLY).arg("--json"))["identical"], true);
    // Only a call that really goes to the kernel can run into the filter.
    let filtered = json(namespace.run(tool()).args(BRIEFLY).arg("--json"));
    assert!(filtered["kernel"]["unavailable"].as_str().unwrap().contains("seccomp"));
}

#[test]
fn an_ordinary_user_can_reach_the_kernel() {
    skip_unless!(is_root(), "the other tests already run as an ordinary user");
    let as_nobody = || {
        let mut command = on_kernel(AS_NOBODY[0]);
        command.args(&AS_NOBODY[1..]);
        command
    };
    let may_unshare = as_nobody().args(["unshare", "--user", "true"]).finish().status.success();
    skip_unless!(may_unshare, "this machine gives ordinary users no user namespaces");
    let namespace = Namespace::new();
    let mut command = as_nobody();
    command.arg(namespace.tool()).args(["compare", "--history", "full", "--json"]);
    assert_eq!(json(&mut command)["identical"], true);
}

#[test]
fn a_script_is_played_alone_and_its_name_is_escaped() {
    let directory = public_directory();
    let name = "<a&b>\x1b";
    let script = "create shm s\nremove s\nremove s\nrepeat 3\n create sem t\n remove t\nend\n";
    fs::write(directory.path().join(name), script).unwrap();
    let mut command = compare(&["--script", name, "--svg", "ids.svg"]);
    let text = squeezed(&command.current_dir(&directory).finish().success());
    assert!(text.contains("\n<a&b>\\u{1b} varies 9 not seen not seen same\n\n"), "{text}");
    let labels = labels(&fs::read_to_string(directory.path().join("ids.svg")).unwrap());
    assert!(labels.contains(&"Index (<a&b>\\u{1b})".to_owned()), "{labels:?}");

    fs::write(directory.path().join(name), "create msg\ndelete it\n").unwrap();
    assert_refused(&command.finish(), 1, &["line 2", "delete it", "remove NAME"]);
}

#[test]
fn an_endless_script_is_refused_in_little_memory() {
    for script in ["/dev/zero", "- </dev/zero"] {
        let mut command = on_kernel("sh");
        command.args(["-c", &format!(r#"ulimit -v 100000; "$0" compare --script {script}"#)]);
        assert_refused(&command.arg(tool()).finish(), 1, &["at most 4 MiB"]);
    }
}
