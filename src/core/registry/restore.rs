//! Making objects again that an older format stored, whatever the limits now are.

use super::{Id, Key, Object, Registry};
use crate::caller::Call;
use crate::sys::abi::IpcPerm;
use crate::transaction::Transaction;
use crate::{Attempt, Done, Failure::Damaged};

pub struct SavedHeader {
    pub id: Id,
    pub permissions: IpcPerm,
    pub changed: i64,
}

/// What decides the next ID.
#[derive(Clone, Copy)]
pub struct SavedIds {
    /// The last one that was handed out in turn.
    pub last: Option<Id>,
    /// The `*_next_id` setting.
    pub requested: Option<Id>,
}

impl<T: Object> Registry<T> {
    /// `fill` prepares the vacant slot. An ID or a key that is taken means damage.
    pub fn restore<'n>(
        &self,
        call: &mut Call<'n>,
        SavedHeader { id, permissions, changed }: &SavedHeader,
        fill: impl FnOnce(&mut Transaction, &T) -> Attempt<()>,
    ) -> Attempt<&'n T> {
        let (key, locked) = (Key(permissions.key), self.lock(call)?);
        if key != Key::PRIVATE && self.keys.find(call.view, key)?.is_some() {
            return Err(Damaged);
        }
        let _ = call.begin(locked.held()).publish([locked.requested_id().change(|_| Some(*id))])?;
        let Done(created) = locked.create(call, key, 0, i64::MAX, |tx, object| {
            let header = object.header();
            tx.initialise(&header.uid, permissions.uid);
            tx.initialise(&header.gid, permissions.gid);
            tx.initialise(&header.creator_uid, permissions.cuid);
            tx.initialise(&header.creator_gid, permissions.cgid);
            tx.initialise(&header.mode, permissions.mode);
            tx.initialise(&header.changed, *changed);
            fill(tx, object)
        })?;
        if created == Ok(*id) { self.find_in_table(call.view, *id) } else { Err(Damaged) }
    }

    /// Comes after all the objects.
    pub fn restore_ids(&self, call: &mut Call, saved: SavedIds) -> Attempt<()> {
        let locked = self.lock(call)?;
        let tx = call.begin(locked.held());
        saved.last.map_or(Ok(()), |last| locked.counts.ids.take(&tx, last))?;
        tx.publish([locked.requested_id().change(|_| saved.requested)]).map(drop)
    }
}
