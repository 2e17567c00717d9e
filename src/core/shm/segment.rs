//! A segment's record, and the file that holds its bytes.

use crate::Result;
use crate::namespace::{Caller, Field, Owner, View, shared};
use crate::registry::{Identity, Object};
use crate::sys::abi::ShmidDs;
use crate::sys::arch::PAGE;
use crate::sys::text::Path;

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
        /// Whether its file may be gone, because it is removed and all who have it are exiting.
        pub is_abandoned: Field<bool>,
        pub creator: Owner,
    }
}

pub fn file(view: &View, serial: u64) -> Path {
    view.namespace.file("segment", serial)
}

impl Segment {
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
        let status = (self.attached_at.get() != 0)
            .then(|| rustix::fs::stat(file(view, self.serial.get()).as_c_str()));
        status.and_then(Result::ok).map_or(0, |status| status.st_blocks as u64 * 512)
    }
}

impl Object for Segment {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn weight(&self) -> u64 {
        self.size.get().div_ceil(PAGE as u64)
    }

    fn dismantle(&self, caller: &Caller) -> Result<()> {
        let _ = rustix::fs::unlink(file(caller, self.serial.get()).as_c_str());
        Ok(())
    }
}
