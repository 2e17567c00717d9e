//! Where a segment's bytes go in a container, and what becomes of them afterwards.

use std::process::Command;

use shim_tests::{
    CProgram, Confine, Namespace, Outcome, Supervise, compile, is_root, needs, on_kernel,
    public_directory, skip_unless,
};

/// Whether the programs may use the kernel's own shared memory.
#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Open,
    Fatal,
}

/// Runs a script in its own IPC and mount namespaces, with Docker's /dev/shm and a fresh /var/tmp.
/// In it, `play` runs a part of `c-tests/stores.c` in the namespace `$name`.
fn in_container(kernel: Kernel, script: &str) -> Outcome {
    const SET_UP: &str = r#"
        docker_shm() { mount -t tmpfs -o size=64m,noexec none /dev/shm; }
        docker_shm
        mount -t tmpfs none /var/tmp
        mount --rbind /tmp /tmp
        mount -o remount,bind,ro /tmp
        cd /var/tmp
        tool=$1 program=$2 name=test
        play() { "$tool" run --namespace "$name" -- "$program" "$@" >/dev/shm/said && sed '/ checks$/d' /dev/shm/said; }
        in_kernel() { tail -n +2 /proc/sysvipc/shm | wc -l; }
        on_disk() { find /var/tmp -path '*sysvshim-overflow*' -name 'segment.*' | wc -l; }
    "#;
    let namespace = Namespace::new();
    let mut command: Command = on_kernel("unshare");
    if kernel == Kernel::Fatal {
        command.forbid_kernel_ipc();
    }
    command.env_remove("TMPDIR").args(["--mount", "sh", "-ec", &format!("{SET_UP}{script}"), "sh"]);
    command.arg(namespace.tool()).arg(CProgram::new("stores").path()).finish()
}

#[track_caller]
fn assert_prints(kernel: Kernel, script: &str, expected: &str) {
    let outcome = in_container(kernel, script);
    let words = outcome.success().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words, expected, "{outcome}");
}

#[test]
fn a_large_segment_goes_to_the_kernel_and_survives_a_restart_in_its_pod() {
    let script = "
        play write_segment 40 7; in_kernel; on_disk
        mount -t tmpfs -o ro none /var/tmp
        play read_segment
        play set_mode $((0640)); awk 'NR == 2 { print $3 }' /proc/sysvipc/shm
        play remove_segment; in_kernel";
    assert_prints(Kernel::Open, script, "1 0 7 640 0");
}

#[test]
fn the_kernel_pins_a_locked_segment() {
    skip_unless!(is_root(), "locking that much needs root");
    let script =
        "play write_segment 40 7; play lock_segment; awk 'NR == 2 { print $3 }' /proc/sysvipc/shm";
    assert_prints(Kernel::Open, script, "locked 2700");
}

#[test]
fn a_kernel_segment_goes_with_its_last_user_or_its_namespace() {
    let script = r#"
        play write_segment 40 7; play attach_after_removal_and_die || in_kernel
        play write_segment 40 7; "$tool" remove test; in_kernel
        "$tool" run --private -- sh -c '"$0" write_segment 40 7 >&-; kill -9 $PPID' "$program" || :
        for _ in $(seq 600); do "$tool" list >/dev/null; [ "$(in_kernel)" = 0 ] && break; sleep 0.1; done
        in_kernel"#;
    assert_prints(Kernel::Open, script, "0 0 0");
}

#[test]
fn a_kernel_that_would_lose_the_segment_is_passed_over() {
    for setting in ["shm_rmid_forced=1", "shmmni=0"] {
        let (name, value) = setting.split_once('=').unwrap();
        let script = format!(
            "echo {value} >/proc/sys/kernel/{name}; play write_segment 40 7; on_disk; play read_segment"
        );
        assert_prints(Kernel::Open, &script, "1 7");
    }
}

#[test]
fn a_segment_that_cannot_be_reached_is_refused_and_named() {
    let verdict =
        r#"play read_segment; "$tool" check test | grep -c '^segment 0 cannot be attached'"#;
    let in_another = format!("play write_segment 40 7; ipcrm --all=shm; {verdict}");
    assert_prints(Kernel::Open, &in_another, "EACCES 1");
    let cleaned = format!("play write_segment 40 7; rm -r /var/tmp/sysvshim-*; {verdict}");
    assert_prints(Kernel::Fatal, &cleaned, "EACCES 1");
}

#[test]
fn a_granted_segment_leaves_half_the_store_and_never_lacks_a_page() {
    in_container(Kernel::Fatal, r#""$tool" run -- "$program" touch_beside_a_neighbour"#).success();
}

#[test]
fn overflow_cannot_be_locked_and_survives_systemds_cleaner() {
    needs!("systemd-tmpfiles");
    let script = "
        play write_segment 40 7; play lock_segment
        echo 'd /var/tmp - - - 0' >/dev/shm/age.conf; systemd-tmpfiles --clean /dev/shm/age.conf
        play read_segment";
    assert_prints(Kernel::Fatal, script, "ENOMEM 7");
}

#[test]
fn overflow_goes_to_a_temporary_directory_that_everyone_can_write() {
    let script = r#"
        mkdir /dev/shm/volume; mount -t tmpfs -o mode=777 none /dev/shm/volume
        mount -t tmpfs -o ro none /var/tmp; export TMPDIR=/dev/shm/volume
        play write_segment 40 7; TMPDIR= play read_segment
        "$tool" remove test; ls /dev/shm/volume"#;
    assert_prints(Kernel::Fatal, script, "7");
}

#[test]
fn overflow_is_deleted_only_once_its_store_is_gone() {
    let script = "
        play write_segment 40 7
        docker_shm; play write_segment 40 8; on_disk
        umount /dev/shm; play read_segment
        cat /proc/sys/kernel/random/uuid >boot_id; mount --bind boot_id /proc/sys/kernel/random/boot_id
        docker_shm; play write_segment 1 9; on_disk";
    let outcome = in_container(Kernel::Fatal, script);
    assert_eq!(outcome.success(), "2\n7\n0\n", "{outcome}");
}

#[test]
fn a_copy_by_cp_can_neither_change_nor_delete_the_originals_segment() {
    let script = r#"
        play write_segment 40 7
        for copy in /var/tmp/a /dev/shm/b; do
            cp -a /dev/shm/sysvshim-*/test $copy; cp -a $copy $copy-too
            name=$copy; play read_segment; play remove_segment; play write_segment 40 8
            "$tool" remove $copy; "$tool" remove $copy-too
        done
        name=test; play read_segment"#;
    for kernel in [Kernel::Open, Kernel::Fatal] {
        assert_prints(kernel, script, "EACCES EACCES 7");
    }
}

#[test]
fn the_copy_command_makes_a_whole_and_independent_namespace() {
    for (kernel, mebibytes) in [(Kernel::Open, 40), (Kernel::Fatal, 40), (Kernel::Fatal, 1)] {
        let script = format!(
            r#"play fill_all_three {mebibytes} 7
            COMMAND="$tool copy test backup" play close_all_and_run_a_command
            "$tool" copy test backup 2>&1 | grep -c 'exists already'
            play write_segment {mebibytes} 8; "$tool" remove test
            name=backup; play expect_all_three; "$tool" check backup >/dev/null"#
        );
        assert_prints(kernel, &script, "1 7");
    }
}

#[test]
fn a_killed_users_segment_goes_at_the_next_processs_first_call() {
    let script = r#"
        play write_segment 20 7; play attach_after_removal_and_die || "$tool" run -n test -- ipcmk -Q >/dev/null
        du -sm /dev/shm | cut -f 1"#;
    assert_prints(Kernel::Fatal, script, "1");
}

#[test]
fn ended_sandboxes_leave_no_pile_of_namespaces() {
    let script = "play start_sandboxes 30; ls -d /dev/shm/sysvshim-*/unshared-* | wc -l";
    let left: u32 = in_container(Kernel::Fatal, script).success().trim().parse().unwrap();
    // Other tests' namespaces can take over the numbers of some.
    assert!((1..15).contains(&left), "{left} are left");
}

#[test]
fn a_sole_user_can_make_a_segment_executable_on_a_noexec_store() {
    for kernel in [Kernel::Open, Kernel::Fatal] {
        let script = r#"play make_executable; play fail_to_make_a_shared_one_executable; "$tool" check test >/dev/null; in_kernel; on_disk"#;
        assert_prints(kernel, script, "0 0");
    }
}

#[test]
fn a_core_dump_holds_the_segments_and_no_other_shared_file() {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    skip_unless!(pattern.starts_with("core"), "core dumps do not go to the working directory");
    let script = "play dump_core || for letter in S F; do grep -qaE \"$letter{200}\" core* && echo yes || echo no; done";
    assert_prints(Kernel::Fatal, script, "yes no");
}

#[test]
fn only_a_default_namespace_in_a_store_that_nobody_chose_is_emptied_by_a_reboot() {
    let script = r#"
        each() { for options in '' '-n named' '--store /var/tmp'; do $boot "$tool" run $options -- "$program" "$@" | sed '/ checks$/d'; done; }
        each write_segment 1 7
        cat /proc/sys/kernel/random/uuid >boot_id; mount --bind boot_id /proc/sys/kernel/random/boot_id
        boot='unshare --time --boottime 1000 --fork'; each read_segment"#;
    assert_prints(Kernel::Fatal, script, "EINVAL 7 7");
}

#[test]
fn a_private_namespace_moves_on_from_a_full_or_read_only_store() {
    for spoil in ["cat /dev/zero >/dev/shm/filler || :", "mount -o remount,bind,ro /dev/shm"] {
        let script = format!(
            r#""$tool" run -- true; {spoil}; TMPDIR=/var/tmp "$tool" run --private -- "$program" fill_all_three 1 7 >/dev/null"#
        );
        in_container(Kernel::Fatal, &script).success();
    }
}

/// Kills a process at each system call of a segment's life, or makes that call fail. The next
/// process must carry on, and removing the namespace must leave nothing.
fn survives_each_fault(kernel: Kernel, mebibytes: u32) {
    let script = format!(
        r#"
        preloaded() {{ env LD_PRELOAD="${{tool%/*}}/libsysvshim.so" SYSVSHIM_NAMESPACE=test "$@"; }}
        traced() {{ preloaded strace -o /dev/shm/calls "$@" "$program" live_through_hardship {mebibytes} >/dev/null 2>&1; }}
        afresh() {{ "$tool" run -n test -- true; }}
        afresh; traced; "$tool" remove test
        awk -F'(' '{{ seen[$1]++ }} /^getppid/ {{ inside = !inside }} /^statfs/ {{ begun = 1 }}
            inside && begun && $1 ~ /^(open|mkdir|mknod|symlink|rename|unlink|f?allocate|ftruncate|fchmod|write|shm|mremap|flock)/ {{ print $1, seen[$1] }}' /dev/shm/calls >/dev/shm/places
        while read -r call nth; do
            for fault in signal=KILL error=ENOSPC; do
                afresh
                traced -e "inject=$call:$fault:when=$nth" || [ $fault = signal=KILL ] || echo "$call $nth: failed"
                preloaded "$program" carry_on {mebibytes} >/dev/null && "$tool" check test >/dev/shm/said || echo "$call $nth $fault: $(cat /dev/shm/said)"
                "$tool" remove test
                [ "$(in_kernel)$(ls /var/tmp)" = 0 ] || {{ echo "$call $nth $fault: leaked"; break 2; }}
            done
        done </dev/shm/places
        wc -l </dev/shm/places"#
    );
    let outcome = in_container(kernel, &script);
    assert!(outcome.success().trim().parse::<u32>().is_ok_and(|places| places > 10), "{outcome}");
}

#[test]
fn a_fault_strands_nothing_in_the_kernel() {
    needs!("strace");
    survives_each_fault(Kernel::Open, 1);
}

#[test]
fn a_fault_strands_nothing_on_disk() {
    needs!("strace");
    survives_each_fault(Kernel::Fatal, 1);
}

/// Mounts a file system at `store` by the commands in `mount`, and runs the kill storm and the C
/// tests of segments' lifetimes on it.
fn works_as_a_store(mount: &str) {
    let (namespace, scratch) = (Namespace::new(), public_directory());
    let script = format!(
        r#"mkdir store; {mount}; trap 'cd /; umount -l "$OLDPWD/store"' EXIT
        export SYSVSHIM_STORE=$PWD/store tool=$1
        "$tool" run -n storm -- "$2" 200 1 Host >/dev/null; "$tool" check storm
        COMMAND="! $tool remove storm" "$tool" run -n storm -- "$3" close_all_and_run_a_command
        "$tool" run -n storm -- "$3" write_segment 8 7; "$tool" run -n storm -- "$3" read_segment | grep -x 7
        "$tool" remove storm
        for case in a_crowd_of_attachers_is_counted_exactly forking_is_safe_while_other_threads_are_inside_calls; do
            "$tool" run --private -- "$4" $case
        done"#
    );
    let mut command = on_kernel("unshare");
    command
        .forbid_kernel_ipc()
        .current_dir(scratch.path())
        .args(["--mount", "sh", "-ec", &script, "sh"]);
    command.arg(namespace.tool()).arg(compile("shim-tests/tests/survival/victims/storm.c"));
    command
        .args(["stores", "shm-lifetime"].map(|name| CProgram::new(name).path().to_owned()))
        .finish()
        .success();
}

#[test]
fn overlayfs_works() {
    works_as_a_store(
        "mkdir layers; mount -t tmpfs none layers; mkdir layers/lower layers/upper layers/work
        mount -t overlay -o lowerdir=layers/lower,upperdir=layers/upper,workdir=layers/work none store",
    );
}

#[test]
fn fuse_works() {
    needs!("bindfs");
    skip_unless!(is_root(), "mounting FUSE needs root");
    works_as_a_store("mkdir below; bindfs below store");
}

#[test]
fn ext4_xfs_and_btrfs_work() {
    needs!("mkfs.ext4", "mkfs.xfs", "mkfs.btrfs");
    skip_unless!(is_root(), "loop devices need root");
    for kind in ["ext4", "xfs", "btrfs"] {
        works_as_a_store(&format!(
            "truncate -s 400M disk; mkfs.{kind} -q disk >/dev/null; mount -o loop disk store"
        ));
    }
}
