//! System V IPC in shared memory.
