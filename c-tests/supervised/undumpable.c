/* Processes whose memory the kernel closes to a tracer that lacks CAP_SYS_PTRACE. */
#include "../check.h"
#include <sys/prctl.h>

/* Makes calls that read and write memory, and that meet its protections. */
static void expect_service(void) {
    int queue = new_queue(), was_dumpable = prctl(PR_GET_DUMPABLE);
    struct message *hidden = map(PAGE, PROT_NONE, MAP_PRIVATE), *fixed = map(PAGE, PROT_READ, MAP_PRIVATE);
    FAILS(msgsnd(queue, hidden, 1, 0), EFAULT);
    OK(send_text(queue, 1, "lost", 0));
    FAILS(msgrcv(queue, fixed, sizeof fixed->text, 0, 0), EFAULT);
    EQUAL(fixed->type, 0);
    use_every_mechanism();
    CHECK(strstr(read_file("/proc/sysvipc/msg"), text(" %d ", queue)));
    SAME_TEXT(read_and_close(openat(open("/proc/sys/kernel", O_PATH), "msgmni", O_RDONLY)), "32000\n");
    EQUAL(prctl(PR_GET_DUMPABLE), was_dumpable);
}

ROLE(be_served) { expect_service(); fclose(stdout); }

TEST(a_process_that_is_not_dumpable_is_served_and_so_is_its_child) {
    OK(prctl(PR_SET_DUMPABLE, 0));
    expect_service();
    IN_CHILD(EQUAL(prctl(PR_GET_DUMPABLE), 0); expect_service(); EQUAL(prctl(PR_GET_DUMPABLE), 0));
}

TEST(a_process_that_has_changed_its_user_is_served_and_so_is_its_child) {
    NEEDS_REAL_ROOT();
    become(NOBODY, NOBODY);
    expect_service();
    IN_CHILD(expect_service());
}

TEST(a_program_that_is_started_as_another_user_is_served) {
    NEEDS_REAL_ROOT();
    IN_CHILD(become(NOBODY, NOBODY); exec_role("be_served", 0, 0));
}
