//! Where a test's processes live, which decides how they learn of each other's deaths.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habitat {
    Host,
    /// They are spread over sibling PID namespaces, where their pids and thread IDs coincide.
    Pod,
    /// For some of them, the system calls for robust futexes fail.
    Sandbox,
    /// A pod in which, for some, those calls and `futex_waitv` raise `SIGSYS`, as on Android.
    SandboxedPod,
}

impl Habitat {
    pub const ALL: [Self; 4] = [Self::Host, Self::Pod, Self::Sandbox, Self::SandboxedPod];

    pub fn has_containers(self) -> bool {
        matches!(self, Self::Pod | Self::SandboxedPod)
    }
}
