//! A kill after each instruction of every call that changes shared state.

mod namespace;
mod queues;
mod random;
mod recovery;
mod segments;
mod semaphores;

use crate::rig::{Step, Sweep};

#[track_caller]
fn whole_or_not_at_all<'a>(script: &'a [Step<'a>]) -> Sweep<'a> {
    let sweep = Sweep::learn(script);
    assert!(sweep.has_an_effect(), "the survivor cannot tell whether the call was made");
    sweep.assert_the_kernel_agrees();
    let [undone, done] = sweep.kill_at_every_point();
    assert!(undone > 0 && done > 0, "the kills missed one side of the commit");
    sweep
}

/// For calls whose effect death takes away again.
#[track_caller]
fn leaves_no_trace<'a>(script: &'a [Step<'a>]) -> Sweep<'a> {
    let sweep = Sweep::learn(script);
    assert_eq!(sweep.undone.sequel, sweep.done.sequel);
    sweep.assert_the_kernel_agrees();
    sweep.kill_at_every_point();
    sweep
}
