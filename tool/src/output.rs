//! Writing for people and for programs.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use serde::Serialize;
use tabwriter::TabWriter;
use thousands::Separable;

/// Writes to standard output. Unlike `print!`, it does not panic on a closed pipe.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(text.as_ref()).and_then(|()| stdout.flush());
    written.context("cannot write to standard output")
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(json(value)? + "\n")
}

/// It is all ASCII, since JSON itself lets through some characters that terminals act on.
pub fn json(value: &impl Serialize) -> Result<String> {
    let mut text = String::new();
    for unit in serde_json::to_string(value)?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(plain @ ..0x7f) => text.push(plain.into()),
            _ => text += &format!("\\u{unit:04x}"),
        }
    }
    Ok(text)
}

/// Writes one line to standard error.
pub fn complain(message: impl Display) {
    let line = format!("sysvshim: {}\n", escape(message.to_string()));
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Spells out whatever could move the cursor, reorder the line or spoil an XML document.
pub fn escape(text: impl AsRef<OsStr>) -> String {
    let mut escaped = String::new();
    for chunk in text.as_ref().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\'' | '"' | '\\' => escaped.push(character),
                _ => escaped.extend(character.escape_debug()),
            }
        }
        escaped += &chunk.invalid().escape_ascii().to_string();
    }
    escaped
}

pub fn number(value: u64) -> String {
    value.separate_with_commas()
}

/// A number with its noun: "1 queue", "2,000 queues".
pub fn count(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    humansize::format_size(bytes, humansize::BINARY.decimal_places(1))
}

/// Aligns rows of tab-separated cells under a heading. A table with no rows is empty.
pub fn table(heading: &str, rows: impl IntoIterator<Item = String>) -> String {
    let body: String = rows.into_iter().map(|row| row + "\n").collect();
    if body.is_empty() {
        return body;
    }
    let mut aligned = TabWriter::new(Vec::new());
    write!(aligned, "{heading}\n{body}").expect("writing to memory succeeds");
    String::from_utf8_lossy(&aligned.into_inner().expect("writing to memory succeeds")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_spells_out_controls_and_bad_bytes_and_keeps_ordinary_text() {
        assert_eq!(escape("a\x1b[2J\n\t\u{9b}\u{202e}"), r"a\u{1b}[2J\n\t\u{9b}\u{202e}");
        assert_eq!(escape(OsStr::from_bytes(b"caf\xe9")), r"caf\xe9");
        assert_eq!(escape("it's \"café\" 名"), "it's \"café\" 名");
    }

    #[test]
    fn json_holds_no_control_character_and_keeps_its_meaning() {
        let hostile = "\x1b\x7f\u{9b}\u{202e}é😀";
        let text = json(&hostile).unwrap();
        assert!(text.bytes().all(|byte| byte.is_ascii_graphic()), "{text}");
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), hostile);
    }
}
