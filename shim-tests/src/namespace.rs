//! The worlds that a command can run in: the kernel's, or a scratch namespace of the shim's.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Confine, is_root, library, tool};

/// A namespace that the first System V call creates, and that goes when this value is dropped.
pub struct Namespace {
    /// On tmpfs where there is one, as a user's namespace would be.
    parent: TempDir,
    /// Holds copies of the library and the tool, since other uids may not reach the checkout.
    installation: TempDir,
}

impl Namespace {
    pub fn new() -> Self {
        let parent = public_directory_in("/dev/shm").unwrap_or_else(public_directory);
        let installation = public_directory();
        for original in [library(), tool()] {
            // A descriptor open for writing in this process would leak into other threads' forks,
            // and executing the copy would then fail with ETXTBSY.
            let mut install = Command::new("install");
            assert!(install.arg(original).arg(installation.path()).status().unwrap().success());
        }
        Self { parent, installation }
    }

    /// The namespace's directory, which does not exist until it is used.
    pub fn path(&self) -> PathBuf {
        self.parent.path().join("namespace")
    }

    /// A copy of the library that every uid can load.
    pub fn library(&self) -> PathBuf {
        self.installation.path().join("libsysvshim.so")
    }

    /// A copy of the tool that every uid can run, beside [`Self::library`].
    pub fn tool(&self) -> PathBuf {
        self.installation.path().join("sysvshim")
    }

    /// `program` with plain `LD_PRELOAD`, and the kernel's System V calls forbidden.
    pub fn preload(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = off_kernel(program);
        command.env("LD_PRELOAD", self.library()).env("SYSVSHIM_NAMESPACE", self.path());
        command
    }

    /// `program` under qemu-user. Only the guest is preloaded, so a call that it passed to the
    /// emulator would meet the filter. `-L /` spares qemu a lock that can hang a forked child.
    pub fn emulate(&self, program: &Path) -> Command {
        let mut command = self.preload(format!("qemu-{}", std::env::consts::ARCH));
        let preload = format!("LD_PRELOAD={}", self.library().display());
        command.env_remove("LD_PRELOAD").args(["-L", "/", "-E", &preload]).arg(program);
        command
    }

    /// `sysvshim run --namespace PATH -- program`, with the kernel's System V calls forbidden.
    pub fn run(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = off_kernel(self.tool());
        command.args(["run", "--namespace"]).arg(self.path()).arg("--").arg(program);
        command
    }

    /// The copy of the tool with these arguments, and the kernel's System V calls forbidden.
    pub fn sysvshim(&self, arguments: &[&str]) -> Command {
        let mut command = off_kernel(self.tool());
        command.args(arguments);
        command
    }

    /// `sysvshim check` on this namespace.
    pub fn check(&self) -> Command {
        let mut command = self.sysvshim(&["check", "--namespace"]);
        command.arg(self.path());
        command
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self::new()
    }
}

/// `program` on the real kernel, in a fresh IPC namespace.
pub fn on_kernel(program: impl AsRef<OsStr>) -> Command {
    let mut command = without_shim_settings(program);
    command.fresh_ipc_namespace();
    command
}

/// The release tool with these arguments, and the kernel's System V calls forbidden.
pub fn sysvshim(arguments: &[&str]) -> Command {
    let mut command = off_kernel(tool());
    command.args(arguments);
    command
}

/// A temporary directory that every uid can read and traverse.
pub fn public_directory() -> TempDir {
    public_directory_in("/tmp").expect("cannot create a directory in /tmp")
}

fn public_directory_in(parent: impl AsRef<Path>) -> Option<TempDir> {
    let directory = TempDir::with_prefix_in("shim-test-", parent).ok()?;
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    Some(directory)
}

fn off_kernel(program: impl AsRef<OsStr>) -> Command {
    let mut command = without_shim_settings(program);
    if is_root() {
        // The filter cannot stop a faulty library from letting a write through to /proc/sys.
        command.fresh_ipc_namespace();
    }
    command.forbid_kernel_ipc();
    command
}

fn without_shim_settings(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_remove("LD_PRELOAD").env_remove("LD_LIBRARY_PATH");
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"SYSVSHIM_") {
            command.env_remove(name);
        }
    }
    command
}
