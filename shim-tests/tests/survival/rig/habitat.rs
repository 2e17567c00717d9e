//! Where the actors of a stage live, which decides how they learn of each other's deaths.

/// In the sandboxes every victim and every second bystander is filtered, and the rest are not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habitat {
    Host,
    /// Each actor has a PID namespace of its own, in which it is process and thread 2.
    Pod,
    /// The calls for robust futexes fail.
    Sandbox,
    /// A pod in which those calls and `futex_waitv` raise `SIGSYS`, as on Android.
    SandboxedPod,
}

impl Habitat {
    pub const ALL: [Self; 4] = [Self::Host, Self::Pod, Self::Sandbox, Self::SandboxedPod];

    pub fn has_containers(self) -> bool {
        matches!(self, Self::Pod | Self::SandboxedPod)
    }

    /// The commands with which an actor filters itself.
    pub(super) fn filters(self) -> &'static [&'static str] {
        match self {
            Self::Host | Self::Pod => &[],
            Self::Sandbox => &["deny FAIL SYS_set_robust_list SYS_get_robust_list"],
            Self::SandboxedPod => {
                &["deny TRAP SYS_set_robust_list SYS_get_robust_list SYS_futex_waitv"]
            }
        }
    }
}
