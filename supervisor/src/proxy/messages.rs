//! Collecting what the core writes to standard error, which is meant for the calling thread's.

use std::io::{self, PipeReader, Read};

use rustix::fs::{OFlags, fcntl_setfl};

/// The reading end of a pipe that has replaced this process's standard error.
pub struct Messages(PipeReader);

impl Messages {
    pub fn capture() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        fcntl_setfl(&reader, OFlags::NONBLOCK)?;
        fcntl_setfl(&writer, OFlags::NONBLOCK)?;
        rustix::stdio::dup2_stderr(writer)?;
        Ok(Self(reader))
    }

    /// All that has been written since the last time.
    pub fn take(&self) -> Vec<u8> {
        let mut text = Vec::new();
        // This ends with `EAGAIN`, and keeps what it has read.
        let _ = (&self.0).read_to_end(&mut text);
        text
    }
}
