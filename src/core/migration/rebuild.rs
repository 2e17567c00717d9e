//! Making the contents of an old namespace again in a new, empty one.

use super::old::{Kind, State};
use crate::caller::{Call, Gate};
use crate::namespace::Namespace;
use crate::proc::{Drafts, Setting};
use crate::registry::Object;
use crate::{Attempt, msg, sem, shm};

#[inline(never)]
pub fn fill(namespace: &Namespace, old: State) -> Attempt<()> {
    let gate = Gate::default();
    namespace.sole_user(&gate)?.attempt(|call| {
        // These come first: once there are segments, setting `shm_rmid_forced` deletes files.
        settings(call, old)?;
        queues(call, old)?;
        sets(call, old)?;
        segments(call, old)
    })
}

/// Limits are written as a user would write them, which checks their ranges.
#[inline(never)]
fn settings(call: &mut Call, old: State) -> Attempt<()> {
    for setting in Setting::ALL {
        if let Some(text) = old.limits(setting) {
            let _ = setting.write(call, &text)?;
        }
        if let Some((file, applied)) = old.open_draft(setting) {
            Drafts::of(call.view).lock(call)?.restore(setting, file, applied);
        }
    }
    Ok(())
}

#[inline(never)]
fn queues(call: &mut Call, old: State) -> Attempt<()> {
    for queue in old.queues()? {
        let (queue, messages) = queue?;
        msg::restore(call, &queue, messages)?;
    }
    msg::Queue::registry(call.view).restore_ids(call, old.ids(Kind::Queue)?)
}

#[inline(never)]
fn sets(call: &mut Call, old: State) -> Attempt<()> {
    for set in old.sets()? {
        sem::restore(call, &set.saved(), set.semaphores()?, set.adjustments()?)?;
    }
    sem::Set::registry(call.view).restore_ids(call, old.ids(Kind::Set)?)
}

#[inline(never)]
fn segments(call: &mut Call, old: State) -> Attempt<()> {
    old.segments()?.try_for_each(|segment| shm::restore(call, &segment))?;
    shm::Segment::registry(call.view).restore_ids(call, old.ids(Kind::Segment)?)
}
