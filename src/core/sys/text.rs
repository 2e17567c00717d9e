//! Text and paths built without the heap.

use super::counted::{on_stack, with_spare};
use core::ffi::CStr;
use core::fmt::{self, Write};

/// Up to `N - 1` bytes and a final NUL. What does not fit is dropped.
#[derive(Clone)]
pub struct Text<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

pub type Path = Text<1024>;

impl<const N: usize> Text<N> {
    pub const fn new() -> Self {
        Self { bytes: [0; N], length: 0 }
    }

    pub fn of(bytes: &[u8]) -> Self {
        let mut text = Self::new();
        text.push(bytes);
        text
    }

    pub fn format(arguments: fmt::Arguments<'_>) -> Self {
        let mut text = Self::new();
        let _ = text.write_fmt(arguments);
        text
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> &mut Self {
        let end = (self.length + bytes.len()).min(N - 1);
        self.bytes[self.length..end].copy_from_slice(&bytes[..end - self.length]);
        self.bytes[end] = 0;
        self.length = end;
        self
    }

    fn push_all(&mut self, parts: &[&[u8]]) -> &CStr {
        parts.iter().for_each(|part| _ = self.push(part));
        self.as_c_str()
    }

    /// This path with one more component.
    #[must_use]
    pub fn join(&self, name: &[u8]) -> Self {
        let mut path = self.clone();
        path.push(b"/").push(name);
        path
    }

    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
        self.bytes[self.length] = 0;
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

impl<const N: usize> Default for Text<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> core::ops::Deref for Text<N> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl<const N: usize> Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

/// Calls `f` with the parts joined into a path. This ends the deepest chains of calls, so only a
/// short path goes on the stack.
pub fn with_path<R>(parts: &[&[u8]], f: impl FnOnce(&CStr) -> R) -> R {
    const SHORT: usize = 256;
    if parts.iter().map(|part| part.len()).sum::<usize>() < SHORT {
        on_stack(|path: &mut Text<SHORT>| f(path.push_all(parts)))
    } else {
        with_spare(|path: &mut Path| f(path.push_all(parts)))
    }
}

/// Shows bytes from outside on one line, with nothing that a terminal would act on.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                if c.is_control() { write!(f, "{}", c.escape_default())? } else { f.write_char(c)? }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

pub fn parse<T: core::str::FromStr>(digits: &[u8]) -> Option<T> {
    core::str::from_utf8(digits).ok()?.parse().ok()
}

/// Writes one line to standard error. It takes one `write` unless it holds a very long name.
#[cold]
#[inline(never)]
pub fn warn(message: fmt::Arguments<'_>) {
    let mut line = Stderr(Text::new());
    let _ = writeln!(line, "sysvshim: {message}");
    line.flush();
}

struct Stderr(Text<{ Stderr::ROOM + 1 }>);

impl Stderr {
    const ROOM: usize = 511;

    fn flush(&mut self) {
        let _ = super::file::write_all(rustix::stdio::stderr(), &self.0);
        self.0.truncate(0);
    }
}

impl Write for Stderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for piece in text.as_bytes().chunks(Self::ROOM) {
            if self.0.len() + piece.len() > Self::ROOM {
                self.flush();
            }
            self.0.push(piece);
        }
        Ok(())
    }
}
