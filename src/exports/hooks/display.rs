//! X11's MIT-SHM extension, by which a client gives the server a segment's ID.
//!
//! A server that is on other objects would attach somebody else's segment. So a server marks its
//! namespace as it binds its socket. When a client asks a server without that mark for the extension,
//! we misspell the name. The server then says that it has none, and the client sends its pixels
//! through the socket, as it would over a network.

use crate::{config, isolation};
use core::slice;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use libc::{c_int, c_void, iovec, msghdr, sockaddr_un, socklen_t, ssize_t};
use rustix::fs::OFlags;
use sysvshim_core::store::Absence;
use sysvshim_core::sys::arch::system_call;
use sysvshim_core::sys::file;
use sysvshim_core::sys::text::{Text, parse};

const MARK: &str = "display";
const EXTENSION: &[u8] = b"MIT-SHM";
/// libxcb writes a query among at most this many pieces, none longer than its buffer.
const MOST_PIECES: usize = 8;
const LONGEST_PIECE: usize = 16384;

/// A bit for each descriptor that has been connected to a display. No other write is looked at.
static CONNECTED: [AtomicU64; 16] = [const { AtomicU64::new(0) }; 16];

fn bit_of(socket: c_int) -> (&'static AtomicU64, u64) {
    (&CONNECTED[socket as usize / 64 % CONNECTED.len()], 1 << (socket as usize % 64))
}

#[inline(always)]
fn may_be_display(socket: c_int) -> bool {
    let (word, bit) = bit_of(socket);
    word.load(Relaxed) & bit != 0
}

hooks! {
    fn bind[libc::SYS_bind](socket: c_int, address: *const c_void, length: socklen_t) -> c_int = |next| {
        let result = next.call();
        // SAFETY: the kernel has just read the address.
        if result == 0 && let Some(display) = unsafe { Display::at(address, length) } {
            display.mark();
        }
        result
    };
    fn connect[libc::SYS_connect](socket: c_int, address: *const c_void, length: socklen_t) -> c_int = |next| {
        let result = next.call();
        // SAFETY: as above.
        if result == 0 && unsafe { Display::at(address, length) }.is_some() {
            let (word, bit) = bit_of(socket);
            word.fetch_or(bit, Relaxed);
        }
        result
    };
    fn writev(socket: c_int, pieces: *const iovec, count: c_int) -> ssize_t = |next| {
        if !may_be_display(socket) {
            return next.call();
        }
        // SAFETY: these are the program's own pieces, and the changed ones are parts of them.
        unsafe {
            match misspelt(socket, pieces, count as usize) {
                Some((pieces, count)) => next.call_with(socket, pieces.as_ptr(), count as c_int),
                None => next.call(),
            }
        }
    };
    fn sendmsg(socket: c_int, message: *const msghdr, flags: c_int) -> ssize_t = |next| {
        if !may_be_display(socket) {
            return next.call();
        }
        // SAFETY: as for `writev`, and the message is the program's too.
        unsafe {
            let mut changed = *message;
            let Some((mut pieces, count)) = misspelt(socket, changed.msg_iov, changed.msg_iovlen as _) else {
                return next.call();
            };
            (changed.msg_iov, changed.msg_iovlen) = (pieces.as_mut_ptr(), count as _);
            next.call_with(socket, &raw const changed, flags)
        }
    };
}

/// A display's socket, `.../.X11-unix/XNUMBER`. The server also listens on that name as an abstract one.
struct Display {
    path: Text<109>,
    number: u64,
    is_abstract: bool,
}

impl Display {
    /// Returns `None` for any other address, or if segments are the kernel's anyway.
    ///
    /// # Safety
    /// `length` bytes at `address` must be readable.
    unsafe fn at(address: *const c_void, length: socklen_t) -> Option<Self> {
        let length = size_of::<sockaddr_un>().min(length as usize);
        // SAFETY: passed on to the caller.
        let bytes =
            (length > 0).then(|| unsafe { slice::from_raw_parts(address.cast(), length) })?;
        let name = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())?;
        let is_abstract = name.starts_with(b"\0");
        let path = name[usize::from(is_abstract)..].split(|&byte| byte == 0).next()?;
        let digits = path.rsplit(|&byte| byte == b'X').next()?;
        let is_display = path[..path.len() - digits.len()].ends_with(b"/.X11-unix/X");
        let number = parse(digits).filter(|_| is_display && config::get().serves(b"shm"))?;
        Some(Self { path: Text::of(path), number, is_abstract })
    }

    fn behind(socket: c_int) -> Option<Self> {
        let (mut address, mut length) =
            ([0_u8; size_of::<sockaddr_un>()], size_of::<sockaddr_un>() as socklen_t);
        let arguments =
            [socket as usize, address.as_mut_ptr() as usize, &raw mut length as usize, 0, 0, 0];
        // SAFETY: the kernel writes at most `length` bytes, and `at` reads no more than there are.
        unsafe {
            (system_call(libc::SYS_getpeername, arguments) == 0).then_some(())?;
            Self::at(address.as_ptr().cast(), length)
        }
    }

    /// Tells this socket from that of an earlier or later server with the same number.
    fn identity(&self) -> Option<Text<80>> {
        let it = rustix::fs::stat(self.path.as_c_str()).ok()?;
        let (device, inode, made) = (it.st_dev, it.st_ino, (it.st_mtime, it.st_mtime_nsec));
        Some(Text::format(format_args!("{device} {inode} {}.{}", made.0, made.1)))
    }

    #[cold]
    #[inline(never)]
    fn mark(&self) {
        let Some(identity) = self.identity().filter(|_| !self.is_abstract) else { return };
        isolation::with_files(Absence::Create, &|files| {
            let _ = files.remove(MARK, self.number);
            file::write_all(files.create(MARK, self.number, OFlags::WRONLY).ok()?, &identity).ok()
        });
    }

    #[cold]
    #[inline(never)]
    fn is_marked(&self) -> bool {
        let is_marked = isolation::with_files(Absence::Refuse, &|files| {
            let (mark, mut found) = (files.open(MARK, self.number, OFlags::RDONLY).ok()?, [0; 80]);
            let length = rustix::io::read(mark, &mut found).ok()?;
            Some(found[..length] == *self.identity()?)
        });
        is_marked == Some(true)
    }
}

/// If the pieces ask a server that is not on our namespace for the extension, returns others that
/// end with the name's first letter changed. The write is then short, and the caller sends the rest.
///
/// # Safety
/// If the descriptor is a display's, the pieces must be readable, as an X library's are.
#[inline(never)]
unsafe fn misspelt(
    socket: c_int,
    pieces: *const iovec,
    count: usize,
) -> Option<([iovec; MOST_PIECES + 1], usize)> {
    // The descriptor may have been closed and used again for something else.
    let display = Display::behind(socket)?;
    let mut changed = [iovec { iov_base: core::ptr::null_mut(), iov_len: 0 }; MOST_PIECES + 1];
    // The last eight bytes that came before the byte that is being looked at.
    let (mut before, mut seen) = (0_u64, 0);
    for at in 0..count.min(MOST_PIECES) {
        // SAFETY: passed on to the caller.
        let bytes: &[u8] = unsafe {
            changed[at] = *pieces.add(at);
            let length = LONGEST_PIECE.min(changed[at].iov_len);
            if length == 0 {
                &[]
            } else {
                slice::from_raw_parts(changed[at].iov_base.cast(), length)
            }
        };
        for (offset, &byte) in bytes.iter().enumerate() {
            // A write that was cut short may have taken the request's header already.
            if byte == EXTENSION[0]
                && bytes[offset..].starts_with(EXTENSION)
                && (seen < 8 || is_query(before))
            {
                changed[at].iov_len = offset;
                changed[at + 1] = iovec { iov_base: c"m".as_ptr() as _, iov_len: 1 };
                return (!display.is_marked()).then_some((changed, at + 2));
            }
            (before, seen) = (before >> 8 | u64::from(byte) << 56, seen + 1);
        }
    }
    None
}

/// Whether this is the header of a `QueryExtension` request for a name of our length: the opcode 98,
/// a spare byte, the request's length in words, the name's length, and two more spare bytes.
fn is_query(header: u64) -> bool {
    matches!(header.to_le_bytes(), [98, _, 4, 0, 7, 0, _, _])
}
