//! A segment's record, and the file that holds its bytes.

use crate::namespace::{Caller, Field, Owner, View, shared};
use crate::registry::{Identity, Kind, Object};
use crate::sys::abi::ShmidDs;
use crate::sys::arch::PAGE;
use crate::sys::file::{self, File};
use crate::sys::text::Path;
use crate::{Errno, Result};
use rustix::fs::OFlags;

shared! {
    #[repr(align(128))]
    pub struct Segment {
        pub identity: Identity,
        pub size: Field<u64>,
        /// Names its file. Unlike an ID, it is never reused.
        pub serial: Field<u64>,
        pub attached_at: Field<i64>,
        pub detached_at: Field<i64>,
        pub attachments: Field<u32>,
        pub last_pid: Field<i32>,
        /// Whose `RLIMIT_MEMLOCK` it counts against while it is locked.
        pub locked_by: Field<u32>,
        pub is_huge: Field<bool>,
        /// Until this is set, a file of its name is only what a killed attacher left.
        pub has_file: Field<bool>,
        /// Whether its file may be gone, because it is removed and all who have it are exiting.
        pub is_abandoned: Field<bool>,
        pub creator: Owner,
    }
}

impl Segment {
    pub fn path(&self, view: &View) -> Path {
        view.namespace.files.file("segment", self.serial.get())
    }

    pub fn file_length(&self) -> u64 {
        self.weight().saturating_mul(PAGE as u64).min(i64::MAX as u64)
    }

    /// Opens its file, which is first made if there is none. That commits.
    pub fn open(&self, caller: &Caller, mode: OFlags) -> Result<File> {
        let (path, report) = (self.path(caller), |errno| caller.namespace.files.report_file(errno));
        if !self.has_file.get() {
            let create = || file::create(path.as_c_str(), OFlags::RDWR);
            let file = match create() {
                Err(Errno::EXIST) => rustix::fs::unlink(path.as_c_str()).and_then(|()| create()),
                file => file,
            };
            // `shmat` knows no `ENOSPC`.
            let file = file.map_err(report).or(Err(Errno::NOMEM))?;
            file::resize(&file, self.file_length()).or(Err(Errno::NOMEM))?;
            self.has_file.publish(caller, true);
            if mode == OFlags::RDWR {
                return Ok(file);
            }
        }
        file::open(path.as_c_str(), mode).map_err(report)
    }

    pub fn status(&self, view: &View) -> ShmidDs {
        ShmidDs {
            perm: self.identity.describe(view),
            segsz: self.size.get(),
            atime: self.attached_at.get(),
            dtime: self.detached_at.get(),
            ctime: self.identity.changed.get(),
            cpid: self.creator.pid(),
            lpid: self.last_pid.get(),
            nattch: self.attachments.get().into(),
            ..ShmidDs::default()
        }
    }

    /// How many of its bytes have been touched, in whole pages.
    pub fn resident(&self, view: &View) -> u64 {
        let status = self.has_file.get().then(|| rustix::fs::stat(self.path(view).as_c_str()));
        status.and_then(Result::ok).map_or(0, |status| status.st_blocks as u64 * 512)
    }
}

impl Object for Segment {
    const KIND: Kind = Kind::Segment;

    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn weight(&self) -> u64 {
        self.size.get().div_ceil(PAGE as u64)
    }

    fn dismantle(&self, caller: &Caller) -> Result<()> {
        let _ = rustix::fs::unlink(self.path(caller).as_c_str());
        Ok(())
    }
}
