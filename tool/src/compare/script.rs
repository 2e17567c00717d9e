//! Reading a history that a user wrote.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::history::{self, History, Statement, Step};
use super::id::Kind;
use crate::output::{number, size};

const MOST_BYTES: u64 = 4 << 20;
const MOST_CALLS: u64 = 100_000_000;
const DEEPEST_LOOP: usize = 16;
/// How many characters of a bad line a message repeats.
const LONGEST_QUOTE: usize = 40;

/// Where objects with no name go. Named ones take the slots after it.
const NAMELESS: usize = 0;

pub fn read(file: &Path) -> Result<History> {
    let name = file.display();
    let bytes = if file == Path::new("-") {
        read_start(io::stdin())
    } else {
        File::open(file).and_then(read_start)
    };
    let bytes = bytes.with_context(|| format!("cannot read the script {name}"))?;
    ensure!(
        bytes.len() as u64 <= MOST_BYTES,
        "{name}: a script has at most {}; shorten it with `repeat`",
        size(MOST_BYTES)
    );
    let statements = parse(&decode(&bytes)).with_context(|| name.to_string())?;
    Ok(History::written(name.to_string(), statements))
}

/// Reads just enough to tell that the input is too long, since it may be endless.
fn read_start(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Follows a byte-order mark. What is not UTF-8 is read so that different names stay different.
fn decode(bytes: &[u8]) -> String {
    let is_utf8 = str::from_utf8(bytes).is_ok();
    let encoding = if is_utf8 { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    encoding.decode(bytes).0.into_owned()
}

fn parse(text: &str) -> Result<Vec<Statement>> {
    let mut parser = Parser::default();
    for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        let code = line.split('#').next().unwrap_or_default();
        parser.take(code.trim(), number).with_context(|| format!("line {number}"))?;
    }
    if let Some(open) = parser.loops.last() {
        bail!("line {}: this `repeat` is never closed; add `end`", open.line);
    }
    ensure!(!parser.statements.is_empty(), "the script does nothing; start with `create msg`");
    ensure!(
        history::length(&parser.statements) <= MOST_CALLS,
        "a script makes at most {} calls; lower its `repeat` counts",
        number(MOST_CALLS)
    );
    Ok(parser.statements)
}

#[derive(Default)]
struct Parser {
    slots: HashMap<String, usize>,
    /// Those of the innermost open loop.
    statements: Vec<Statement>,
    loops: Vec<OpenLoop>,
}

struct OpenLoop {
    line: usize,
    times: u64,
    earlier: Vec<Statement>,
}

impl Parser {
    fn take(&mut self, code: &str, line: usize) -> Result<()> {
        // No statement has four words.
        let words: Vec<_> = code.split_whitespace().take(4).collect();
        let Some((verb, operands)) = words.split_first() else { return Ok(()) };
        match (verb.to_lowercase().as_str(), operands) {
            ("create", [kind]) => self.create(kind, NAMELESS)?,
            ("create", [kind, name]) => {
                let unused = self.slots.len() + 1;
                let slot = *self.slots.entry((*name).to_owned()).or_insert(unused);
                self.create(kind, slot)?;
            }
            ("remove", [name]) => {
                let slot = *self.slots.get(*name).with_context(|| {
                    let name = short(name);
                    format!("nothing is called `{name}`; put `create msg {name}` before this")
                })?;
                self.statements.push(Statement::Once(Step::Remove { slot }));
            }
            ("repeat", [times]) => {
                ensure!(self.loops.len() < DEEPEST_LOOP, "loops nest at most {DEEPEST_LOOP} deep");
                let (times, earlier) = (count(times)?, mem::take(&mut self.statements));
                self.loops.push(OpenLoop { line, times, earlier });
            }
            ("end", []) => {
                let open = self.loops.pop().context("this `end` has no `repeat`; remove it")?;
                let body = mem::replace(&mut self.statements, open.earlier);
                if open.times > 0 && !body.is_empty() {
                    self.statements.push(Statement::Repeat(open.times, body));
                }
            }
            _ => bail!(
                "cannot read `{}`; write `create msg|sem|shm [NAME]`, `remove NAME`, \
                 `repeat COUNT` or `end`",
                short(code)
            ),
        }
        Ok(())
    }

    fn create(&mut self, word: &str, slot: usize) -> Result<()> {
        let kind = Kind::ALL.into_iter().find(|kind| word.eq_ignore_ascii_case(kind.prefix()));
        let kind =
            kind.with_context(|| format!("`{}` is no kind; write msg, sem or shm", short(word)))?;
        self.statements.push(Statement::Once(Step::Create { kind, slot }));
        Ok(())
    }
}

/// A whole number, which may be grouped in threes as the report prints it.
pub fn count(text: &str) -> Result<u64> {
    let is_well_grouped = text.split([',', '_']).skip(1).all(|group| group.len() == 3);
    let value = text.replace([',', '_'], "").parse().ok().filter(|_| is_well_grouped);
    value.with_context(|| format!("`{}` is no count; write a whole number, like 1000", short(text)))
}

fn short(text: &str) -> String {
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "create sem\nrepeat 1000\ncreate msg q\nremove q\nend\n";

    #[test]
    fn a_script_becomes_its_statements() {
        let create = |kind, slot| Statement::Once(Step::Create { kind, slot });
        let body = vec![create(Kind::Msg, 1), Statement::Once(Step::Remove { slot: 1 })];
        assert_eq!(parse(PLAIN).unwrap(), [create(Kind::Sem, 0), Statement::Repeat(1000, body)]);
    }

    #[test]
    fn a_script_means_the_same_however_it_was_typed_or_saved() {
        let typed =
            "# café\n\n CREATE Sem\nRepeat\t1,000 # often\n\tcreate\u{a0}msg q \nremove q\nEnd";
        let utf16 =
            "\u{feff}".encode_utf16().chain(PLAIN.encode_utf16()).flat_map(u16::to_le_bytes);
        let variants = [
            typed.into(),
            format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")).into(),
            PLAIN.replace('\n', "\r").into(),
            [b"# caf\xe9\n", PLAIN.as_bytes()].concat(),
            utf16.collect(),
        ];
        for variant in variants {
            assert_eq!(parse(&decode(&variant)).unwrap(), parse(PLAIN).unwrap());
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let mistakes = [
            ("create msg a\r\nremove b", "line 2: nothing is called `b`"),
            ("create pipe", "line 1: `pipe` is no kind"),
            ("\nrepeat 2\ncreate msg", "line 2: this `repeat` is never closed"),
            ("end", "line 1: this `end` has no `repeat`"),
            ("repeat 1,5", "line 1: `1,5` is no count"),
            ("repeat 1.000", "line 1: `1.000` is no count"),
            ("create msg a b", "line 1: cannot read `create msg a b`"),
            ("repeat 99999999999\nend", "the script does nothing"),
            (&"repeat 1\n".repeat(17), "line 17: loops nest"),
            ("repeat 100,000,001\ncreate msg\nend", "a script makes at most 100,000,000 calls"),
            (&("repeat 99999\n".repeat(9) + "create msg\n" + &"end\n".repeat(9)), "a script makes"),
        ];
        for (script, expected) in mistakes {
            let message = format!("{:#}", parse(script).unwrap_err());
            assert!(message.starts_with(expected), "{message}");
        }
    }

    #[test]
    fn only_the_start_of_a_long_mistake_is_quoted() {
        for start in ["", "create ", "remove ", "repeat ", "create msg a "] {
            let message =
                format!("{:#}", parse(&(start.to_owned() + &"é".repeat(9999))).unwrap_err());
            assert!(message.contains("é...`") && message.chars().count() < 200, "{message}");
        }
    }
}
