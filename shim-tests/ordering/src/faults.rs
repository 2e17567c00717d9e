//! Faults that the check must find. Each acts inside one function of the core.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Every ordering is `Relaxed`.
    Relaxed,
    /// The kernel is not asked to wake anybody. Finding this shows that a scenario really sleeps.
    Silent,
}

pub struct Fault {
    pub effect: Effect,
    pub file: &'static str,
    pub function: &'static str,
    /// The scenario that it must break.
    pub scenario: &'static str,
}

pub const FAULTS: [Fault; 8] = [
    fault(Effect::Relaxed, "transaction/lock.rs", "release", "lock"),
    fault(Effect::Relaxed, "transaction/lock.rs", "try_acquire", "lock"),
    fault(Effect::Relaxed, "journal/log.rs", "append", "ring"),
    fault(Effect::Relaxed, "msg/select.rs", "select", "ring"),
    fault(Effect::Relaxed, "process/wait_slot.rs", "offer", "late sender"),
    fault(Effect::Relaxed, "process/wait_slot.rs", "wake", "receiver"),
    fault(Effect::Silent, "process/wait_slot.rs", "wake", "sender"),
    fault(Effect::Silent, "process/wait_slot.rs", "wake", "semaphore"),
];

type Name = &'static str;

const fn fault(effect: Effect, file: Name, function: Name, scenario: Name) -> Fault {
    Fault { effect, file, function, scenario }
}
