//! `sysvshim status`.

use std::time::Instant;

use libc::{SIGCONT, SIGSTOP};
use serde_json::{Value, json};
use shim_tests::{Namespace, Running, Supervise, compile, needs, wait_until};

use crate::support::{ACTOR, about, holder, json, squeezed, state};

fn look(namespace: &Namespace) -> Value {
    json(&mut about(namespace, &["status", "--json"]))
}

fn text(namespace: &Namespace) -> String {
    squeezed(&about(namespace, &["status"]).finish().success())
}

fn act(namespace: &Namespace, arguments: &[&str]) -> Running {
    namespace.run("true").finish().success();
    namespace.run(compile(ACTOR)).args(arguments).start()
}

/// Waits until the first object of a kind has a sleeper, and returns the object.
fn slept_on(namespace: &Namespace, kind: &str) -> Value {
    wait_until("the actor sleeps", || look(namespace)[kind][0]["sleepers"][0].is_object());
    look(namespace)[kind][0].take()
}

#[test]
fn each_kind_of_sleeper_is_shown_with_its_wish() {
    let cases = [
        (
            "receive",
            "queues",
            json!({"waits_for": "message", "type": 7, "except": false}),
            "waits for a message of type 7 on queue 0",
        ),
        (
            "send",
            "queues",
            json!({"waits_for": "room", "size": 8000}),
            "waits to send 8,000 bytes to queue 0",
        ),
        (
            "decrease",
            "sets",
            json!({"waits_for": "increase", "semaphore": 0}),
            "waits for semaphore 0 of set 0 to rise",
        ),
        (
            "zero",
            "sets",
            json!({"waits_for": "zero", "semaphore": 1}),
            "waits for semaphore 1 of set 0 to be zero",
        ),
    ];
    for (role, kind, mut sleeper, activity) in cases {
        let namespace = Namespace::new();
        let actor = act(&namespace, &[role]);
        let pid = actor.child.id();
        (sleeper["pid"], sleeper["command"]) = (pid.into(), "actor".into());
        let sleepers = slept_on(&namespace, kind)["sleepers"].take();
        sleeper["waited_seconds"] = sleepers[0]["waited_seconds"].as_f64().unwrap().into();
        assert_eq!(sleepers, json!([sleeper]));
        assert!(text(&namespace).contains(&format!("\n{pid} actor {activity}, and has waited ")));
        drop(actor);
        assert_eq!(look(&namespace)[kind][0]["sleepers"], json!([]));
    }
}

#[test]
fn a_wait_is_timed_from_its_start() {
    let (namespace, started) = (Namespace::new(), Instant::now());
    let _receiver = act(&namespace, &["receive"]);
    let waited = || slept_on(&namespace, "queues")["sleepers"][0]["waited_seconds"].as_f64();
    // That is longer than the time between a sleeper's own looks at its queue.
    wait_until("it has waited for a while", || waited() > Some(1.2));
    assert!(waited() < Some(started.elapsed().as_secs_f64() + 0.1));
}

#[test]
fn whoever_last_changed_a_semaphore_is_named_also_after_its_end() {
    let namespace = Namespace::new();
    let actor = act(&namespace, &["decrease"]);
    let pid = actor.child.id();
    let changers = &slept_on(&namespace, "sets")["last_changed_by"];
    assert_eq!(*changers, json!([null, {"pid": pid, "command": "actor", "ended": false}]));
    assert!(
        text(&namespace).contains(&format!("\n{pid} actor last changed semaphore 1 of set 0\n"))
    );
    drop(actor);
    let changer = &look(&namespace)["sets"][0]["last_changed_by"][1];
    assert_eq!(*changer, json!({"pid": pid, "command": null, "ended": true}));
    assert!(
        text(&namespace).ends_with(&format!("{pid} (ended) last changed semaphore 1 of set 0\n"))
    );
}

#[test]
fn the_limits_are_shown() {
    let namespace = Namespace::new();
    let mut run = namespace.sysvshim(&["run", "--set", "sem=1 -2 3 4", "--namespace"]);
    run.arg(namespace.path()).arg("true").finish().success();
    let limits = &look(&namespace)["limits"];
    assert_eq!([&limits["semmsl"], &limits["semmns"]], [1, -2]);
    assert_eq!(limits["shmmax"], u64::MAX - (1 << 24));
    assert!(text(&namespace).contains("\nsemmsl=1 semmns=-2 semopm=3 semmni=4\nshmmax="));
}

/// The message goes straight to a sleeper, and so never lies in the queue.
#[test]
fn watching_shows_the_messages_that_pass_in_a_second() {
    needs!("perl");
    let namespace = Namespace::new();
    let _receiver = act(&namespace, &["receive"]);
    assert_eq!(slept_on(&namespace, "queues")["sent_per_second"], Value::Null);
    let watcher = about(&namespace, &["status", "--watch", "--json"]).start();
    let rates = || -> Vec<_> {
        let output = watcher.stdout();
        let looks = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let of = |look: &Value, field: &str| look["queues"][0][field].as_f64();
        looks.map(|it| (of(&it, "sent_per_second"), of(&it, "received_per_second"))).collect()
    };
    wait_until("an idle second", || rates().contains(&(Some(0.0), Some(0.0))));
    namespace.run("perl").args(["-e", "msgsnd(0, pack('q', 7), 0) or die"]).finish().success();
    let is_one_message = |&(sent, received): &(Option<f64>, _)| {
        sent == received && sent.is_some_and(|rate| rate > 0.0 && rate <= 1.0)
    };
    wait_until("a second with the message", || rates().iter().any(is_one_message));
}

#[test]
fn a_queue_is_shown_with_its_depth() {
    let namespace = Namespace::new();
    let _sender = act(&namespace, &["send"]);
    let queue = slept_on(&namespace, "queues");
    assert_eq!([&queue["messages"], &queue["bytes"], &queue["limit"]], [2, 16_000, 16_384]);
    assert!(text(&namespace).contains(" 600 2 16000 16384\n"));
}

#[test]
fn adjustments_and_attachments_are_shown_by_process() {
    let namespace = Namespace::new();
    let holder = holder(&namespace);
    let pid = holder.child.id();
    let view = look(&namespace);
    let (set, segment) = (&view["sets"][0], &view["segments"][0]);
    assert_eq!([&set["key"], &set["mode"], &segment["size"]], [0x5e7, 0o640, 1 << 20]);
    assert_eq!(set["values"], json!([0, 3]));
    assert_eq!(
        set["adjustments"],
        json!([{"pid": pid, "command": "actor", "semaphore": 1, "amount": 2}])
    );
    assert_eq!(segment["attached"], json!([{"pid": pid, "command": "actor"}]));
    assert_eq!(segment["removed"], true);
    assert!(segment["resident"].as_u64() > Some(0));

    let text = text(&namespace);
    let lines = [
        "0 queues, 1 semaphore set, 1 segment;",
        "\n0 0x000005e7 ",
        " 640 0 3\n",
        " 1 (removed)\n",
        " actor holds an undo of +2 on semaphore 1 of set 0\n",
        " actor is attached to segment 0\n",
    ];
    assert!(lines.iter().all(|line| text.contains(line)), "{text}");
}

#[test]
fn a_process_that_is_stopped_with_a_lock_is_named_and_does_not_block_the_look() {
    let namespace = Namespace::new();
    let toiler = act(&namespace, &["toil"]);
    let pid = toiler.child.id();
    wait_until("it has made its set", || look(&namespace)["sets"][0].is_object());
    wait_until("it is stopped inside a call", || {
        toiler.signal(SIGCONT);
        look(&namespace);
        toiler.signal(SIGSTOP);
        wait_until("it stops", || state(pid) == Some('T'));
        look(&namespace)["locks"][0]["stopped"] == true
    });
    assert!(text(&namespace).contains(&format!("\n{pid} actor is STOPPED holding the lock on ")));
}

#[test]
fn a_hostile_process_name_cannot_drive_the_terminal() {
    let namespace = Namespace::new();
    let name = "\x1b[2J\n\t\"x";
    let _actor = act(&namespace, &["receive", name]);
    assert_eq!(slept_on(&namespace, "queues")["sleepers"][0]["command"], name);
    assert!(text(&namespace).contains(r#" \u{1b}[2J\n\t"x waits for "#));
}

#[test]
fn watching_shows_what_changes_and_does_not_keep_the_namespace_in_use() {
    let namespace = Namespace::new();
    namespace.run("true").finish().success();
    let watcher = about(&namespace, &["status", "--watch"]).start();
    wait_until("the first look", || watcher.stdout().contains("0 queues"));
    namespace.run(compile(ACTOR)).arg("create").finish().success();
    wait_until("a later look", || watcher.stdout().contains("1 queue,"));
    assert!(!watcher.stdout().contains('\x1b'));
    wait_until("it can be removed", || about(&namespace, &["remove"]).finish().status.success());
    assert_eq!(watcher.finish().status.code(), Some(1));
}
