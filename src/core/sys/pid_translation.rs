//! What a process of another PID namespace is called in ours.
#![allow(unsafe_code)]

use super::arch::system_call;
use super::file;
use super::process::{Pid, PidSpace, is_proc_ours};
use super::text::{Text, parse};
use crate::Errno;
use core::cell::Cell;
use rustix::fs::{self, Mode, OFlags};

/// The number of the process `pid` as the caller sees it. Only a living process in a PID namespace
/// below the caller's has one. `guess` is tried before all of /proc is searched.
#[cold]
pub fn translate(pid: Pid, guess: i32) -> Option<i32> {
    let is_proc_ours = is_proc_ours();
    let likeliest = Cell::new(None);
    let answer_from = |entry: i32| {
        let link = Text::<32>::format(format_args!("/proc/{entry}/ns/pid"));
        let space = PidSpace::behind(link.as_c_str());
        if !is_proc_ours {
            return (space == pid.space).then(|| ask_namespace(&link, pid.number));
        }
        let has_the_number = || innermost_number(entry) == Some(pid.number);
        // Another user's link cannot be read, which leaves only the number to go by.
        if space == PidSpace::UNKNOWN && is_another_users(entry) && has_the_number() {
            likeliest.set(likeliest.get().or(Some(entry)));
        }
        (space == pid.space && has_the_number()).then_some(Some(entry))
    };
    let mut answer = (guess != 0).then(|| answer_from(guess)).flatten();
    if answer.is_none() && likeliest.get().is_none() {
        let directory = file::open(c"/proc", OFlags::RDONLY | OFlags::DIRECTORY).ok()?;
        let _ = file::each_name(directory, |name| {
            answer = parse(name.to_bytes()).and_then(answer_from);
            if answer.is_some() { Err(Errno::EXIST) } else { Ok(()) }
        });
    }
    answer.unwrap_or(likeliest.get())
}

fn is_another_users(entry: i32) -> bool {
    let directory = Text::<32>::format(format_args!("/proc/{entry}"));
    fs::stat(directory.as_c_str()).is_ok_and(|it| it.st_uid != rustix::process::geteuid().as_raw())
}

/// Linux 6.11 translates by itself.
fn ask_namespace(link: &Text<32>, number: i32) -> Option<i32> {
    const NS_GET_TGID_FROM_PIDNS: usize = 0x8004_b707;
    let namespace =
        file::File::from(fs::open(link.as_c_str(), OFlags::CLOEXEC, Mode::empty()).ok()?);
    let arguments = [namespace.raw() as usize, NS_GET_TGID_FROM_PIDNS, number as usize, 0, 0, 0];
    // SAFETY: the request takes a number, and touches no memory.
    Some(unsafe { system_call(libc::SYS_ioctl, arguments) } as i32).filter(|&pid| pid > 0)
}

/// The last of a process's numbers, if it has several.
fn innermost_number(entry: i32) -> Option<i32> {
    const HEADING: &[u8] = b"\nNStgid:\t";
    let path = Text::<32>::format(format_args!("/proc/{entry}/status"));
    let (status, mut buffer, mut at) =
        (file::open(path.as_c_str(), OFlags::RDONLY).ok()?, [0; 640], 0);
    // The list of groups comes first and can be long. The last read starts at the heading.
    loop {
        let length = rustix::io::pread(&status, &mut buffer, at).ok()?;
        let start = buffer[..length].windows(HEADING.len()).position(|it| it == HEADING);
        at += match start {
            Some(0) => break,
            Some(start) => start,
            None if length == buffer.len() => length - HEADING.len(),
            None => return None,
        } as u64;
    }
    let line = buffer[HEADING.len()..].split(|&byte| byte == b'\n').next()?;
    parse(line.split(|&byte| byte == b'\t').skip(1).last()?)
}
