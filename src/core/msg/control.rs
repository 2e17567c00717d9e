//! `msgget` and `msgctl`.

use super::queue::Queue;
use crate::caller::Call;
use crate::process::Outcome;
use crate::registry::{Access, Id, Key, Limit, Lookup, Object, Totals};
use crate::sys::abi::{MSG_STAT_ANY, MsgInfo, MsqidDs};
use crate::sys::identity::Capability;
use crate::sys::user::User;
use crate::{Attempt, Done, Errno, refuse};

pub fn get(call: &mut Call, key: Key, flags: i32) -> Attempt<Done<Id>> {
    Queue::registry(call.view).get(
        call,
        key,
        flags,
        |_| true,
        |call, queues| {
            let created =
                queues.create(call, key, flags, Limit::MsgMni.get(call.view), |tx, it| {
                    it.initialise(tx, Limit::MsgMnb.get(tx.view()) as u64)
                })?;
            // A new queue is about to be used, so the thread looks it up and remembers where it is.
            Ok(created.then(|| Queue::registry(call.view).find(call, created.0?).map(drop)))
        },
    )
}

#[inline(always)]
pub fn control(call: &mut Call, id: Id, command: i32, buffer: User) -> Attempt<Done<i32>> {
    let id = id.checked()?;
    match command {
        libc::IPC_STAT => stat(call, Lookup::Id(id), buffer),
        libc::MSG_STAT => stat(call, Lookup::Index(id, Access::READ), buffer),
        MSG_STAT_ANY => stat(call, Lookup::Index(id, Access::NONE), buffer),
        libc::IPC_INFO | libc::MSG_INFO => info(call, command == libc::MSG_INFO, buffer),
        libc::IPC_SET => Ok(set(call, id, buffer)?.map(|()| 0)),
        libc::IPC_RMID => Ok(remove(call, id)?.map(|()| 0)),
        _ => refuse(Errno::INVAL),
    }
}

#[inline(never)]
fn stat(call: &Call, lookup: Lookup, buffer: User) -> Attempt<Done<i32>> {
    let queues = Queue::registry(call.view);
    let (queue, id) = match lookup {
        Lookup::Id(id) => (queues.find(call, id)?, id),
        Lookup::Index(..) => queues.look_up(call.view, lookup)?,
    };
    buffer.write(&queue.status(call, id, lookup.access())?)?;
    Ok(Done::with(lookup.result(id)))
}

impl Queue {
    #[inline(always)]
    pub fn status(&self, call: &Call, id: Id, access: Access) -> Attempt<MsqidDs> {
        let locked = self.lock(call, id, access)?;
        let (contents, pids) =
            (self.contents(), [&locked.tail.stamp, &locked.head.stamp].map(|it| it.pid.get()));
        let status = MsqidDs {
            perm: self.common.header.describe(call.view),
            stime: locked.tail.stamp.time.get(),
            rtime: locked.head.stamp.time.get(),
            ctime: self.common.header.changed.get(),
            cbytes: contents.bytes.into(),
            qnum: contents.messages.into(),
            qbytes: self.common.limit.get(),
            ..MsqidDs::default()
        };
        drop(locked);
        let [lspid, lrpid] = pids.map(|pid| call.number_of(pid));
        Ok(MsqidDs { lspid, lrpid, ..status })
    }
}

#[inline(never)]
fn info(call: &mut Call, with_usage: bool, buffer: User) -> Attempt<Done<i32>> {
    let census = Queue::registry(call.view).census(call)?;
    let mut info = MsgInfo {
        max: Limit::MsgMax.get(call.view) as i32,
        mnb: Limit::MsgMnb.get(call.view) as i32,
        mni: Limit::MsgMni.get(call.view) as i32,
        // Linux reports these constants and uses none of them.
        pool: 512_000,
        map: 16384,
        tql: 16384,
        ssz: 16,
        seg: 0xffff,
    };
    if with_usage {
        let (totals, clamp) =
            (Totals::now(call)?, |total: i64| total.clamp(0, i32::MAX.into()) as i32);
        (info.pool, info.map, info.tql) =
            (census.live as i32, clamp(totals.messages), clamp(totals.bytes));
    }
    buffer.write(&info)?;
    Ok(Done::with(census.highest))
}

#[inline(never)]
fn set(call: &mut Call, id: Id, buffer: User) -> Attempt<Done<()>> {
    let new: MsqidDs = buffer.read()?;
    let (view, queue) = (call.view, Queue::registry(call.view).find(call, id)?);
    let (locked, header) = (queue.lock(call, id, Access::NONE)?, &queue.common.header);
    header.check_control(call)?;
    // Linux checks the low half of the new limit, and stores it sign-extended.
    let limit = i64::from(new.qbytes as i32);
    let is_raised = i64::from(new.qbytes as u32) > Limit::MsgMnb.get(view);
    if is_raised && !call.identity.credentials.has(Capability::SYS_RESOURCE) {
        return refuse(Errno::PERM);
    }
    // A look-up by key reads the permissions without the queue's locks.
    let registry = Queue::registry(view).lock(call)?;
    let (before, tx) = (header.describe(view), call.begin(locked.held()));
    header.update(&tx, &new.perm)?;
    tx.set(&queue.common.limit, limit as u64)?;
    // Sleepers check their permission again. If we die first, they do so at their next look.
    Ok(tx.finish(()).then(|| {
        drop(registry);
        let after = header.describe(view);
        if (before.uid, before.gid, before.mode) != (after.uid, after.gid, after.mode) {
            locked.tail.receivers.dismiss_all(call, locked.held(), Outcome::Retry)?;
        }
        queue.wake_senders(call, &locked.head)
    }))
}

#[inline(never)]
fn remove(call: &mut Call, id: Id) -> Attempt<Done<()>> {
    let queues = Queue::registry(call.view);
    let queue = queues.find(call, id)?;
    let _locked = queue.lock(call, id, Access::NONE)?;
    queue.common.header.check_control(call)?;
    let (queues, contents) = (queues.lock(call)?, queue.contents());
    let removed =
        Totals { messages: -i64::from(contents.messages), bytes: -i64::from(contents.bytes) };
    let tx = call.begin(queues.held());
    removed.additions(tx.caller()).into_iter().try_for_each(|change| tx.make(change))?;
    Ok(queues.remove(tx, queue)?.then(|| queues.finish_removal(call)))
}
