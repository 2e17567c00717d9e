//! What the core runs on under loom. Outside an execution, all of it acts on real memory.

pub mod atomic;
pub mod fault;
pub mod futex;
pub mod time;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Runs the closures that `threads` gives, and then `verdict` on what they returned, in every order
/// that has at most `preemptions`, and with every stale value that a load may see. Each execution
/// starts from real memory, which none changes. Returns how many there were.
pub fn explore<A: 'static, B: 'static, const N: usize>(
    preemptions: usize,
    threads: impl Fn() -> [Box<dyn FnOnce() -> A>; N] + 'static,
    verdict: impl Fn([A; N]) -> B + 'static,
) -> u64 {
    /// loom's threads take turns on one real thread, so nothing is really sent or shared.
    struct Local<T>(T);
    // SAFETY: see above.
    unsafe impl<T> Send for Local<T> {}
    // SAFETY: see above.
    unsafe impl<T> Sync for Local<T> {}

    fn spawn<R: 'static>(work: impl FnOnce() -> R + 'static) -> impl FnOnce() -> R {
        let work = Local(work);
        let thread = loom::thread::Builder::new().stack_size(1 << 14);
        let thread = thread.spawn(move || Local({ work }.0())).unwrap();
        move || thread.join().unwrap().0
    }

    static EXECUTIONS: AtomicU64 = AtomicU64::new(0);
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 100_000);
    let plan = std::sync::Arc::new(Local((threads, verdict)));
    builder.check(move || {
        EXECUTIONS.fetch_add(1, Relaxed);
        atomic::begin();
        futex::begin();
        let results = (plan.0.0)().map(spawn).map(|join| join());
        // loom's first thread has too small a stack for the core.
        let plan = plan.clone();
        spawn(move || drop((plan.0.1)(results)))();
        futex::end();
        atomic::end();
    });
    EXECUTIONS.swap(0, Relaxed)
}
