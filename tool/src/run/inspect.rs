//! Recognising programs that a preload cannot reach.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::read::elf::{ElfFile32, ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, FileKind, Object, ReadCache};
use rustix::fs::{Mode, StatVfsMountFlags, getxattr, stat, statvfs};
use rustix::process::{getgid, getuid};

/// Linux reads this much of a `#!` line, and follows this many in a row.
const SHEBANG_LENGTH: u64 = 256;
const SHEBANG_DEPTH: usize = 5;

enum Obstacle {
    Static,
    Go,
    Privileged(&'static str),
    /// Built for 32-bit x86, on a processor that runs that.
    I386,
    OtherArchitecture,
}

/// Why a program's System V calls would go to the kernel.
pub struct Unreachable {
    pub warning: String,
    /// Whether supervision would serve it, and take nothing from it.
    pub suits_supervision: bool,
}

pub fn unreachable(program: &OsStr) -> Option<Unreachable> {
    let program = which::which(program).ok()?;
    let mut binary = program.clone();
    for _ in 0..SHEBANG_DEPTH {
        let Some(interpreter) = interpreter(&binary) else { break };
        binary = which::which(interpreter).ok()?;
    }
    let obstacle = obstacle(&binary)?;
    let (fact, remedy) = obstacle.explanation();
    let subject = if binary == program {
        program.display().to_string()
    } else {
        format!("{}, the interpreter of {},", binary.display(), program.display())
    };
    Some(Unreachable {
        warning: format!(
            "{subject} {fact}, so its System V calls go to the kernel, not the shim; {remedy}"
        ),
        suits_supervision: matches!(obstacle, Obstacle::Static | Obstacle::Go | Obstacle::I386),
    })
}

impl Obstacle {
    fn explanation(&self) -> (&'static str, &'static str) {
        match self {
            Self::Static => ("is statically linked", "use a dynamically linked build"),
            Self::Go => ("is a Go program", "only calls that it makes through cgo can be caught"),
            Self::Privileged(how) => (how, "run it as its owner, or run a plain copy of it"),
            Self::I386 | Self::OtherArchitecture => {
                ("is for another architecture", "use a native build")
            }
        }
    }
}

/// The program that a script's first line names, looking through env(1).
fn interpreter(script: &Path) -> Option<OsString> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(SHEBANG_LENGTH).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let first = words.next()?;
    let through_env = words.find(|word| !word.starts_with(b"-") && !word.contains(&b'='));
    let named = through_env.filter(|_| first.ends_with(b"/env")).unwrap_or(first);
    Some(OsStr::from_bytes(named).to_owned())
}

fn obstacle(binary: &Path) -> Option<Obstacle> {
    privilege(binary).map(Obstacle::Privileged).or_else(|| linkage(binary))
}

/// The loader ignores LD_PRELOAD when exec raises privilege, and only then.
fn privilege(binary: &Path) -> Option<&'static str> {
    if statvfs(binary).ok()?.f_flag.contains(StatVfsMountFlags::NOSUID) {
        return None;
    }
    let file = stat(binary).ok()?;
    let may_change_ids = !rustix::thread::no_new_privs().unwrap_or(false);
    let has = |bits| may_change_ids && Mode::from_raw_mode(file.st_mode).contains(bits);
    if has(Mode::SUID) && file.st_uid != getuid().as_raw() {
        Some("is setuid")
    } else if has(Mode::SGID | Mode::XGRP) && file.st_gid != getgid().as_raw() {
        Some("is setgid")
    } else if !getuid().is_root() && getxattr(binary, "security.capability", &mut [0; 64]).is_ok() {
        Some("has file capabilities")
    } else {
        None
    }
}

fn linkage(binary: &Path) -> Option<Obstacle> {
    let contents = ReadCache::new(File::open(binary).ok()?);
    if FileKind::parse(&contents).ok()? == FileKind::Elf32 {
        let its = ElfFile32::<Endianness, _>::parse(&contents).map(|elf| elf.architecture());
        let is_i386 = cfg!(target_arch = "x86_64") && its == Ok(Architecture::I386);
        return Some(if is_i386 { Obstacle::I386 } else { Obstacle::OtherArchitecture });
    }
    let elf = ElfFile64::<Endianness, _>::parse(&contents).ok()?;
    if own_architecture().is_some_and(|own| own != elf.architecture()) {
        return Some(Obstacle::OtherArchitecture);
    }
    if [".go.buildinfo", ".note.go.buildid"].iter().any(|it| elf.section_by_name(it).is_some()) {
        return Some(Obstacle::Go);
    }
    let headers = elf.elf_program_headers();
    match headers.iter().find_map(|header| header.interpreter(elf.endian(), &contents).ok()?) {
        Some(_) => None,
        // The loader names no loader, yet preloads into the program that it is given.
        None if is_loader(binary) => None,
        None => Some(Obstacle::Static),
    }
}

fn own_architecture() -> Option<Architecture> {
    let contents = ReadCache::new(File::open("/proc/self/exe").ok()?);
    Some(ElfFile64::<Endianness, _>::parse(&contents).ok()?.architecture())
}

/// glibc's is `ld-linux*`, or was `ld-VERSION.so`. musl's is a link named `ld-musl*`.
fn is_loader(path: &Path) -> bool {
    let is_named =
        |path: &Path| path.file_name().is_some_and(|it| it.as_bytes().starts_with(b"ld-"));
    is_named(path) || path.canonicalize().is_ok_and(|real| is_named(&real))
}
