//! Reading the kernel's list of this process's mappings, without the heap.

use crate::Result;
use crate::sys::file;
use crate::sys::text::Text;
use core::ops::Range;
use rustix::fs::OFlags;
use rustix::mm::ProtFlags;

/// One line of `/proc/self/maps`.
pub struct Line {
    pub range: Range<usize>,
    pub protection: ProtFlags,
    /// Whether it is a shared mapping of a file that has a name.
    pub is_shared_file: bool,
}

impl Line {
    /// `head` is the start of the line, and `tail` holds its last bytes.
    fn parse(head: &[u8], tail: u128) -> Option<Self> {
        let mut fields = head.split(|byte| b"- ".contains(byte));
        let (start, end) = (fields.next()?, fields.next()?);
        let address = |digits| usize::from_str_radix(core::str::from_utf8(digits).ok()?, 16).ok();
        let rights = head.get(start.len() + end.len() + 2..)?.first_chunk::<4>()?;
        let flags = [ProtFlags::READ, ProtFlags::WRITE, ProtFlags::EXEC].into_iter().zip(rights);
        Some(Self {
            range: address(start)?..address(end)?,
            protection: flags.filter(|it| *it.1 != b'-').map(|it| it.0).collect(),
            is_shared_file: rights[3] == b's' && !tail.to_be_bytes().ends_with(b" (deleted)"),
        })
    }
}

/// Calls `visit` with each mapping, by rising address.
#[inline(never)]
pub fn each(mut visit: impl FnMut(Line) -> Result<()>) -> Result<()> {
    let maps = file::open(c"/proc/self/maps", OFlags::RDONLY)?;
    let (mut buffer, mut head, mut tail) = ([0; 1024], Text::<40>::new(), 0u128);
    loop {
        let length = rustix::io::read(&maps, &mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        for part in buffer[..length].split_inclusive(|&byte| byte == b'\n') {
            let text = part.strip_suffix(b"\n");
            let bytes = text.unwrap_or(part);
            head.push(bytes);
            tail = bytes[bytes.len().saturating_sub(16)..]
                .iter()
                .fold(tail, |it, &byte| it << 8 | u128::from(byte));
            if text.is_some() {
                Line::parse(&head, tail).map_or(Ok(()), &mut visit)?;
                head.truncate(0);
            }
        }
    }
}
