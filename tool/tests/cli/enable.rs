//! `enable` and `disable`, on overlays of /etc and /usr/local that only the script sees.

use shim_tests::{Outcome, compile_by, compile_with, needs};

use crate::machine::{KEYED, Machine, assert_printed, machine};

fn run(machine: &Machine, script: &str) -> Outcome {
    machine.run(&format!(
        r#"for place in etc usr/local; do
            mkdir -p upper/$place scratch/$place
            mount -t overlay -o lowerdir=/$place,upperdir=upper/$place,workdir=scratch/$place none /$place
        done
        keyed=$(which keyed)
        {script}"#
    ))
}

#[test]
fn every_user_shares_one_default_whatever_their_environment_and_whoever_calls_first() {
    let outcome = run(
        &machine!().with("static", &compile_with(KEYED, &["-static"])),
        r#"(umask 077; sysvshim enable) | grep -c 'All users are now trusted'
        install -m 4755 $keyed helper
        as 61001 env -i $keyed make 6 make 7; as 61002 env -i $keyed find 7 segment 8; keyed find 7
        as 61002 ./helper find 7; as 61002 env static find 7; as 61002 sysvshim run keyed find 7
        as 61002 sysvshim status --json | grep -c '"key":7'; sysvshim check >/dev/null
        stat -c %u /dev/shm/sysvshim-machine{,/default{,/store{,/*{,/state}}}} | uniq
        env -i env; kernel_is_unused"#,
    );
    assert_printed(&outcome, "1 0 1 1 0 1 1 1 1 1 0", &[]);
}

#[test]
fn private_and_named_namespaces_and_the_kernel_stay_within_reach() {
    let outcome = run(
        &machine!(),
        r#"sysvshim enable >/dev/null; install -m 4755 $keyed helper; keyed make 7
        sysvshim run --private keyed find 7; SYSVSHIM_NAMESPACE=default keyed find 7
        as 61001 sysvshim run -n own env -i $keyed find 7; env unshare --ipc keyed find 7
        as 61001 sysvshim run -n own env ./helper find 7 2>said || grep -c 'is setuid' said
        kernel_is_unused; LD_PRELOAD= SYSVSHIM_TICKET= keyed make 7; ! kernel_is_unused"#,
    );
    assert_printed(&outcome, "0 ENOENT ENOENT ENOENT ENOENT 1 0", &[]);
}

#[test]
fn with_a_group_only_its_members_and_root_share_even_after_enabling_again() {
    let outcome = run(
        &machine!(),
        r#"sysvshim enable --group 61000 >/dev/null; sysvshim enable | grep -c 'members of group 61000'
        member() { setpriv --reuid $1 --regid $1 --groups 61000 "${@:2}"; }
        member 61001 keyed make 7; member 61002 keyed find 7; keyed find 7
        as 61003 keyed find 7 make 8; ls /dev/shm
        as 61003 ls /dev/shm/sysvshim-machine/default/store 2>/dev/null || echo closed
        keyed become 61003 run '! env | grep SYSVSHIM'
        sysvshim enable --group 61009 || echo $?"#,
    );
    let printed = "1 0 0 0 EACCES 0 sysvshim-61003 sysvshim-machine closed 1";
    assert_printed(&outcome, printed, &["sysvshim-machine/default", "made for other users"]);
}

#[test]
fn limits_hold_for_the_machine_also_once_dev_shm_is_new() {
    let outcome = run(
        &machine!(),
        r#"sysvshim enable --set msgmax=oops || sysvshim enable --set kernel.msgmax=64K >/dev/null
        as 61001 cat /proc/sys/kernel/msgmax; sysvshim enable --set msgmnb=100 >/dev/null
        cat /proc/sys/kernel/msgmnb; mount -t tmpfs new /dev/shm; as 61002 cat /proc/sys/kernel/msg{max,mnb}"#,
    );
    assert_printed(&outcome, "65536 100 65536 100", &["cannot set kernel.msgmax"]);
}

#[test]
fn a_32_bit_loader_says_nothing_and_a_musl_child_is_served() {
    needs!("musl-gcc", "i686-linux-gnu-gcc", "/lib/ld-linux.so.2");
    let machine = machine!().with("narrow", &compile_by("i686-linux-gnu-gcc", KEYED, &[]));
    let outcome = run(
        &machine.with("musl", &compile_by("musl-gcc", KEYED, &[])),
        r#"sysvshim enable >/dev/null; narrow print quiet
        keyed make 6 make 7; env narrow find 7; env musl find 7; kernel_is_unused"#,
    );
    assert_printed(&outcome, "narrow quiet 0 1 1 1", &[]);
}

#[test]
fn disable_leaves_the_other_entries_and_frees_a_shell_that_is_still_running() {
    let outcome = run(
        &machine!(),
        r#"printf '# Ours\nlibm.so.6\n' | tee before >/etc/ld.so.preload
        sysvshim enable >/dev/null; sysvshim enable >/dev/null; wc -l </etc/ld.so.preload
        bash -ec 'keyed make 7; sysvshim disable >/dev/null; keyed find 7'
        cmp before /etc/ld.so.preload; find upper -name '*sysvshim*'; sysvshim disable"#,
    );
    assert_printed(&outcome, "3 0 ENOENT sysvshim was not enabled.", &[]);
}

#[test]
fn nothing_is_written_for_a_user_a_root_without_glibc_or_a_place_that_others_can_change() {
    let outcome = run(
        &machine!(),
        r#"mkdir empty; as 61001 sysvshim enable || sysvshim enable --root empty || echo $?
        find empty -type f; chmod 777 /usr/local/lib; sysvshim enable || test ! -e /etc/ld.so.preload"#,
    );
    assert_printed(&outcome, "1", &["only root", "uses glibc", "another user can change"]);
}

#[test]
fn an_image_is_enabled_from_outside_and_its_links_stay_inside() {
    let outcome = run(
        &machine!(),
        r#"mkdir -p image/{real,dev}; mkdir -m 1777 image/dev/shm; ln -s /real image/etc
        cp --parents /bin/true $(ldd "$LIBRARY" | grep -o '/[^ ]*') image; cp $keyed image
        sysvshim enable --root image >/dev/null; ls image/real; test ! -e /etc/ld.so.preload
        chroot --userspec 61001:61001 image /keyed make 7; chroot image /keyed find 7; kernel_is_unused
        sysvshim disable --root image >/dev/null; ls image/real"#,
    );
    assert_printed(&outcome, "ld.so.preload 0 0", &[]);
}

#[test]
fn a_first_caller_cannot_lead_root_to_other_files() {
    let outcome = run(
        &machine!(),
        r#"sysvshim enable >/dev/null; as 61001 keyed make 7; mkdir -m 700 closed
        files=$(echo /dev/shm/sysvshim-machine/default/store/*); cp $files/state closed
        as 61001 mv $files /dev/shm/moved; as 61001 ln -s $PWD/closed $files
        keyed segment 8; ls closed"#,
    );
    assert_printed(&outcome, "0 EACCES state", &["its directory"]);
}
