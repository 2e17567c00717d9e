//! `sysvshim peek`.

use serde_json::json;
use shim_tests::{Fixture, Namespace, Supervise, needs};

use crate::support::{about, assert_refused, json, squeezed};

/// Makes a queue with the key 0x5eed and these messages, of types 1, 2 and so on. Each text is a
/// Perl string. The second message is received again.
fn with_messages(texts: &str) -> Namespace {
    let namespace = Namespace::new();
    let script = format!(
        "$queue = msgget(0x5eed, 01600);
         msgsnd($queue, pack('q a*', ++$type, $_), 0) or die for ({texts});
         msgrcv($queue, $_, 100, 2, 0) or die"
    );
    namespace.run("perl").args(["-e", &script]).finish().success();
    namespace
}

#[test]
fn messages_are_shown_oldest_first_by_id_or_key_and_stay_in_the_queue() {
    needs!("perl");
    let namespace = with_messages(r#""first", "taken", "", "caf\xc3\xa9""#);
    for name in ["0", "0x5eed", "0X00005EED"] {
        assert_eq!(
            squeezed(&about(&namespace, &["peek", name]).finish().success()),
            "queue 0: 3 messages, 10 bytes\n\nTYPE BYTES TEXT\n1 5 first\n3 0\n4 5 café\n"
        );
    }
    assert_eq!(json(&mut about(&namespace, &["status", "--json"]))["queues"][0]["messages"], 3);
}

#[test]
fn a_message_cannot_drive_the_terminal_and_json_has_its_exact_bytes() {
    needs!("perl");
    let namespace = with_messages(r#""\e[2J\n\t\xc2\x9b", "taken", "\0\xff""#);
    let text = squeezed(&about(&namespace, &["peek", "0"]).finish().success());
    assert!(text.ends_with("\n1 8 \\u{1b}[2J\\n\\t\\u{9b}\n3 2 \\0\\xff\n"), "{text}");
    let messages = json!([
        {"type": 1, "size": 8, "text": "\x1b[2J\n\t\u{9b}", "hex": "1b5b324a0a09c29b"},
        {"type": 3, "size": 2, "text": null, "hex": "00ff"},
    ]);
    let answer = json(&mut about(&namespace, &["peek", "--json", "0"]));
    assert_eq!(answer, json!({"id": 0, "messages": messages}));
}

#[test]
fn a_queue_that_does_not_exist_is_named() {
    let namespace = Namespace::new();
    namespace.run("true").finish().success();
    assert_refused(&about(&namespace, &["peek", "7"]).finish(), 1, &["no queue", "the ID 7"]);
    assert_refused(&about(&namespace, &["peek", "0x0"]).finish(), 1, &["the key 0x00000000"]);
    assert!(about(&namespace, &["peek", "seven"]).finish().stderr.contains("such as 0x5eed"));
}

#[test]
fn a_namespace_of_an_older_format_is_read_and_not_migrated() {
    let (fixture, namespace) = (Fixture::named("format-2"), Namespace::new());
    fixture.copy_to(&namespace.path());
    let answer = json(&mut about(&namespace, &["peek", "--json", "0x5eed"]));
    assert_eq!(answer["messages"][29]["text"], "message 30");
    assert!(fixture.is_untouched_in(&namespace.path()));
}
