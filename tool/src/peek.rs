//! `sysvshim peek`.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};
use sysvshim_core::admin::{self, Options, Peeked, QueueName};

use crate::namespace::Choice;
use crate::output::{self, count, escape, table};

#[derive(Args)]
pub struct Arguments {
    /// The queue's ID, or its key in hexadecimal such as 0x5eed
    #[arg(value_parser = queue_name)]
    queue: QueueName,
    #[command(flatten)]
    choice: Choice,
    /// Print JSON, which has each message's exact bytes
    #[arg(long)]
    json: bool,
}

pub fn peek(arguments: &Arguments) -> Result<()> {
    let namespace = arguments.choice.existing()?;
    let render = |queue: Peeked| match arguments.json {
        true => output::json(&as_json(&queue)).expect("a JSON value can be written") + "\n",
        false => as_text(&queue),
    };
    let read = |path: &Path, options: &Options| {
        admin::peek(path, options, arguments.queue).map(|queue| queue.map(render))
    };
    let report = namespace.look(|| namespace.join(read))?.with_context(|| {
        let name = match arguments.queue {
            QueueName::Id(id) => format!("the ID {id}"),
            QueueName::Key(key) => format!("the key {key:#010x}"),
        };
        let directory = namespace.directory.display();
        format!("no queue in {directory} has {name}; `sysvshim status` shows its queues")
    })?;
    output::print(report)
}

fn as_text(Peeked { id, messages }: &Peeked) -> String {
    let bytes = messages.iter().map(|(_, text)| text.len() as u64).sum();
    let rows = messages
        .iter()
        .map(|(kind, text)| format!("{kind}\t{}\t{}", text.len(), escape(OsStr::from_bytes(text))));
    let rows = table("TYPE\tBYTES\tTEXT", rows);
    let (messages, bytes) = (count(messages.len() as u64, "message"), count(bytes, "byte"));
    format!("queue {id}: {messages}, {bytes}\n{}{rows}", if rows.is_empty() { "" } else { "\n" })
}

/// Scripts rely on these fields, so they may only be added to.
fn as_json(Peeked { id, messages }: &Peeked) -> Value {
    let message = |(kind, text): &(i64, Vec<u8>)| {
        let mut hex = String::with_capacity(2 * text.len());
        text.iter().for_each(|byte| _ = write!(hex, "{byte:02x}"));
        json!({ "type": kind, "size": text.len(), "text": str::from_utf8(text).ok(), "hex": hex })
    };
    json!({ "id": id, "messages": messages.iter().map(message).collect::<Value>() })
}

/// Takes the two forms in which `status` and `ipcs` show a queue.
fn queue_name(text: &str) -> Result<QueueName, &'static str> {
    let name = match text.trim().to_ascii_lowercase().strip_prefix("0x") {
        Some(key) => u32::from_str_radix(key, 16).map(|key| QueueName::Key(key as i32)),
        None => text.trim().parse().map(QueueName::Id),
    };
    name.or(Err("give a queue's ID, such as 3, or its key, such as 0x5eed"))
}
