/* CLONE_NEWIPC gives a thread, and all that it starts, objects of their own. */
#include "check.h"
#include <spawn.h>

static char self[PATH_MAX], stack[256 * 1024];
static char *const words[] = {self, "expect_fresh", NULL};

/* The key is taken only in the first namespace. */
static void prepare(void) {
    OK(readlink("/proc/self/exe", self, sizeof self - 1));
    OK(msgget(KEY, CREATE));
}

static void take_key(void) { EQUAL(msgget(KEY, CREATE | IPC_EXCL), 0); }

static void expect_first(void) {
    EQUAL(msgget(KEY, 0), 0);
    FAILS(semget(KEY, 0, 0), ENOENT);
}

ROLE(expect_fresh) {
    take_key();
    OK(get_set(KEY, CREATE));
}

ROLE(expect_set) { OK(semget(KEY, 0, 0)); }

ROLE(make_set) { OK(get_set(KEY, IPC_CREAT | 0666)); }

TEST(unshare_frees_every_key_and_resets_the_limits) {
    prepare();
    OK(set_sysctl("msgmax", "100"));
    REPEAT(depth, 3) {
        EACH(it, mechanisms) OK(it->get(KEY + 1, CREATE | IPC_EXCL));
        OK(unshare(CLONE_NEWIPC));
        take_key();
        SAME_TEXT(get_sysctl("msgmax"), "8192\n");
    }
}

TEST(the_parent_keeps_its_objects) {
    prepare();
    IN_CHILD(OK(unshare(CLONE_NEWIPC)); expect_fresh());
    IN_CHILD(OK(syscall(SYS_unshare, CLONE_NEWIPC)); expect_fresh());
    expect_first();
}

TEST(other_flags_and_refused_calls_change_nothing) {
    prepare();
    OK(unshare(CLONE_NEWUTS));
    FAILS(unshare(CLONE_NEWIPC | CLONE_VFORK), EINVAL);
    FAILS(syscall(SYS_clone3, NULL, sizeof(struct clone_request)), EFAULT);
    expect_first();
}

static int start_fresh(void *argument) {
    EQUAL(argument, self);
    expect_fresh();
    return 0;
}

static int start_program(void *argument) { return execv(argument, words); }

static void be_fresh_if_child(long pid) {
    if (pid == 0) _exit(start_fresh(self));
    REAP(pid);
}

TEST(every_kind_of_clone_isolates_its_child) {
    int flags = CLONE_NEWIPC | SIGCHLD;
    struct clone_request request = {.flags = CLONE_NEWIPC, .exit_signal = SIGCHLD};
    prepare();
    REAP(clone(start_fresh, stack + sizeof stack, flags, self));
    REAP(clone(start_program, stack + sizeof stack, flags | CLONE_VM | CLONE_VFORK, self));
    be_fresh_if_child(syscall(SYS_clone, flags, 0, 0, 0, 0));
    be_fresh_if_child(syscall(SYS_clone3, &request, sizeof request));
    expect_first();
}

TEST(children_share_the_new_namespace_however_they_start) {
    pid_t child;
    prepare();
    OK(unshare(CLONE_NEWIPC));
    IN_CHILD(execv(self, words));
    IN_CHILD(expect_set());
    ASSERT(!posix_spawn(&child, self, NULL, NULL, (char *[]){self, "expect_set", NULL}, environ));
    REAP(child);
    EQUAL(system(text("%s expect_set", self)), 0);
    expect_set();
    OK(unshare(CLONE_NEWIPC));
    EQUAL(system(text("%s expect_fresh", self)), 0);
}

TEST(a_child_that_changes_its_user_first_is_still_a_member) {
    NEEDS_REAL_ROOT();
    prepare();
    OK(unshare(CLONE_NEWIPC));
    IN_CHILD(become(NOBODY, NOBODY); make_set());
    EQUAL(set_status(semget(KEY, 0, 0)).sem_perm.uid, NOBODY);
}

static void *isolate_thread(void *unused) {
    expect_first();
    OK(unshare(CLONE_NEWIPC));
    expect_fresh();
    return unused;
}

TEST(only_the_calling_thread_moves) {
    prepare();
    join(start_thread(isolate_thread, NULL));
    expect_first();
}

TEST(earlier_attachments_stay_usable_and_apart_from_later_ones) {
    int first = new_segment(PAGE);
    char *earlier = attach(first);
    *earlier = 1;
    IN_CHILD(
        OK(unshare(CLONE_NEWIPC));
        int second = new_segment(PAGE);
        char *later = attach(second);
        EQUAL(*later, 0);
        IN_CHILD(EQUAL(attachments(second), 2); *earlier = 2);
        EQUAL(attachments(second), 1);
        OK(shmdt(later));
    );
    EQUAL(*earlier, 2);
    EQUAL(attachments(first), 1);
}

TEST(an_earlier_attachment_is_counted_and_detached_in_its_own_namespace) {
    int segment = new_segment(PAGE);
    atomic_int *step = shared_page();
    pid_t mover = SPAWN(
        char *memory = attach(segment);
        OK(unshare(CLONE_NEWIPC));
        IN_CHILD(*step = 1; UNTIL(*step == 2); OK(shmdt(memory)); *step = 3; UNTIL(*step == 4));
        OK(shmdt(memory));
        FAILS(msync(memory, PAGE, MS_ASYNC), ENOMEM);
        *step = 5;
        UNTIL(*step == 6));
    for (int count = 2; count >= 0; count--) {
        UNTIL(*step % 2 == 1);
        EQUAL(attachments(segment), count);
        ++*step;
    }
    REAP(mover);
}

TEST(leaving_the_namespace_or_the_undo_list_applies_the_adjustments) {
    int set = new_set(1), flags[] = {CLONE_NEWIPC, CLONE_SYSVSEM};
    EACH(flag, flags) {
        pid_t leaver = LINGER(OK(change(set, 0, 1, SEM_UNDO)); OK(unshare(*flag)));
        EQUAL(value_of(set, 0), 0);
        OK(change(set, 0, 1, 0));
        KILL(leaver);
        EQUAL(value_of(set, 0), 1);
        OK(change(set, 0, -1, 0));
    }
}
