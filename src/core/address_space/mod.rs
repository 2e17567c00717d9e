//! Where a process has which segments attached.
//!
//! Each address space has one private table, whose entries name their namespace. So an attachment
//! can still be detached after its process has moved to another IPC namespace.
//!
//! | Module | Job |
//! |---|---|
//! | `vmas` | The table |
//! | `change` | What `munmap`, `mremap` and `mmap` do to an address space |
//! | `mapping` | The system calls that map a segment |
//! | `attachments` | Keeping the table and the shared counts in step |
//! | `maps` | Reading the kernel's own list of mappings |
//! | `core_dump` | Putting attached segments into core dumps |
//! | `execution` | Following a segment that moves off a `noexec` store |
//! | `own`, `foreign` | `shmat`, `shmdt` and `fork`, for this process or for another |

mod attachments;
mod change;
pub mod core_dump;
mod execution;
mod foreign;
mod mapping;
mod maps;
mod own;
mod vmas;

pub use change::{Change, Rearrangement};
pub use foreign::{ForeignSpace, Inherited};
pub use mapping::Placement;
pub use own::OwnSpace;
pub use vmas::NamespaceTag;
