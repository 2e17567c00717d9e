//! The directory that holds a namespace's files.

use super::Cause;
use crate::Errno;
use crate::sys::text::{Path, Text};

#[derive(Clone, Default)]
pub struct Files {
    /// The ticket's directory.
    pub(super) path: Path,
    /// How much of `path` is the namespace's own directory.
    pub(super) directory_length: usize,
}

impl Files {
    pub fn directory(&self) -> &[u8] {
        &self.path[..self.directory_length]
    }

    pub fn ticket(&self) -> &[u8] {
        self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path of the file `KIND.NUMBER`.
    pub fn file(&self, kind: &str, number: u64) -> Path {
        let mut name = Text::<48>::of(kind.as_bytes());
        self.path.join(name.push(b".").push(itoa::Buffer::new().format(number).as_bytes()))
    }

    pub fn report(&self, cause: Cause) -> Errno {
        cause.report(self.directory())
    }

    /// Reports a failure to open or create one of the namespace's files, and returns its errno.
    pub fn report_file(&self, errno: Errno) -> Errno {
        match errno {
            Errno::NOSPC | Errno::DQUOT => Errno::NOSPC,
            Errno::NOENT => self.report(Cause::Deleted),
            _ => self.report(Cause::System("open one of its files", errno)),
        }
    }
}
