/* Attachments through every kind of fork and exit, and in a process that has lost its files. */
#include "check.h"
#include <sched.h>
#include <setjmp.h>

static int segment;
static char *memory;

static void create_and_attach(size_t size) { memory = attach(segment = new_segment(size)); }

#define ATTACHED(times) EQUAL(attachments(segment), times)
#define IS_GONE() FAILS(shmctl(segment, IPC_STAT, &(struct shmid_ds){0}), EINVAL)

static void ignore_children(void) { while (wait(NULL) > 0 || errno == EINTR) {} }

TEST(a_removed_segment_survives_in_a_child_that_has_not_run) {
    REPEAT(round, 100) {
        create_and_attach(PAGE);
        OK(shmctl(segment, IPC_RMID, NULL));
        pid_t child = SPAWN(linger());
        OK(shmdt(memory));
        ATTACHED(1);
        KILL(child);
        IS_GONE();
    }
}

TEST(a_daemon_keeps_a_removed_segment) {
    pid_t *daemon_pid = shared_page();
    REPEAT(round, 20) {
        *daemon_pid = 0;
        segment = new_segment(PAGE);
        IN_CHILD(attach(segment); OK(shmctl(segment, IPC_RMID, NULL)); ASSERT(daemon(1, 1) == 0);
                 *daemon_pid = getpid(); linger());
        /* musl forks twice, so there may be a process in between. */
        CHECK(attachments(segment) >= 1);
        UNTIL(*(volatile pid_t *)daemon_pid && attachments(segment) == 1);
        kill(*daemon_pid, SIGKILL);
        UNTIL(shmctl(segment, IPC_STAT, &(struct shmid_ds){0}) != 0);
    }
}

/* These are registered before any library's constructor runs. */
static void (*before_fork)(void), (*in_parent)(void), (*in_child)(void);
static void run_before_fork(void) { if (before_fork) before_fork(); }
static void run_in_parent(void) { if (in_parent) in_parent(); }
static void run_in_child(void) { if (in_child) in_child(); }
static void register_handlers(void) { pthread_atfork(run_before_fork, run_in_parent, run_in_child); }
#ifdef __GLIBC__
__attribute__((used, section(".preinit_array"))) static void (*const early)(void) = register_handlers;
#else
__attribute__((constructor)) static void early(void) { register_handlers(); }
#endif

static void attach_again(void) { attach(segment); }
static void detach_first(void) { OK(shmdt(memory)); }
static void expect_four(void) { ATTACHED(4); }

TEST(what_fork_handlers_attach_and_detach_is_counted_on_the_right_side) {
    create_and_attach(PAGE);
    before_fork = attach_again, in_parent = expect_four;
    KILL(SPAWN(linger()));
    before_fork = NULL, in_parent = attach_again;
    pid_t child = SPAWN(linger());
    ATTACHED(5);
    KILL(child);
    in_parent = NULL, in_child = detach_first;
    IN_CHILD(ATTACHED(5));
    in_child = NULL, before_fork = detach_first;
    child = SPAWN(linger());
    ATTACHED(4);
    KILL(child);
    ATTACHED(2);
}

static sigjmp_buf outside;
static void jump_out(int signal) { siglongjmp(outside, signal); }

TEST(a_jump_out_of_fork_leaves_the_count_right) {
    SKIP_UNLESS(GLIBC_SINCE(28) || !GLIBC_SINCE(0), "glibc before 2.28 then hangs in exit");
    create_and_attach(PAGE);
    handle(SIGALRM, jump_out, 0);
    static long round;
    for (round = 0; round < 30; round++) {
        if (!sigsetjmp(outside, 1)) {
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20 + 13 * round}, NULL);
            for (;;) if (!fork()) _exit(0);
        }
        ignore_children();
        ATTACHED(1);
    }
    IN_CHILD(ATTACHED(2); OK(shmdt(memory)));
    OK(shmctl(segment, IPC_RMID, NULL));
    OK(shmdt(memory));
    IS_GONE();
}

static atomic_bool is_done;

static void *attach_and_detach(void *unused) {
    while (!is_done) ASSERT(shmdt(shmat(segment, NULL, 0)) == 0);
    return unused;
}

/* The parent has none attached while each child counts. */
TEST(a_child_is_counted_for_what_another_thread_was_attaching_or_detaching) {
    segment = new_segment(PAGE);
    atomic_bool *may_count = shared_page();
    REPEAT(round, 40) {
        is_done = *may_count = false;
        pthread_t thread = start_thread(attach_and_detach, NULL);
        usleep(300);
        pid_t child = SPAWN(
            UNTIL(*may_count);
            char *maps = read_file("/proc/self/maps");
            ATTACHED(strstr(maps, "/SYSV") || strstr(maps, "/segment.")));
        is_done = true;
        join(thread);
        *may_count = true;
        REAP(child);
    }
}

TEST(a_child_does_not_get_what_madv_dontfork_keeps_from_it) {
    create_and_attach(64 * PAGE);
    char *partly = attach(segment);
    OK(madvise(memory, 64 * PAGE, MADV_DONTFORK));
    OK(madvise(partly + 5 * PAGE, 59 * PAGE, MADV_DONTFORK));
    int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    IN_CHILD(
        EQUAL(syscall(SYS_mmap, memory, PAGE, PROT_READ, fixed, -1, 0), memory);
        EQUAL(mmap(partly + 5 * PAGE, PAGE, PROT_READ, fixed, -1, 0), partly + 5 * PAGE);
        long before = attachments(segment);
        FAILS(shmdt(memory), EINVAL);
        OK(shmdt(partly));
        ATTACHED(before - 1);
        FAILS(msync(partly + 4 * PAGE, PAGE, MS_ASYNC), ENOMEM);
        CHECK(*memory == 0 && partly[5 * PAGE] == 0));
}

TEST(a_child_keeps_the_neighbours_of_what_it_does_not_get) {
    enum { COUNT = 8, WITHHELD = 0xb1 };
    create_and_attach(PAGE);
    char *row = map(COUNT * PAGE, PROT_NONE, MAP_PRIVATE);
    REPEAT(i, COUNT) {
        EQUAL(shmat(segment, row + i * PAGE, SHM_REMAP), row + i * PAGE);
        if (WITHHELD >> i & 1) OK(madvise(row + i * PAGE, PAGE, MADV_DONTFORK));
    }
    IN_CHILD(
        long before = attachments(segment);
        REPEAT(i, COUNT) EQUAL(shmdt(row + i * PAGE), -(WITHHELD >> i & 1));
        ATTACHED(before - 4));
    ATTACHED(1 + COUNT);
}

static int linger_in_clone(void *unused) { (void)unused; linger(); }

TEST(children_of_clone_count_too) {
    create_and_attach(PAGE);
    pid_t first = OK(clone(linger_in_clone, (char *)map(MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE) + MIB, SIGCHLD, NULL));
    ATTACHED(2);
    pid_t second = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (!second) linger();
    ATTACHED(3);
    KILL(first);
    KILL(second);
    ATTACHED(1);
}

static void detach_and_leave(int signal) {
    (void)signal;
    OK(shmdt(memory));
    ATTACHED(1);
    _exit(0);
}

TEST(a_handler_can_detach_before_the_child_has_left_fork) {
    create_and_attach(PAGE);
    handle(SIGUSR1, detach_and_leave, 0);
    REPEAT(round, 50) {
        pid_t child = SPAWN(linger());
        kill(child, SIGUSR1);
        REAP(child);
    }
}

static pid_t raw_fork(void) { return by_instruction(SYS_clone, SIGCHLD, 0, 0); }

TEST(a_child_of_a_raw_clone_detaches_only_its_own) {
    create_and_attach(PAGE);
    pid_t child = raw_fork();
    if (!child) {
        attach(segment);
        ATTACHED(3);
        OK(shmdt(memory));
        ATTACHED(2);
        _exit(0);
    }
    REAP(child);
    ATTACHED(1);
}

TEST(a_mapping_that_outlasts_its_segment_never_shows_a_later_one) {
    atomic_bool *is_replaced = shared_page();
    create_and_attach(PAGE);
    *memory = 7;
    pid_t child = raw_fork();
    if (!child) {
        UNTIL(*is_replaced);
        _exit(*memory != 7);
    }
    OK(shmdt(memory));
    OK(shmctl(segment, IPC_RMID, NULL));
    REPEAT(round, 10) {
        create_and_attach(PAGE);
        EQUAL(*memory, 0);
        *memory = 8;
    }
    *is_replaced = true;
    REAP(child);
}

TEST(small_segments_are_always_fresh) {
    REPEAT(round, 200) {
        size_t size = (1 + round / 3 % 7) * PAGE;
        segment = new_segment(size);
        memory = OK(shmat(segment, NULL, round % 10 ? 0 : SHM_RDONLY));
        REPEAT(i, size) ASSERT(memory[i] == 0);
        char *writable = memset(round % 5 ? memory : attach(segment), 1, size);
        EQUAL(memory[size - 1], 1);
        if (writable != memory) OK(munmap(writable, size));
        OK(shmctl(segment, IPC_RMID, NULL));
        IN_CHILD();
        OK(shmdt(memory));
    }
}

static void count_a_child(void) {
    pid_t child = SPAWN(linger());
    ATTACHED(2);
    KILL(child);
    ATTACHED(1);
    IN_CHILD(ATTACHED(2); OK(shmdt(memory)); ATTACHED(1));
    IN_CHILD(IN_CHILD(ATTACHED(3)); ATTACHED(2));
    ATTACHED(1);
    OK(shmctl(segment, IPC_RMID, NULL));
    OK(shmdt(memory));
    IS_GONE();
}

static void enter_an_empty_root(void) {
    char directory[] = "/tmp/empty-XXXXXX";
    ASSERT(mkdtemp(directory) && chdir(directory) == 0 && rmdir(directory) == 0 && chroot(".") == 0);
}

TEST(children_count_after_chroot) {
    create_and_attach(PAGE);
    enter_an_empty_root();
    count_a_child();
}

TEST(children_count_with_no_free_descriptor) {
    create_and_attach(PAGE);
    set_rlimit(RLIMIT_NOFILE, 3);
    count_a_child();
}

static void *attach_from_thread(void *unused) { (void)unused; return attach(segment); }

TEST(a_chrooted_process_takes_nobody_for_dead) {
    segment = new_segment(PAGE);
    pid_t holder = LINGER(join(start_thread(attach_from_thread, NULL)));
    OK(shmctl(segment, IPC_RMID, NULL));
    enter_an_empty_root();
    ATTACHED(1);
    KILL(holder);
    IS_GONE();
}

TEST(queues_and_sets_grow_after_chroot) {
    int first = new_queue();
    enter_an_empty_root();
    static struct { long type; char text[8192]; } message = {1, ""};
    IN_CHILD(REPEAT(queue, 1000) ASSERT(msgsnd(msgget(IPC_PRIVATE, 0600), &message, 8192, 0) == 0);
             OK(semget(KEY, 30000, CREATE)));
    pid_t children[100];
    int set = OK(semget(KEY, 0, 0));
    EACH(child, children) *child = SPAWN(OK(change(set, 29999, 1, SEM_UNDO)); OK(receive(first, 0, 0)));
    UNTIL(value_of(set, 29999) == LENGTH(children));
    EACH(child, children) OK(send_text(first, 1, "go", 0));
    EACH(child, children) REAP(*child);
    EQUAL(value_of(set, 29999), 0);
}

static bool is_used_at_exit;

__attribute__((destructor)) static void use_at_exit(void) {
    if (is_used_at_exit) ASSERT(attachments(segment) == 1 && *(char *)shmat(segment, NULL, 0) == 7);
}

TEST(a_destructor_can_attach_a_removed_segment) {
    segment = new_segment(PAGE);
    IN_CHILD(*attach(segment) = 7; OK(shmctl(segment, IPC_RMID, NULL)); is_used_at_exit = true; exit(0));
    IS_GONE();
}

TEST(thousands_of_attachments_are_told_apart) {
    static char *all[3000];
    segment = new_segment(3 * PAGE);
    EACH(one, all) *one = attach(segment);
    REPEAT(i, LENGTH(all)) {
        char *one = all[i * 1999 % LENGTH(all)];
        ASSERT((i % 3 == 0 ? shmdt(one) : munmap(one + PAGE, i % 3 * PAGE)) == 0);
    }
    ATTACHED(LENGTH(all));
    IN_CHILD(ATTACHED(2 * LENGTH(all)));
    long detached = 0;
    EACH(one, all) detached += shmdt(*one) == 0;
    EQUAL(detached, LENGTH(all) / 3 * 2);
    ATTACHED(0);
}
