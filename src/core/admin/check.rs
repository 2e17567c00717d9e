//! `sysvshim check`: verifying every invariant.
//!
//! An idle namespace is checked in a private copy, so that a damaged one is left untouched. One in
//! use is checked in place, with all its locks held.

use super::{Options, Result, cause, is_alone};
use crate::namespace::location::Absence;
use crate::namespace::{Caller, Gate, Namespace, Parcel, View, find};
use crate::registry::{Audit, Object, Registry};
use crate::root::root;
use crate::{DAMAGED, Errno, LAYOUT, msg, sem, shm};
use rustix::mm::MapFlags;
use std::collections::BTreeMap;
use std::path::Path;

/// The invariants that do not hold.
pub fn check(directory: &Path, options: &Options) -> Result<Vec<String>> {
    options.with(directory, |request| {
        let found = find(request, LAYOUT, Absence::Refuse)?;
        let mut audit = Audit::default();
        if is_alone(&found)? {
            let copy = Namespace::map(&found, request, LAYOUT, MapFlags::PRIVATE)?;
            let view = View::new(&copy);
            audit.part(|| "a dead thread's journal".into(), |_| view.bury_all_threads());
            audit_all(&view, &mut audit);
        } else {
            let (namespace, gate) =
                (Namespace::open(request, LAYOUT, Absence::Refuse)?, Gate::default());
            let caller = Caller::join(&namespace, &gate).map_err(cause)?;
            match caller.briefly(|| with_all_locks(&caller, || audit_all(&caller, &mut audit))) {
                Err(DAMAGED) => audit.problems.push("its locks cannot all be taken".into()),
                result => result.map_err(cause)?,
            }
        }
        Ok(audit.problems)
    })
}

/// This takes objects' locks after the registries', against the order, and so must not wait long.
fn with_all_locks(caller: &Caller, f: impl FnOnce()) -> crate::Result<()> {
    fn each<'n, T: Object, G>(
        view: &View<'n>,
        registry: &Registry<T>,
        lock: impl Fn(&'n T) -> crate::Result<G>,
    ) -> crate::Result<Vec<G>> {
        registry.iter(view).map(|found| lock(found?.0)).collect()
    }
    let root = root(caller);
    let _settings = root.settings.lock(caller)?;
    let _registries =
        (root.queues.lock(caller)?, root.sets.lock(caller)?, root.segments.lock(caller)?);
    let _queues = each(caller, &root.queues, |queue| {
        Ok((queue.tail.lock(caller)?, queue.head.lock(caller)?))
    })?;
    let _sets = each(caller, &root.sets, |set| set.body.lock(caller))?;
    let _heap = caller.header().heap.lock(caller)?;
    f();
    Ok(())
}

fn audit_all(view: &View, audit: &mut Audit) {
    audit.part(|| "the table of queues".into(), |audit| msg::audit(view, audit));
    audit.part(|| "the table of sets".into(), |audit| sem::audit(view, audit));
    audit.part(|| "the table of segments".into(), |audit| shm::audit(view, audit));
    audit.part(|| "the table of threads".into(), |audit| threads(view, audit));
    audit.part(|| "the heap".into(), |audit| heap(view, audit));
}

fn threads(view: &View, audit: &mut Audit) -> crate::Result<()> {
    view.header().threads.pages.iter().for_each(|page| audit.owns_array(page, 1));
    for thread in view.threads() {
        let thread = thread?;
        audit.owns_array(&thread.journal.spill, 1);
        if let Some(parcel) = thread.wait.parcel() {
            audit.owns(
                parcel.granules(),
                size_of::<Parcel>() + view.get(parcel)?.bytes(view)?.len(),
            );
        }
    }
    Ok(())
}

/// Every used block must have exactly one owner, and be large enough for it.
fn heap(view: &View, audit: &mut Audit) -> std::result::Result<(), Errno> {
    let mut used = BTreeMap::new();
    let is_sound =
        view.header().heap.peek().audit(view, |start, room| _ = used.insert(start, room))?;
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
