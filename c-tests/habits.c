/* What daemons and servers do to their own process. */
#include "check.h"

static void behave_like_a_daemon(void) {
    OK(setsid());
    OK(chdir("/"));
    umask(0777);
    clearenv();
    closefrom(3);
    int null = OK(open("/dev/null", O_RDWR));
    REPEAT(file, 200) if (file > null) OK(dup2(null, file));
}

TEST(a_daemon_keeps_its_objects) {
    int segment = new_segment(PAGE), set = new_set(1);
    pid_t daemon = LINGER(
        attach(segment);
        OK(change(set, 0, 1, SEM_UNDO));
        behave_like_a_daemon();
        use_every_mechanism();
        REPEAT(i, 3000) OK(send_text(new_queue(), 1, "enough to need more room", 0)));
    CHECK(attachments(segment) == 1 && value_of(set, 0) == 1);
    KILL(daemon);
    CHECK(attachments(segment) == 0 && value_of(set, 0) == 0);
}

ROLE(start_as_a_daemon) {
    behave_like_a_daemon();
    OK(send_text(msgget(KEY, CREATE), 1, "from the daemon", 0));
}

TEST(a_daemons_first_call_finds_the_same_namespace) {
    IN_CHILD(exec_role("start_as_a_daemon", 0, 0));
    RECEIVES(msgget(KEY, 0), 0, IPC_NOWAIT, "from the daemon");
}

TEST(calls_leave_no_descriptor_thread_child_or_errno_behind) {
    closefrom(3);
    errno = EDOM;
    attach(new_segment(PAGE));
    OK(send_text(new_queue(), 1, "", 0));
    OK(change(new_set(1), 0, 1, SEM_UNDO));
    EQUAL(errno, EDOM);
    use_every_mechanism();
    for (int file = 3; file < 1024; file++) ASSERT(fcntl(file, F_GETFD) == -1);
    CHECK(strstr(read_file("/proc/self/status"), "Threads:\t1\n"));
    FAILS(waitpid(-1, NULL, WNOHANG | __WALL), ECHILD);
}

TEST(a_server_that_drops_root_goes_on_sharing_with_its_parent) {
    NEEDS_REAL_ROOT();
    umask(077);
    int queue = OK(msgget(IPC_PRIVATE, 0666)), segment = OK(shmget(IPC_PRIVATE, PAGE, 0666));
    IN_CHILD(
        become(NOBODY, NOBODY);
        strcpy(attach(segment), "worker");
        strcpy(attach(OK(shmget(KEY, PAGE, IPC_CREAT | 0644))), "its own");
        REPEAT(i, 3000) new_queue();
        use_every_mechanism();
        OK(send_text(queue, 1, "done", 0)));
    RECEIVES(queue, 0, 0, "done");
    SAME_TEXT(attach(segment), "worker");
    become(NOBODY - 1, NOBODY - 1);
    SAME_TEXT(OK(shmat(shmget(KEY, 0, 0), NULL, SHM_RDONLY)), "its own");
}

TEST(sixty_four_descriptors_are_enough_for_many_attachments) {
    set_rlimit(RLIMIT_NOFILE, 64);
    REPEAT(i, 300) *attach(new_segment(PAGE)) = 1;
    IN_CHILD(REPEAT(segment, 300) EQUAL(attachments(segment), 2));
    use_every_mechanism();
}

TEST(a_small_address_space_is_enough) {
    set_rlimit(RLIMIT_AS, 32 * MIB);
    use_every_mechanism();
    int large = new_segment(64 * MIB);
    FAILS(shmat(large, NULL, 0), ENOMEM);
    EQUAL(attachments(large), 0);
}

TEST(mlockall_within_the_usual_limit_is_enough) {
    struct rlimit limit;
    OK(getrlimit(RLIMIT_MEMLOCK, &limit));
    SKIP_UNLESS(limit.rlim_max >= 8 * MIB, "needs an RLIMIT_MEMLOCK of 8 MiB");
    set_rlimit(RLIMIT_MEMLOCK, 8 * MIB);
    set_capability(CAP_IPC_LOCK, false);
    OK(mlockall(MCL_CURRENT | MCL_FUTURE));
    use_every_mechanism();
    /* The gaps in glibc 2.17's own libraries take half of the limit. */
    REPEAT(i, 300) new_queue();
    OK(mlockall(MCL_CURRENT));
}

static void *make_a_few_calls(void *set) {
    int queue = OK(msgget(KEY, CREATE));
    OK(change((long)set, 0, 1, SEM_UNDO));
    OK(send_text(queue, 1, "", 0));
    OK(receive(queue, 0, 0));
    OK(shmdt(attach(OK(shmget(KEY, PAGE, CREATE)))));
    return NULL;
}

TEST(threads_with_the_smallest_stack_may_come_and_go) {
    pthread_attr_t small;
    pthread_t threads[50];
    long set = new_set(1);
    pthread_attr_init(&small);
    /* musl allows 2 KiB, which is less than the 4 KiB that a call may take. */
    pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN < 4096 ? 4096 + 512 : PTHREAD_STACK_MIN);
    REPEAT(round, 40) {
        EACH(thread, threads) EQUAL(pthread_create(thread, &small, make_a_few_calls, (void *)set), 0);
        EACH(thread, threads) join(*thread);
    }
    EQUAL(value_of(set, 0), 40 * LENGTH(threads));
}

TEST(the_programs_own_robust_mutexes_keep_working) {
    pthread_mutex_t *mutex = shared_page();
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &robust);
    int set = new_set(1);
    KILL(LINGER(pthread_mutex_lock(mutex); OK(change(set, 0, 1, SEM_UNDO))));
    EQUAL(pthread_mutex_lock(mutex), EOWNERDEAD);
    EQUAL(value_of(set, 0), 0);
}
