//! Cuts a failing case down.
//!
//! proptest drops a vector's elements one at a time, and each try here starts two namespaces. So
//! steps go in halving chunks first, and proptest simplifies the arguments of those that are left.

use std::time::{Duration, Instant};

use crate::generate::{Step, Tree};

/// A fault that needs a hundred objects cannot be shown briefly, however long the search.
const TIME_ALLOWED: Duration = Duration::from_secs(120);

pub fn shrink(mut trees: Vec<Tree>, fails: impl Fn(&[Step]) -> bool) -> Vec<Step> {
    let deadline = Instant::now() + TIME_ALLOWED;
    let fails = |steps: &[Step]| Instant::now() < deadline && fails(steps);
    let mut steps: Vec<_> = trees.iter().map(|tree| tree.current()).collect();
    drop_steps(&mut steps, &mut trees, fails);
    for (position, tree) in trees.iter_mut().enumerate() {
        let mut changed = tree.simplify();
        while changed {
            let mut simpler = steps.clone();
            simpler[position] = tree.current();
            changed = if fails(&simpler) {
                steps = simpler;
                tree.simplify()
            } else {
                tree.complicate()
            };
        }
    }
    drop_steps(&mut steps, &mut trees, fails);
    steps
}

/// Ends when no single step can go.
fn drop_steps(steps: &mut Vec<Step>, trees: &mut Vec<Tree>, fails: impl Fn(&[Step]) -> bool) {
    let mut chunk = steps.len().div_ceil(2);
    while chunk > 0 {
        let before = steps.len();
        for start in (0..before).step_by(chunk).rev() {
            let end = steps.len().min(start + chunk);
            if fails(&[&steps[..start], &steps[end..]].concat()) {
                steps.drain(start..end);
                trees.drain(start..end);
            }
        }
        if chunk > 1 || steps.len() == before {
            chunk /= 2;
        }
    }
}
