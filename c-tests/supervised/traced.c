/* What a tracer could get wrong. These cases are meant for a supervised program. */
#include "../check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

static atomic_long handled;
static void count(int signal) { (void)signal; handled++; }

TEST(an_ignored_signal_neither_ends_a_wait_nor_costs_its_place) {
    int set = new_set(1), signals[] = {SIGCHLD, SIGWINCH, SIGUSR1};
    signal(SIGUSR1, SIG_IGN);
    pid_t first = BLOCK(OK(change(set, 0, -1, 0))), second = BLOCK(OK(change(set, 0, -1, 0)));
    EACH(ignored, signals) {
        OK(kill(first, *ignored));
        UNTIL(strstr(read_file(text("/proc/%d/status", first)), "ShdPnd:\t0000000000000000"));
        asleep(first);
    }
    OK(change(set, 0, 1, 0));
    REAP(first);
    OK(change(set, 0, 1, 0));
    REAP(second);
}

TEST(a_stop_ends_semop_but_not_msgrcv) {
    int set = new_set(1), queue = new_queue(), status;
    pid_t children[] = {BLOCK(FAILS(change(set, 0, -1, 0), EINTR)), BLOCK(RECEIVES(queue, 0, 0, "late"))};
    EACH(child, children) {
        OK(kill(*child, SIGSTOP));
        CHECK(waitpid(*child, &status, WUNTRACED) == *child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
    }
    OK(send_text(queue, 1, "late", 0));
    EQUAL(queue_status(queue).msg_qnum, 1);
    EACH(child, children) {
        OK(kill(*child, SIGCONT));
        REAP(*child);
    }
}

/* Each call is one of a counted series, so a lost or repeated one shows. */
TEST(no_call_is_lost_or_made_twice_in_a_storm_of_signals) {
    enum { ROUNDS = 150 };
    int there = new_queue(), back = new_queue(), set = new_set(1), segment = new_segment(PAGE);
    handle(SIGUSR1, count, 0);
    pid_t victim = SPAWN(REPEAT(round, ROUNDS) {
        struct message message;
        while (msgrcv(there, &message, 0, 0, 0) < 0) ASSERT(errno == EINTR);
        ASSERT(message.type == round + 1 && change(set, 0, 1, 0) == 0);
        long *shared = shmat(segment, NULL, 0);
        ASSERT(shared != (void *)-1 && attachments(segment) == 1 && (*shared)++ == round && shmdt(shared) == 0);
        ASSERT(msgsnd(back, &message, 0, IPC_NOWAIT) == 0);
    } linger());
    pid_t storm = SPAWN(for (unsigned turn = 0;; turn++) {
        kill(victim, (int[]){SIGUSR1, SIGSTOP, SIGUSR1, SIGCONT, SIGWINCH, SIGUSR1, SIGUSR1}[turn % 7]);
        usleep(turn % 200);
    });
    REPEAT(round, ROUNDS) {
        /* Some rounds find the victim asleep. */
        usleep(round % 4 * 700);
        OK(send_text(there, round + 1, "", 0));
        OK(receive(back, round + 1, 0));
    }
    KILL(storm);
    KILL(victim);
    EQUAL(value_of(set, 0), ROUNDS);
    EQUAL(queue_status(there).msg_qnum + queue_status(back).msg_qnum, 0);
}

static atomic_int waiter;

static void *wait_for_a_message(void *queue) {
    waiter = syscall(SYS_gettid);
    receive((long)queue, 0, 0);
    return NULL;
}

static void *exec_once_the_leader_waits(void *unused) {
    UNTIL(waiter);
    asleep(waiter);
    exec_sleep();
    return unused;
}

TEST(a_thread_that_execs_ends_the_waits_of_the_others) {
    long queue = new_queue(), set = new_set(1);
    pid_t child = running_sleep(SPAWN(
        OK(change(set, 0, 1, SEM_UNDO));
        start_thread(exec_once_the_leader_waits, NULL);
        wait_for_a_message((void *)queue)));
    OK(send_text(queue, 1, "kept", 0));
    RECEIVES(queue, 0, IPC_NOWAIT, "kept");
    EQUAL(value_of(set, 0), 1);
    KILL(child);
    EQUAL(value_of(set, 0), 0);
}

/* Both kinds of call are one process's. */
ROLE(mix_libc_and_instructions) {
    int set = new_set(1);
    pid_t child = LINGER(
        OK(change(set, 0, 30000, SEM_UNDO));
        OK(change(set, 0, -30000, 0));
        /* An adjustment of its own would have room for this. */
        EQUAL(by_instruction(SYS_semop, set, (long)&(struct sembuf){0, 30000, SEM_UNDO}, 1), -ERANGE);
        EQUAL(by_instruction(SYS_semop, set, (long)&(struct sembuf){0, 5, SEM_UNDO}, 1), 0);
        EQUAL(semctl(set, 0, GETPID), getpid());
        OK(change(set, 0, 30002, 0)));
    KILL(child);
    EQUAL(value_of(set, 0), 2);
}

/* The first call with SEM_UNDO and the later ones take different ways. */
TEST(a_sleeper_gets_a_lock_that_its_dead_holder_took_many_times) {
    int set = new_set(2);
    OK(semctl(set, 0, SETALL, (unsigned short[]){1, 1}));
    pid_t holder = LINGER(REPEAT(i, 7) REPEAT(number, 2) OK(change(set, number, i % 2 ? 1 : -1, SEM_UNDO)));
    EQUAL(semctl(set, 1, GETPID), holder);
    pid_t sleeper = BLOCK(OK(change(set, 1, -1, 0)));
    KILL(holder);
    REAP(sleeper);
    EQUAL(value_of(set, 0), 1);
    EQUAL(value_of(set, 1), 0);
}

TEST(a_segment_can_be_attached_after_a_change_of_user) {
    NEEDS_REAL_ROOT();
    int open = OK(shmget(IPC_PRIVATE, PAGE, 0666)), closed = new_segment(PAGE);
    IN_CHILD(become(NOBODY, NOBODY); *attach(open) = 7; FAILS(shmat(closed, NULL, 0), EACCES));
    EQUAL(*attach(open), 7);
}

TEST(a_child_does_not_inherit_what_is_kept_from_forks) {
    int segment = new_segment(PAGE);
    char *memory = attach(segment);
    OK(madvise(memory, PAGE, MADV_DONTFORK));
    IN_CHILD(EQUAL(attachments(segment), 1); FAILS(shmdt(memory), EINVAL));
}

TEST(a_buffer_may_end_at_the_last_byte_that_is_mapped) {
    enum { COUNT = 20000 };
    size_t size = (COUNT * sizeof(short) / PAGE + 1) * PAGE;
    char *end = (char *)map(size + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE) + size;
    unsigned short *values = (unsigned short *)end - COUNT;
    int set = new_set(COUNT), queue = new_queue();
    OK(mprotect(end, PAGE, PROT_NONE));
    REPEAT(i, COUNT) values[i] = i;
    FAILS(semctl(set, 0, SETALL, values + 1), EFAULT);
    OK(semctl(set, 0, SETALL, values));
    FAILS(semctl(set, 0, GETALL, values + 1), EFAULT);
    OK(semctl(set, 0, GETALL, values));
    REPEAT(i, COUNT) ASSERT(values[i] == i);
    struct message *message = (struct message *)end - 1;
    message->type = 1;
    OK(msgsnd(queue, message, sizeof message->text, 0));
    FAILS(msgsnd(queue, message, sizeof message->text + 1, 0), EFAULT);
    FAILS(msgsnd(queue, message, 1L << 40, 0), EINVAL);
    EQUAL(msgrcv(queue, message, LONG_MAX, 0, 0), sizeof message->text);
}

static void filter(int call, unsigned verdict) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1),
        BPF_STMT(BPF_RET, verdict), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    ASSERT(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    ASSERT(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(code), code}));
}

TEST(a_programs_own_filter_works_as_it_would_untraced) {
    handle(SIGSYS, count, 0);
    filter(SYS_getpgid, SECCOMP_RET_TRAP);
    filter(SYS_getsid, SECCOMP_RET_TRACE);
    getpgid(0);
    EQUAL(handled, 1);
    FAILS(getsid(0), ENOSYS);
    use_every_mechanism();
}

/* Waits in msgrcv, with a segment attached and an adjustment held, once it has printed a line. */
ROLE(hold_and_wait) {
    signal(SIGTSTP, SIG_DFL); /* Whoever started the tests may ignore it. */
    OK(change(new_set(1), 0, 1, SEM_UNDO));
    attach(new_segment(PAGE));
    int queue = new_queue();
    printf("%d\n", getpid());
    receive(queue, 0, 0);
}

/* Leaves a daemon behind, which makes its first call when its input ends. */
ROLE(leave_a_daemon) {
    SPAWN(setsid(); close(STDERR_FILENO); getchar(); use_every_mechanism(); printf("%ld failures\n", (long)tally->failures));
}

/* Waits for every child that it has, as a container's first process does. */
ROLE(outwait_all_children) {
    use_every_mechanism();
    SPAWN();
    OK(wait(NULL));
    FAILS(waitpid(-1, NULL, WNOHANG), ECHILD);
}

/* Starts again under a filter that traps what Android's does. */
ROLE(start_as_on_android) {
    filter(SYS_set_robust_list, SECCOMP_RET_TRAP);
    filter(SYS_get_robust_list, SECCOMP_RET_TRAP);
#ifdef SYS_rseq
    filter(SYS_rseq, SECCOMP_RET_TRAP);
#endif
    exec_role("use_everything", 0, 0);
}

ROLE(use_everything) { use_every_mechanism(); }

/* Starts the build of unshare.c that $CHILD names, which must find the set that is made here. */
ROLE(unshare_and_start_a_child) {
    char *child = getenv("CHILD");
    OK(unshare(CLONE_NEWIPC));
    OK(get_set(KEY, CREATE));
    IN_CHILD(execl(child, child, "expect_set", NULL); _exit(127));
}

/* Goes to a new IPC namespace and back. Then it enters that of process `arguments[0]`. */
ROLE(move_by_setns) {
    int first = open("/proc/self/ns/ipc", O_RDONLY), queue = OK(msgget(KEY, CREATE));
    OK(unshare(CLONE_NEWIPC));
    int second = open("/proc/self/ns/ipc", O_RDONLY), set = OK(get_set(KEY, CREATE));
    OK(setns(first, CLONE_NEWIPC));
    EQUAL(msgget(KEY, 0), queue);
    FAILS(get_set(KEY, 0), ENOENT);
    OK(setns(second, 0));
    EQUAL(get_set(KEY, 0), set);
    OK(setns(open(text("/proc/%ld/ns/ipc", arguments[0]), O_RDONLY), CLONE_NEWIPC));
    FAILS(msgget(KEY, CREATE), EACCES);
}

/* Adds one to the last byte of a large segment, in a child, and prints that byte. */
ROLE(count_in_a_large_segment) {
    int segment = OK(shmget(KEY, 64 * MIB, CREATE));
    char *memory = attach(segment);
    IN_CHILD(EQUAL(attachments(segment), 2); memory[64 * MIB - 1]++);
    printf("count %d\n", memory[64 * MIB - 1]);
    OK(shmdt(memory));
    EQUAL(attachments(segment), 0);
}
