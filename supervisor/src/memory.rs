//! A traced thread's memory, with the protections that its own system calls would meet.
//!
//! `process_vm_readv` and `process_vm_writev` are the quick way in. Without `CAP_SYS_PTRACE`, the
//! kernel refuses them for a process that has another user or is not dumpable. A descriptor for
//! `/proc/PID/mem` is checked only when it is opened, so one is opened before any such change. That
//! file ignores protections, which are therefore looked up in `/proc/PID/maps`.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io::{IoSlice, IoSliceMut, Read, Seek};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use nix::Result;
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use procfs_core::process::{MMPermissions, MemoryMaps};

use crate::status;

/// The tracer's ways into one address space.
pub struct AddressSpace {
    /// The process that it was made for. A vfork child only borrows it.
    owner: Pid,
    files: OnceCell<Files>,
    /// Whether the tracer has a way in, or has tried all that it can.
    is_settled: Cell<bool>,
}

struct Files {
    memory: File,
    maps: File,
}

#[derive(Clone)]
pub struct Memory {
    pub thread: Pid,
    pub space: Rc<AddressSpace>,
}

impl AddressSpace {
    pub fn new(owner: Pid) -> Rc<Self> {
        Rc::new(Self { owner, files: OnceCell::new(), is_settled: Cell::new(false) })
    }
}

impl Memory {
    /// Whether the tracer is locked out, and has not yet asked the thread to let it in.
    pub fn is_locked(&self) -> bool {
        if !self.space.is_settled.get() {
            self.space.is_settled.set(is_reachable(self.thread) || self.keep_open());
        }
        !self.space.is_settled.get()
    }

    /// Opens the way in that outlasts a change of user or of dumpability, and says if that worked.
    pub fn keep_open(&self) -> bool {
        let open = |task| {
            let memory = status::inspect(task, "mem", |path| {
                File::options().read(true).write(true).open(path)
            });
            let mut maps = status::inspect(task, "maps", File::open).ok()?;
            // The first thread of a process may have ended, and then shows no memory.
            maps.read_exact(&mut [0]).ok()?;
            Some(Files { memory: memory.ok()?, maps })
        };
        // `maps` can be read only while the task that it was opened for exists.
        if self.space.files.get().is_none()
            && let Some(files) = open(self.space.owner).or_else(|| open(self.thread))
        {
            self.space.files.get_or_init(|| files);
        }
        self.space.files.get().is_some()
    }

    /// From now on, whatever cannot be reached counts as a bad address.
    pub fn settle(&self) {
        self.space.is_settled.set(true);
    }

    /// Up to `length` bytes: all that come before the first page that cannot be read.
    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        self.read_with(address, length, |files| files.extent(address, length, MMPermissions::READ))
    }

    /// A string of less than `longest` bytes. Protections may be ignored, so this is only for
    /// strings that the kernel will read as well.
    pub fn read_string(&self, address: u64, longest: usize) -> Option<Vec<u8>> {
        let mut bytes = self.read_with(address, longest, |_| longest);
        bytes.truncate(bytes.iter().position(|&byte| byte == 0)?);
        Some(bytes)
    }

    pub fn read_array<const N: usize>(&self, address: u64) -> Result<[u8; N]> {
        self.read(address, N).try_into().or(Err(Errno::EFAULT))
    }

    /// `count` unsigned numbers of `size` bytes each, or as many as can be read.
    pub fn read_words(&self, address: u64, count: usize, size: usize) -> Vec<u64> {
        self.read(address, count * size).chunks_exact(size).map(word).collect()
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let to = RemoteIoVec { base: address as usize, len: bytes.len() };
        let mut written = process_vm_writev(self.thread, &[IoSlice::new(bytes)], &[to]);
        if let Some(files) = self.space.files.get().filter(|_| is_refusal(&written)) {
            let length = files.extent(address, bytes.len(), MMPermissions::WRITE);
            written = files.memory.write_at(&bytes[..length], address).or(Err(Errno::EFAULT));
        }
        if written == Ok(bytes.len()) { Ok(()) } else { Err(Errno::EFAULT) }
    }

    fn read_with(&self, address: u64, length: usize, extent: impl Fn(&Files) -> usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let mut count = read_directly(self.thread, address, &mut bytes);
        if let Some(files) = self.space.files.get().filter(|_| is_refusal(&count)) {
            count = files.memory.read_at(&mut bytes[..extent(files)], address).or(count);
        }
        bytes.truncate(count.unwrap_or(0));
        bytes
    }
}

impl Files {
    /// How many of the `length` bytes at `address` come before the first that lacks the permission.
    fn extent(&self, address: u64, length: usize, permission: MMPermissions) -> usize {
        let (mut file, mut text) = (&self.maps, Vec::new());
        let maps = file.rewind().and_then(|()| file.read_to_end(&mut text)).ok();
        let maps = maps.and_then(|_| status::parse(&String::from_utf8_lossy(&text)).ok());
        // The memory file still refuses addresses that are not mapped at all.
        let Some(maps): Option<MemoryMaps> = maps else { return length };
        let end =
            maps.iter().filter(|map| map.perms.contains(permission)).fold(address, |end, map| {
                if (map.address.0..map.address.1).contains(&end) { map.address.1 } else { end }
            });
        length.min((end - address) as usize)
    }
}

/// Whether the quick way in is open. The kernel allows it to just those who may trace the thread.
pub fn is_reachable(thread: Pid) -> bool {
    !is_refusal(&read_directly(thread, 0, &mut [0]))
}

fn read_directly(thread: Pid, address: u64, bytes: &mut [u8]) -> Result<usize> {
    let from = RemoteIoVec { base: address as usize, len: bytes.len() };
    process_vm_readv(thread, &mut [IoSliceMut::new(bytes)], &[from])
}

/// The unsigned number that up to eight bytes of a thread's memory hold.
pub fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn is_refusal(result: &Result<usize>) -> bool {
    matches!(result, Err(Errno::EPERM | Errno::ENOSYS))
}
