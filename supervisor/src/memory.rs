//! A traced thread's memory, with the protections that its own system calls would meet.

use std::io::{IoSlice, IoSliceMut};

use nix::Result;
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

#[derive(Clone, Copy)]
pub struct Memory(pub Pid);

impl Memory {
    /// Up to `length` bytes: all that come before the first page that cannot be read.
    pub fn read(self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let count = self.read_into(address, &mut bytes).unwrap_or(0);
        bytes.truncate(count);
        bytes
    }

    pub fn read_array<const N: usize>(self, address: u64) -> Result<[u8; N]> {
        self.read(address, N).try_into().or(Err(Errno::EFAULT))
    }

    pub fn read_into(self, address: u64, bytes: &mut [u8]) -> Result<usize> {
        let from = RemoteIoVec { base: address as usize, len: bytes.len() };
        process_vm_readv(self.0, &mut [IoSliceMut::new(bytes)], &[from])
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result<()> {
        let to = RemoteIoVec { base: address as usize, len: bytes.len() };
        let written = process_vm_writev(self.0, &[IoSlice::new(bytes)], &[to]);
        if written == Ok(bytes.len()) { Ok(()) } else { Err(Errno::EFAULT) }
    }
}
