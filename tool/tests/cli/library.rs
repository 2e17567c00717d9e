//! Finding a library that every user can load.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use shim_tests::{
    Confine, Supervise, compile, compile_with, is_root, library, on_kernel, public_directory,
    skip_unless,
};

use crate::support::{ACTOR, AS_NOBODY, assert_refused, copy_build, install};

#[test]
fn the_library_is_loaded_from_a_path_that_ld_preload_cannot_spell() {
    let home = public_directory();
    for name in ["my checkout", "12:30", "$LIB"] {
        let mut command = on_kernel(copy_build(&home.path().join(name), &library()));
        command.forbid_kernel_ipc().args(["run", "--private"]).arg(compile(ACTOR)).arg("create");
        assert_eq!(command.finish().success(), "0\n");
    }
}

#[test]
fn the_library_stays_loadable_after_root_leaves_its_closed_home() {
    skip_unless!(is_root(), "changing user needs root");
    let (home, public) = (public_directory(), public_directory());
    fs::set_permissions(&home, Permissions::from_mode(0o700)).unwrap();
    let actor = install(&compile(ACTOR), public.path().join("actor"), "755");
    let mut command = on_kernel("sh");
    command.forbid_kernel_ipc().args(["-c", r#"umask 077; exec "$@""#, "sh"]);
    command.arg(copy_build(home.path(), &library())).args(["run", "--private"]);
    let outcome = command.args(AS_NOBODY).arg(actor).arg("create").finish();
    assert_eq!((&*outcome.success(), &*outcome.stderr), ("0\n", ""));
}

#[test]
fn a_copy_avoids_places_that_are_planted_shared_or_not_executable() {
    skip_unless!(is_root(), "mounting needs root");
    let spoilers = [
        "install -d -o 65534 /var/tmp/sysvshim-library-0",
        "install -d -m 777 /var/tmp/sysvshim-library-0",
        "mkdir /var/tmp/elsewhere; ln -s elsewhere /var/tmp/sysvshim-library-0",
        "chmod -t /var/tmp",
        "mount -o remount,noexec /var/tmp",
    ];
    let home = public_directory();
    let tool = copy_build(&home.path().join("my checkout"), &library());
    let shelved = |spoiler| {
        let script = format!(
            r#"mount -t tmpfs -o ro none /var/cache; mount -t tmpfs scratch /var/tmp; {spoiler}
            HOME=/nonexistent "$0" library"#
        );
        on_kernel("unshare").args(["--mount", "sh", "-ec", &script]).arg(&tool).finish().success()
    };
    assert!(shelved("true").starts_with("/var/tmp/sysvshim-library-0/"));
    for spoiler in spoilers {
        assert!(shelved(spoiler).starts_with("/tmp/sysvshim-library-0/"), "{spoiler}");
    }
}

#[test]
fn a_library_that_does_not_load_or_provides_nothing_stops_the_launch() {
    let useless = compile_with("tool/tests/programs/listener.c", &["-shared", "-fPIC"]);
    for (library, cause) in
        [(Path::new("/etc/passwd"), "ELF"), (&useless, "msgget still comes from")]
    {
        let directory = public_directory();
        let mut command = on_kernel(copy_build(directory.path(), library));
        let outcome = command.args(["run", "--private", "echo", "ran"]).finish();
        assert_refused(&outcome, 125, &["the loader could not load", cause]);
    }
}
