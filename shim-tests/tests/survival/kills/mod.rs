//! A kill after each instruction of every call that changes shared state.

mod namespace;
mod queues;
mod random;
mod recovery;
mod segments;
mod semaphores;

use crate::rig::{Step, Sweep};

/// Returns the sweep on the host.
fn whole_or_not_at_all<'a>(script: &'a [Step<'a>]) -> Sweep<'a> {
    in_each_habitat(script, |sweep| {
        assert!(sweep.has_an_effect(), "the survivor cannot tell whether the call was made");
        let [undone, done] = sweep.kill_at_every_point();
        assert!(undone > 0 && done > 0, "the kills missed one side of the commit");
    })
}

/// For calls whose effect death takes away again.
fn leaves_no_trace<'a>(script: &'a [Step<'a>]) -> Sweep<'a> {
    in_each_habitat(script, |sweep| {
        assert_eq!(sweep.undone.sequel, sweep.done.sequel);
        sweep.kill_at_every_point();
    })
}

fn in_each_habitat<'a>(script: &'a [Step<'a>], check: impl Fn(&mut Sweep)) -> Sweep<'a> {
    let checked = Sweep::in_each_habitat(script).map(|mut sweep| {
        sweep.assert_the_kernel_agrees();
        check(&mut sweep);
        sweep
    });
    checked.reduce(|host, _| host).unwrap()
}
