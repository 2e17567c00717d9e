//! X clients, which give the server a segment's ID.

use shim_tests::{compile_with, needs};

use crate::machine::{assert_printed, machine};

#[test]
fn a_client_shares_memory_exactly_when_its_server_is_on_its_objects() {
    needs!("Xvfb", "/usr/include/X11/extensions/XShm.h");
    let painter = compile_with("tool/tests/programs/painter.c", &["-lX11", "-lXext"]);
    // The server's abstract socket needs a network namespace of its own.
    let outcome = machine!().with("painter", &painter).run(
        r#"mkdir -p /tmp/.X11-unix; mount -t tmpfs empty /tmp/.X11-unix; mkfifo ready
        painter held & await held
        unshare --net bash -ec 'for server in "sysvshim run" ""; do
            $server Xvfb :7 -displayfd 3 -nolock -nolisten tcp -noreset -screen 0 64x64x24 3>ready 2>/dev/null &
            read <ready
            for client in "" --private "--only msg,sem"; do
                [[ $server && $client == --only* ]] || sysvshim run $client painter
            done
            kill $!; wait
        done'"#,
    );
    let expected = "shared:555555 sent:555555 sent:555555 sent:555555 shared:555555";
    assert_printed(&outcome, expected, &[]);
}
