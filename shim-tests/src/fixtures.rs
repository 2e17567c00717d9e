//! The namespaces that releases have stored, which `stored/store.sh` makes.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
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

    /// What `describe` of `c-tests/stored-varied.c` printed under the release that stored it.
    pub fn description(&self) -> String {
        fs::read_to_string(self.unpacked.path().join("description")).unwrap()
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
            let files = entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap()));
            files.collect::<std::collections::BTreeMap<_, _>>()
        };
        self.has_its_state_in(namespace) && read(self.unpacked.path()) == read(namespace)
    }

    /// Whether the state file of `namespace` is still the one that was stored.
    pub fn has_its_state_in(&self, namespace: &Path) -> bool {
        let states = [self.unpacked.path(), namespace].map(|it| it.join(&self.files).join("state"));
        // A later format's file is sparse, and may be too long to read.
        let [stored, present] = states.each_ref().map(|it| it.metadata().unwrap().len());
        stored == present && fs::read(&states[0]).unwrap() == fs::read(&states[1]).unwrap()
    }
}

/// A state file can be as long as the file system that it was made on was large.
fn copy_sparsely(from: &Path, to: &Path) {
    use rustix::fs::{SeekFrom, seek};
    let (from, to) = (File::open(from).unwrap(), File::create(to).unwrap());
    to.set_permissions(Permissions::from_mode(0o666)).unwrap();
    to.set_len(from.metadata().unwrap().len()).unwrap();
    let mut end = 0;
    while let Ok(start) = seek(&from, SeekFrom::Data(end)) {
        end = seek(&from, SeekFrom::Hole(start)).unwrap();
        let mut bytes = vec![0; (end - start) as usize];
        from.read_exact_at(&mut bytes, start).unwrap();
        to.write_all_at(&bytes, start).unwrap();
    }
}
