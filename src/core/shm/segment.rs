//! A segment's record, and the file that holds its bytes.

use crate::caller::{Call, Caller};
use crate::journal::Field;
use crate::members::Owner;
use crate::memory::{Area, View, shared};
use crate::registry::{Header, Object};
use crate::sys::abi::ShmidDs;
use crate::sys::arch::page_size;
use crate::sys::file::{self, File};
use crate::sys::process::Pid;
use crate::transaction::Held;
use crate::{Attempt, Errno, Failure::NoRoom};
use rustix::fs::OFlags;

shared! {
    #[repr(align(128))]
    pub struct Segment {
        pub header: Header,
        pub size: Field<u64>,
        /// Names its file. Unlike an ID, it is never reused.
        pub serial: Field<u64>,
        pub attached_at: Field<i64>,
        pub detached_at: Field<i64>,
        pub attachments: Field<u32>,
        pub last_pid: Field<Pid>,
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
    pub fn file_length(&self) -> u64 {
        self.weight().saturating_mul(page_size() as u64).min(i64::MAX as u64)
    }

    /// Opens its file, which is first made if there is none.
    pub fn open(&self, call: &mut Call, held: Held, mode: OFlags) -> Attempt<File> {
        let (files, serial) = (call.view.files(), self.serial.get());
        if !self.has_file.get() {
            let create = || files.create("segment", serial, OFlags::RDWR);
            let file = match create() {
                Err(Errno::EXIST) => files.remove("segment", serial).and_then(|()| create()),
                file => file,
            };
            // `shmat` knows no `ENOSPC`.
            let file = file.map_err(|errno| files.report_file(errno)).or(Err(NoRoom))?;
            file::resize(&file, self.file_length()).or(Err(NoRoom))?;
            let _ = call.begin(held).publish([self.has_file.change(|_| true)])?;
            if mode == OFlags::RDWR {
                return Ok(file);
            }
        }
        Ok(files.open("segment", serial, mode).map_err(|errno| files.report_file(errno))?)
    }

    pub fn status(&self, caller: &Caller) -> ShmidDs {
        ShmidDs {
            perm: self.header.describe(caller.view),
            segsz: self.size.get(),
            atime: self.attached_at.get(),
            dtime: self.detached_at.get(),
            ctime: self.header.changed.get(),
            cpid: caller.number_of(self.creator.pid()),
            lpid: caller.number_of(self.last_pid.get()),
            nattch: self.attachments.get().into(),
            ..ShmidDs::default()
        }
    }

    /// How many of its bytes have been touched, in whole pages.
    pub fn resident(&self, view: View) -> u64 {
        let status = self.has_file.get().then(|| view.files().status("segment", self.serial.get()));
        status.and_then(Result::ok).map_or(0, |status| status.st_blocks as u64 * 512)
    }
}

impl Object for Segment {
    const AREA: Area = Area::Segments;

    fn header(&self) -> &Header {
        &self.header
    }

    fn weight(&self) -> u64 {
        self.size.get().div_ceil(page_size() as u64)
    }

    fn dismantle(&self, call: &mut Call, _: Held) -> Attempt<()> {
        let _ = call.view.files().remove("segment", self.serial.get());
        Ok(())
    }
}
