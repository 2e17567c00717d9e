//! Editing /etc/ld.so.preload. glibc splits it at white space and colons, and `#` starts a comment.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use sysvshim_core::store::location::machine::INSTALLATION;

use crate::library::shelf;

const FILE: &str = "/etc/ld.so.preload";

/// Makes `entry` our only entry, or removes ours. Everything else in the file stays as it is.
pub fn put(entry: Option<&str>) -> Result<()> {
    let edit = || {
        let file = fs::canonicalize(FILE).unwrap_or(FILE.into());
        let old = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        match edited(&old, entry) {
            new if new == old => Ok(()),
            new if new.is_empty() && !Path::new(FILE).is_symlink() => fs::remove_file(file),
            new => shelf::provide(&file, &new, 0o644),
        }
    };
    edit().with_context(|| format!("cannot change {FILE}"))
}

fn edited(old: &[u8], entry: Option<&str>) -> Vec<u8> {
    let mut new = Vec::new();
    for line in old.split_inclusive(|&byte| byte == b'\n') {
        let end = line.iter().position(|byte| b"#\n".contains(byte)).unwrap_or(line.len());
        let words = line[..end].split_inclusive(|byte| b" \t:".contains(byte));
        let others = words.filter(|word| !word.starts_with(INSTALLATION.as_bytes()));
        let kept = Vec::from_iter(others.chain([&line[end..]])).concat();
        if kept == line || !kept.trim_ascii().is_empty() {
            new.extend(kept);
        }
    }
    if let Some(entry) = entry {
        let separator = if new.is_empty() || new.ends_with(b"\n") { "" } else { "\n" };
        new.extend(format!("{separator}{entry}\n").bytes());
    }
    new
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_entries_comments_and_blank_lines_stay() {
        let ours = format!("{INSTALLATION}/$LIB/libsysvshim.so");
        let edit = |old: &str, entry| String::from_utf8(edited(old.as_bytes(), entry)).unwrap();
        for others in ["", "/a.so\n", "\n/a.so:/b.so # why\n", &format!("# {ours}\n")] {
            let enabled = edit(others, Some(&ours));
            assert_eq!(enabled, format!("{others}{ours}\n"));
            assert_eq!(edit(&enabled, Some(&ours)), enabled);
            assert_eq!(edit(&enabled, None), others);
        }
        assert_eq!(edit("/a.so", Some(&ours)), format!("/a.so\n{ours}\n"));
        assert_eq!(edit(&format!("/a.so {ours}:/b.so\n"), None), "/a.so /b.so\n");
    }
}
