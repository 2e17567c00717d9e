//! What every object has: an ID, a key, owners and a mode. And Linux's permission checks.

use super::{Id, Key, Numbering};
use crate::caller::Caller;
use crate::journal::{Field, Link};
use crate::memory::{View, shared};
use crate::sys::abi::IpcPerm;
use crate::sys::identity::Capability;
use crate::sys::identity::mapping::{GROUPS, Map, USERS};
use crate::sys::time::timestamp;
use crate::transaction::Transaction;
use crate::{Attempt, Errno, refuse};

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
    pub struct Header {
        /// Publishing it creates the object, and clearing it removes it.
        pub id: Field<Option<Id>>,
        pub key: Field<Key>,
        pub(super) next_in_bucket: Link<Header>,
        pub(super) uid: Field<u32>,
        pub(super) gid: Field<u32>,
        pub(super) creator_uid: Field<u32>,
        pub(super) creator_gid: Field<u32>,
        pub mode: Field<u32>,
        pub changed: Field<i64>,
    }
}

impl Header {
    pub(super) fn initialise(&self, tx: &Transaction, key: Key, flags: i32) {
        let caller = tx.caller();
        tx.initialise(&self.key, key);
        tx.initialise(&self.uid, caller.identity.credentials.uid);
        tx.initialise(&self.gid, caller.identity.credentials.gid);
        tx.initialise(&self.creator_uid, caller.identity.credentials.uid);
        tx.initialise(&self.creator_gid, caller.identity.credentials.gid);
        tx.initialise(&self.mode, flags as u32 & MODE);
        tx.initialise(&self.changed, timestamp());
    }

    /// Fails if the object that was looked up as `id` has been removed since.
    #[inline(always)]
    pub fn confirm(&self, id: Id) -> Attempt<()> {
        if self.id.get() == Some(id) { Ok(()) } else { refuse(Errno::IDRM) }
    }

    #[inline(always)]
    pub fn is_owned_by(&self, caller: &Caller) -> bool {
        caller.identity.credentials.uid == self.uid.get()
            || caller.identity.credentials.uid == self.creator_uid.get()
    }

    /// Exactly one digit of the mode applies, even if another would grant more.
    #[inline(always)]
    pub fn check(&self, caller: &Caller, access: Access) -> Attempt<()> {
        let shift = if self.is_owned_by(caller) { 6 } else { self.shift_for_others(caller) };
        let is_granted = access.0 & !(self.mode.get() >> shift) == 0;
        if is_granted || caller.identity.credentials.has(Capability::IPC_OWNER) {
            Ok(())
        } else {
            refuse(Errno::ACCESS)
        }
    }

    #[cold]
    #[inline(never)]
    fn shift_for_others(&self, caller: &Caller) -> u32 {
        let is_member = |gid: &Field<u32>| caller.identity.is_in_group(gid.get());
        if is_member(&self.gid) || is_member(&self.creator_gid) { 3 } else { 0 }
    }

    /// The check for `IPC_SET` and `IPC_RMID`, which ignore the mode.
    pub fn check_control(&self, caller: &Caller) -> Attempt<()> {
        let is_granted =
            self.is_owned_by(caller) || caller.identity.credentials.has(Capability::SYS_ADMIN);
        if is_granted { Ok(()) } else { refuse(Errno::PERM) }
    }

    /// The part of `IPC_SET` that all objects share.
    pub fn update(&self, tx: &Transaction, new: &IpcPerm) -> Attempt<()> {
        let stored = |map: &Map, id| map.checked_outside(id).filter(|&id| id != u32::MAX);
        let (Some(uid), Some(gid)) = (stored(&USERS, new.uid), stored(&GROUPS, new.gid)) else {
            return refuse(Errno::INVAL);
        };
        tx.set(&self.uid, uid)?;
        tx.set(&self.gid, gid)?;
        tx.set(&self.mode, self.mode.get() & !MODE | new.mode & MODE)?;
        tx.set(&self.changed, timestamp())?;
        Ok(())
    }

    pub fn describe(&self, view: View) -> IpcPerm {
        IpcPerm {
            key: self.key.get().0,
            uid: USERS.inside(self.uid.get()),
            gid: GROUPS.inside(self.gid.get()),
            cuid: USERS.inside(self.creator_uid.get()),
            cgid: GROUPS.inside(self.creator_gid.get()),
            mode: self.mode.get(),
            seq: self.id.get().map_or(0, |id| Numbering::of(view).sequence(id).0),
            ..IpcPerm::default()
        }
    }
}
