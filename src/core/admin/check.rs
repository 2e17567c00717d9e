//! `sysvshim check`: verifying every invariant.
//!
//! An idle namespace is checked in a private copy, so that a damaged one is left untouched. One in
//! use is checked in place, with all its locks held.

use super::{Options, Result, cause, visit};
use crate::caller::Call;
use crate::memory::View;
use crate::namespace::{Namespace, find};
use crate::proc::Drafts;
use crate::process::Observer;
use crate::registry::{Audit, Object};
use crate::segment_files::Pool;
use crate::store::Absence;
use crate::sys::process::PidSpace;
use crate::transaction::Heap;
use crate::wait::Entry;
use crate::{Attempt, Failure, LAYOUT, msg, sem, shm};
use std::collections::BTreeMap;
use std::path::Path;

/// The invariants that do not hold.
pub fn check(directory: &Path, options: &Options) -> Result<Vec<String>> {
    options.with(directory, |request| {
        let found = find(request, LAYOUT, Absence::Refuse)?;
        let mut audit = Audit::default();
        if Namespace::lock_if_unused(&found, LAYOUT)? {
            let copy = Namespace::map(&found, request, LAYOUT)?.copy(&found)?;
            audit.part(|| "a dead thread's journal".into(), |_| copy.view().end_all_members(false));
            audit_all(Observer { view: copy.view(), space: PidSpace::UNKNOWN }, &mut audit);
        } else {
            let namespace = Namespace::open(request, LAYOUT, Absence::Refuse)?;
            match visit(&namespace, |call| with_all_locks(call, |it| audit_all(it, &mut audit))) {
                Err(Failure::Damaged) => {
                    audit.problems.push("its locks cannot all be taken".into())
                }
                result => result.map_err(cause)?,
            }
        }
        Ok(audit.problems)
    })
}

/// This takes objects' locks after the registries', against the order, and so must not wait long.
pub(super) fn with_all_locks(call: &mut Call, f: impl FnOnce(Observer)) -> Attempt<()> {
    fn each<'n, T: Object, G>(
        view: View<'n>,
        lock: impl Fn(&'n T) -> Attempt<G>,
    ) -> Attempt<Vec<G>> {
        T::registry(view).iter(view).map(|found| lock(found?.0)).collect()
    }
    let view = call.view;
    let _settings = Drafts::of(view).lock(call)?;
    let _registries = (
        msg::Queue::registry(view).lock(call)?,
        sem::Set::registry(view).lock(call)?,
        shm::Segment::registry(view).lock(call)?,
    );
    let _queues =
        each(view, |queue: &msg::Queue| Ok((queue.tail.lock(call)?, queue.head.lock(call)?)))?;
    let _sets = each(view, |set: &sem::Set| set.body.lock(call))?;
    let _segments = each(view, |segment: &shm::Segment| segment.freeze(call))?;
    let _pool = Pool::of(view).freeze(call)?;
    let _heap = Heap::of(view).lock(call)?;
    f(call.observer);
    Ok(())
}

fn audit_all(observer: Observer, audit: &mut Audit) {
    let view = observer.view;
    audit.part(|| "the table of queues".into(), |audit| msg::audit(observer, audit));
    audit.part(|| "the table of sets".into(), |audit| sem::audit(observer, audit));
    audit.part(|| "the table of segments".into(), |audit| shm::audit(view, audit));
    audit.part(|| "the table of threads".into(), |audit| threads(view, audit));
    audit.part(|| "the heap".into(), |audit| heap(view, audit));
}

fn threads(view: View, audit: &mut Audit) -> Attempt<()> {
    view.process_table().pages.iter().for_each(|page| audit.owns_array(page, 1));
    for found in view.slots() {
        let (_, slot) = found?;
        for buffer in [&slot.journal.spill, &slot.scratch] {
            audit.owns_array(&buffer.block, buffer.length.get());
        }
        if let (Some(offset), Some(entry)) = (slot.wait.delivery(), Entry::kept_by(view, slot)?) {
            audit.owns(offset.granules(), entry.size());
        }
    }
    Ok(())
}

/// Every used block must have exactly one owner, and be large enough for it.
fn heap(view: View, audit: &mut Audit) -> Attempt<()> {
    let mut used = BTreeMap::new();
    let is_sound =
        Heap::of(view).unlocked().audit(view, |start, room| _ = used.insert(start, room))?;
    audit.expect(is_sound, || "the heap's tags and free lists disagree".into());
    for (start, size) in std::mem::take(&mut audit.blocks) {
        let fits = used.remove(&start).is_some_and(|room| size <= room);
        audit.expect(fits, || format!("block {start} is free, too small or owned twice"));
    }
    let leaked: usize = used.values().sum();
    audit.expect(used.is_empty(), || {
        format!("{} blocks of {leaked} bytes in all have no owner", used.len())
    });
    Ok(())
}
