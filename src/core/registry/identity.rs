//! What every object has: an ID, a key, owners and a mode. And Linux's permission checks.

use super::{Id, Key, Numbering};
use crate::namespace::{Caller, Field, Link, View, shared};
use crate::sys::abi::IpcPerm;
use crate::sys::credentials::Capability;
use crate::sys::time::timestamp;
use crate::{Errno, Result};

/// Permission bits, as in the last digit of a mode.
#[derive(Clone, Copy)]
pub struct Access(u32);

impl Access {
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(4);
    pub const WRITE: Self = Self(2);
    pub const EXECUTE: Self = Self(1);

    /// A get call asks for every bit that it names in any of the three digits.
    pub fn requested_by(flags: i32) -> Self {
        Self((flags >> 6 | flags >> 3 | flags) as u32 & 7)
    }
}

impl core::ops::BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

const MODE: u32 = 0o777;

shared! {
    /// The registry's lock guards the first three fields, and the object's own the rest.
    pub struct Identity {
        /// Publishing it creates the object, and clearing it removes it.
        pub id: Field<Option<Id>>,
        pub key: Field<Key>,
        pub(super) next_in_bucket: Link<Identity>,
        uid: Field<u32>,
        gid: Field<u32>,
        creator_uid: Field<u32>,
        creator_gid: Field<u32>,
        pub mode: Field<u32>,
        pub changed: Field<i64>,
    }
}

impl Identity {
    pub(super) fn initialise(&self, caller: &Caller, key: Key, flags: i32) {
        self.key.put(key);
        self.uid.put(caller.credentials.uid);
        self.gid.put(caller.credentials.gid);
        self.creator_uid.put(caller.credentials.uid);
        self.creator_gid.put(caller.credentials.gid);
        self.mode.put(flags as u32 & MODE);
        self.changed.put(timestamp());
    }

    /// Fails if the object that was looked up as `id` has been removed since.
    #[inline(always)]
    pub fn confirm(&self, id: Id) -> Result<()> {
        if self.id.get() == Some(id) { Ok(()) } else { Err(Errno::IDRM) }
    }

    #[inline(always)]
    pub fn is_owned_by(&self, caller: &Caller) -> bool {
        caller.credentials.uid == self.uid.get() || caller.credentials.uid == self.creator_uid.get()
    }

    /// Exactly one digit of the mode applies, even if another would grant more.
    #[inline(always)]
    pub fn check(&self, caller: &Caller, access: Access) -> Result<()> {
        let shift = if self.is_owned_by(caller) { 6 } else { self.shift_for_others(caller) };
        let is_granted = access.0 & !(self.mode.get() >> shift) == 0;
        if is_granted || caller.credentials.has(Capability::IPC_OWNER) {
            Ok(())
        } else {
            Err(Errno::ACCESS)
        }
    }

    #[cold]
    #[inline(never)]
    fn shift_for_others(&self, caller: &Caller) -> u32 {
        let is_member = |gid: &Field<u32>| caller.credentials.is_in_group(gid.get());
        if is_member(&self.gid) || is_member(&self.creator_gid) { 3 } else { 0 }
    }

    /// The check for `IPC_SET` and `IPC_RMID`, which ignore the mode.
    pub fn check_control(&self, caller: &Caller) -> Result<()> {
        let is_granted = self.is_owned_by(caller) || caller.credentials.has(Capability::SYS_ADMIN);
        if is_granted { Ok(()) } else { Err(Errno::PERM) }
    }

    /// The part of `IPC_SET` that all objects share.
    pub fn update(&self, caller: &Caller, new: &IpcPerm) -> Result<()> {
        if new.uid == u32::MAX || new.gid == u32::MAX {
            return Err(Errno::INVAL);
        }
        self.uid.set(caller, new.uid);
        self.gid.set(caller, new.gid);
        self.mode.set(caller, self.mode.get() & !MODE | new.mode & MODE);
        self.changed.set(caller, timestamp());
        Ok(())
    }

    pub fn describe(&self, view: &View) -> IpcPerm {
        IpcPerm {
            key: self.key.get().0,
            uid: self.uid.get(),
            gid: self.gid.get(),
            cuid: self.creator_uid.get(),
            cgid: self.creator_gid.get(),
            mode: self.mode.get(),
            seq: self.id.get().map_or(0, |id| Numbering::of(view).sequence(id).0),
            ..IpcPerm::default()
        }
    }
}
