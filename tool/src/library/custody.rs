//! Deciding whether another user can have chosen what is at a path, or can change it later.
//!
//! The `stat` calls here are raw system calls, which fakeroot cannot deceive.

use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FileType, Mode, OFlags, Stat, fstat, lstat, open, stat};
use rustix::process::geteuid;

/// Linux follows no more links than this in one path.
const MOST_LINKS: usize = 40;
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// Fails if anybody but the user and root can change where `path` leads, or what is there.
pub fn expect_safe(path: &Path) -> Result<()> {
    // Whoever controls the directories above the user's home controls the account already.
    let home = env::home_dir().unwrap_or_default();
    for (step, found) in steps(path)? {
        let kind = FileType::from_raw_mode(found.st_mode);
        let is_sticky = kind.is_dir() && Mode::from_raw_mode(found.st_mode).contains(Mode::SVTX);
        let is_closed = kind.is_symlink() || is_sticky || found.st_mode & WRITABLE_BY_OTHERS == 0;
        let is_above_home = home.starts_with(&step) && home != step && found.st_mode & 0o002 == 0;
        let is_safe = is_above_home || (is_closed && is_ours(&found));
        ensure!(is_safe, "another user can change {}", step.display());
    }
    Ok(())
}

/// Reads a file, if it is as trustworthy as the running `tool`: only the user, root or the tool's
/// owner put it there, and nobody can write it who cannot write the tool.
pub fn read_like_tool(path: &Path, tool: &Path) -> Result<Vec<u8>> {
    let own = stat(tool)?;
    let is_trusted = |found: &Stat| is_ours(found) || found.st_uid == own.st_uid;
    let real_tool = tool.canonicalize()?;
    for (step, found) in steps(path)? {
        let is_fine = is_trusted(&found) || real_tool.starts_with(&step);
        ensure!(is_fine, "{} belongs to user {}", step.display(), found.st_uid);
    }
    // The path may have changed since, so the file that we really read is checked too.
    let file = open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    let found = fstat(&file)?;
    ensure!(FileType::from_raw_mode(found.st_mode).is_file(), "it is not a regular file");
    ensure!(
        is_trusted(&found) && found.st_mode & !own.st_mode & WRITABLE_BY_OTHERS == 0,
        "another user can write it"
    );
    let mut contents = Vec::new();
    File::from(file).read_to_end(&mut contents)?;
    Ok(contents)
}

/// Whether every user can read the file.
pub fn is_public(path: &Path) -> bool {
    steps(path).is_ok_and(|steps| {
        steps.iter().all(|(_, found)| match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => found.st_mode & 0o011 == 0o011,
            _ => found.st_mode & 0o044 == 0o044,
        })
    })
}

fn is_ours(found: &Stat) -> bool {
    // In a user namespace, root's files show another owner than 0.
    let is_roots = || ["/", "/proc"].into_iter().flat_map(stat).any(|it| it.st_uid == found.st_uid);
    [0, geteuid().as_raw()].contains(&found.st_uid) || is_roots()
}

/// Every directory, link and file that the kernel passes when it follows an absolute path.
fn steps(path: &Path) -> Result<Vec<(PathBuf, Stat)>> {
    let names = |path: &Path| Vec::from_iter(path.iter().rev().map(ToOwned::to_owned));
    let (mut pending, mut here, mut steps, mut links) = (names(path), PathBuf::new(), vec![], 0);
    while let Some(name) = pending.pop() {
        if name == ".." {
            here.pop();
            continue;
        }
        here.push(name);
        let found = lstat(&here).with_context(|| format!("cannot look at {}", here.display()))?;
        steps.push((here.clone(), found));
        if FileType::from_raw_mode(found.st_mode).is_symlink() {
            links += 1;
            ensure!(links <= MOST_LINKS, "{} is a circle of links", path.display());
            pending.extend(names(&fs::read_link(&here)?));
            here.pop();
        }
    }
    Ok(steps)
}
