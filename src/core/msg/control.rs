//! `msgget` and `msgctl`.

use super::queue::Queue;
use crate::namespace::{Caller, Outcome};
use crate::registry::{Access, Id, Key, Limit, Lookup, Totals};
use crate::root::root;
use crate::sys::abi::{MSG_STAT_ANY, MsgInfo, MsqidDs};
use crate::sys::credentials::Capability;
use crate::sys::user::User;
use crate::{Errno, Result};

pub fn get(caller: &Caller, key: Key, flags: i32) -> Result<Id> {
    let (queues, limits) = (&root(caller).queues, &root(caller).limits);
    let fill = |queue: &Queue| {
        queue.initialise(limits.get(Limit::MsgMnb) as u64);
        Ok(())
    };
    queues.get(
        caller,
        key,
        flags,
        |_| true,
        |queues| queues.create(key, flags, limits.get(Limit::MsgMni), fill),
    )
}

pub fn control(caller: &Caller, id: Id, command: i32, buffer: User) -> Result<i32> {
    let id = id.checked()?;
    match command {
        libc::IPC_STAT => stat(caller, Lookup::Id(id), buffer),
        libc::MSG_STAT => stat(caller, Lookup::Index(id, Access::READ), buffer),
        MSG_STAT_ANY => stat(caller, Lookup::Index(id, Access::NONE), buffer),
        libc::IPC_INFO | libc::MSG_INFO => info(caller, command == libc::MSG_INFO, buffer),
        libc::IPC_SET => set(caller, id, &buffer.read()?).map(|()| 0),
        libc::IPC_RMID => remove(caller, id).map(|()| 0),
        _ => Err(Errno::INVAL),
    }
}

fn stat(caller: &Caller, lookup: Lookup, buffer: User) -> Result<i32> {
    let (queue, id) = root(caller).queues.look_up(caller, lookup)?;
    buffer.write(&queue.status(caller, id, lookup.access())?)?;
    Ok(lookup.result(id))
}

impl Queue {
    pub fn status(&self, caller: &Caller, id: Id, access: Access) -> Result<MsqidDs> {
        let locked = self.lock(caller, id, access)?;
        let contents = self.contents();
        Ok(MsqidDs {
            perm: self.common.identity.describe(caller),
            stime: locked.tail.stamp.time.get(),
            rtime: locked.head.stamp.time.get(),
            ctime: self.common.identity.changed.get(),
            cbytes: contents.bytes.into(),
            qnum: contents.messages.into(),
            qbytes: self.common.limit.get(),
            lspid: locked.tail.stamp.pid.get(),
            lrpid: locked.head.stamp.pid.get(),
            ..MsqidDs::default()
        })
    }
}

fn info(caller: &Caller, with_usage: bool, buffer: User) -> Result<i32> {
    let (limits, census) = (&root(caller).limits, root(caller).queues.census(caller)?);
    let mut info = MsgInfo {
        max: limits.get(Limit::MsgMax) as i32,
        mnb: limits.get(Limit::MsgMnb) as i32,
        mni: limits.get(Limit::MsgMni) as i32,
        // Linux reports these constants and uses none of them.
        pool: 512_000,
        map: 16384,
        tql: 16384,
        ssz: 16,
        seg: 0xffff,
    };
    if with_usage {
        let (totals, clamp) =
            (Totals::sum(caller)?, |total: i64| total.clamp(0, i32::MAX.into()) as i32);
        (info.pool, info.map, info.tql) =
            (census.live as i32, clamp(totals.messages), clamp(totals.bytes));
    }
    buffer.write(&info).map(|()| census.highest)
}

fn set(caller: &Caller, id: Id, new: &MsqidDs) -> Result<()> {
    let queue = root(caller).queues.find(caller, id)?;
    let (locked, identity) = (queue.lock(caller, id, Access::NONE)?, &queue.common.identity);
    identity.check_control(caller)?;
    // Linux checks the low half of the new limit, and stores it sign-extended.
    let limit = i64::from(new.qbytes as i32);
    let is_raised = i64::from(new.qbytes as u32) > root(caller).limits.get(Limit::MsgMnb);
    if is_raised && !caller.credentials.has(Capability::SYS_RESOURCE) {
        return Err(Errno::PERM);
    }
    let before = identity.describe(caller);
    identity.update(caller, &new.perm)?;
    queue.common.limit.set(caller, limit as u64);
    caller.commit();
    // Sleepers check their permission again. If we die first, they do so at their next poll.
    let after = identity.describe(caller);
    if (before.uid, before.gid, before.mode) != (after.uid, after.gid, after.mode) {
        locked.tail.receivers.wake_all(caller, Outcome::Retry)?;
    }
    queue.wake_senders(caller, &locked.head)
}

fn remove(caller: &Caller, id: Id) -> Result<()> {
    let queues = &root(caller).queues;
    let queue = queues.find(caller, id)?;
    let _whole = queue.lock(caller, id, Access::NONE)?;
    queue.common.identity.check_control(caller)?;
    let (queues, contents) = (queues.lock(caller)?, queue.contents());
    let removed =
        Totals { messages: -i64::from(contents.messages), bytes: -i64::from(contents.bytes) };
    removed.additions(caller).into_iter().for_each(|change| change.make(caller));
    queues.remove(queue)
}
