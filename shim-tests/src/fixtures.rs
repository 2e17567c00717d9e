//! The namespaces that releases have stored, which `stored/store.sh` makes.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Supervise, project_path};

/// One archive of `stored/`, unpacked once and copied as often as needed.
pub struct Fixture {
    unpacked: TempDir,
    /// From the namespace's directory to the one that holds its files.
    files: PathBuf,
}

impl Fixture {
    /// `name` is such as `format-1-extended`.
    pub fn named(name: &str) -> Self {
        let (unpacked, mut tar) = (TempDir::new().unwrap(), Command::new("tar"));
        let archive = project_path(format!("shim-tests/stored/{name}.tar.gz"));
        tar.args(["--no-same-owner", "-xzf"]).arg(archive).arg("-C").arg(unpacked.path());
        tar.finish().success();
        let ticket = fs::read_dir(unpacked.path().join("store")).unwrap().next().unwrap().unwrap();
        Self { unpacked, files: Path::new("store").join(ticket.file_name()) }
    }

    /// Compares what `describe` of `c-tests/stored-varied.c` has printed with what it printed under
    /// the release that stored the fixture. That ran in the initial PID namespace, outside which
    /// the pids read as zero.
    #[track_caller]
    pub fn assert_described_by(&self, actual: &str) {
        const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
        let sees_pids = fs::metadata("/proc/self/ns/pid").unwrap().ino() == INITIAL_PID_NAMESPACE;
        let words = |line: &str| -> Vec<String> {
            let is_shown = |word: &&str| sees_pids || !word.starts_with("pid=");
            line.split(' ').filter(is_shown).map(String::from).collect()
        };
        let expected = fs::read_to_string(self.unpacked.path().join("description")).unwrap();
        for (actual, expected) in actual.lines().zip(expected.lines()) {
            assert_eq!(words(actual), words(expected));
        }
        assert!(actual.lines().count() == expected.lines().count() && !expected.is_empty());
    }

    /// Makes `namespace` a copy, with holes wherever it can, and returns its state file.
    pub fn copy_to(&self, namespace: &Path) -> PathBuf {
        let files = namespace.join(&self.files);
        fs::create_dir_all(&files).unwrap();
        for (directory, mode) in files.ancestors().zip([0o777, 0o711, 0o711]) {
            fs::set_permissions(directory, Permissions::from_mode(mode)).unwrap();
        }
        for entry in fs::read_dir(self.unpacked.path().join(&self.files)).unwrap() {
            let entry = entry.unwrap();
            copy_sparsely(&entry.path(), &files.join(entry.file_name()));
        }
        files.join("state")
    }

    /// Whether `namespace` has exactly the files that were stored, byte for byte.
    pub fn is_untouched_in(&self, namespace: &Path) -> bool {
        let read = |root: &Path| {
            let entries = fs::read_dir(root.join(&self.files)).unwrap().map(Result::unwrap);
            let files = entries.map(|entry| (entry.file_name(), contents(&entry.path())));
            files.collect::<std::collections::BTreeMap<_, _>>()
        };
        read(self.unpacked.path()) == read(namespace)
    }

    /// Whether the state file of `namespace` is still the one that was stored.
    pub fn has_its_state_in(&self, namespace: &Path) -> bool {
        let states = [self.unpacked.path(), namespace].map(|it| it.join(&self.files).join("state"));
        contents(&states[0]) == contents(&states[1])
    }

    /// Drops the files by which format 2 knew that a process lived. No reader looks at them, and a
    /// test that makes hundreds of copies would spend its time on them.
    #[must_use]
    pub fn without_leases(self) -> Self {
        for entry in fs::read_dir(self.unpacked.path().join(&self.files)).unwrap() {
            let entry = entry.unwrap();
            if entry.file_name().as_encoded_bytes().starts_with(b"lease.") {
                fs::remove_file(entry.path()).unwrap();
            }
        }
        self
    }
}

/// A file's length, and each of its blocks that is not all zeroes, by its position. A state file
/// is mostly a hole, and can be as long as the file system that it was made on was large.
fn contents(path: &Path) -> (u64, Vec<(u64, Vec<u8>)>) {
    use rustix::fs::{SeekFrom, seek};
    const BLOCK: usize = 4096;
    let (file, mut blocks, mut end) = (File::open(path).unwrap(), Vec::new(), 0);
    while let Ok(start) = seek(&file, SeekFrom::Data(end)) {
        end = seek(&file, SeekFrom::Hole(start)).unwrap();
        let mut bytes = vec![0; (end - start) as usize];
        file.read_exact_at(&mut bytes, start).unwrap();
        let all = (start..).step_by(BLOCK).zip(bytes.chunks(BLOCK));
        let used = all.filter(|(_, block)| **block != [0; BLOCK][..block.len()]);
        blocks.extend(used.map(|(at, block)| (at, block.to_vec())));
    }
    (file.metadata().unwrap().len(), blocks)
}

fn copy_sparsely(from: &Path, to: &Path) {
    let ((length, blocks), to) = (contents(from), File::create(to).unwrap());
    to.set_permissions(Permissions::from_mode(0o666)).unwrap();
    to.set_len(length).unwrap();
    blocks.iter().for_each(|(at, block)| to.write_all_at(block, *at).unwrap());
}
