/* A bad pointer gives EFAULT, and the program's own faults stay its own. */
#include "check.h"
#include <setjmp.h>

static int queue, set;

static void create(void) { queue = new_queue(), set = new_set(2), new_segment(1); }

/* The last `size` writable bytes before an inaccessible page. */
static void *before_a_guard(size_t size) {
    char *pages = map(2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    OK(mprotect(pages + PAGE, PAGE, PROT_NONE));
    return pages + PAGE - size;
}

static void *beyond_the_end_of_a_file(void) {
    return OK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0));
}

static void expect_unwritable(void *bad) {
    OK(send_text(queue, 1, "consumed", 0));
    FAILS(msgrcv(queue, bad, 8, 0, 0), EFAULT);
    EQUAL(queue_status(queue).msg_qnum, 0);
    FAILS(semctl(set, 0, GETALL, bad), EFAULT);
    EACH(kind, mechanisms) {
        int commands[] = {IPC_STAT, IPC_INFO, kind->info, kind->stat, kind->stat_any};
        EACH(command, commands) FAILS(kind->control(0, *command, bad), EFAULT);
    }
}

static void expect_unreadable(void *bad) {
    FAILS(msgsnd(queue, bad, 8, 0), EFAULT);
    FAILS(semop(set, bad, 1), EFAULT);
    FAILS(semctl(set, 0, SETALL, bad), EFAULT);
    if (bad) FAILS(semtimedop(set, &(struct sembuf){0, 1, 0}, 1, bad), EFAULT);
    EACH(kind, mechanisms) FAILS(kind->control(0, IPC_SET, bad), EFAULT);
}

static void expect_efault_everywhere(void) {
    void *pointers[] = {NULL, (void *)8, (void *)-4096L, (void *)(1UL << 63), before_a_guard(0),
                        before_a_guard(2), beyond_the_end_of_a_file()};
    EACH(bad, pointers) expect_unreadable(*bad), expect_unwritable(*bad);
    expect_unwritable(map(PAGE, PROT_READ, MAP_PRIVATE));
    CHECK(value_of(set, 0) == 0 && value_of(set, 1) == 0);
}

TEST(every_pointer_argument_is_checked) {
    create();
    expect_efault_everywhere();
    signal(SIGSEGV, SIG_IGN), signal(SIGBUS, SIG_DFL);
    expect_efault_everywhere();
}

TEST(a_message_that_ends_in_a_bad_page_is_not_sent) {
    create();
    long *message = before_a_guard(sizeof *message + 1000);
    *message = 1;
    FAILS(msgsnd(queue, message, 1001, 0), EFAULT);
    pid_t receiver = BLOCK(EQUAL(msgrcv(queue, message, 8192, 0, 0), 1000));
    FAILS(msgsnd(queue, message, 1001, 0), EFAULT);
    OK(msgsnd(queue, message, 1000, 0));
    REAP(receiver);

    receiver = BLOCK(FAILS(msgrcv(queue, NULL, 8192, 0, 0), EFAULT));
    OK(msgsnd(queue, message, 1000, 0));
    REAP(receiver);
    EQUAL(queue_status(queue).msg_qnum, 0);
}

TEST(no_call_touches_a_byte_beyond_its_argument) {
    create();
#define EXACTLY(type) before_a_guard(sizeof(type))
    OK(msgctl(0, IPC_STAT, EXACTLY(struct msqid_ds)));
    OK(msgctl(0, MSG_INFO, EXACTLY(struct msginfo)));
    OK(semctl(0, 0, IPC_STAT, EXACTLY(struct semid_ds)));
    OK(semctl(0, 0, SEM_INFO, EXACTLY(struct seminfo)));
    OK(semctl(0, 0, GETALL, EXACTLY(short[2])));
    OK(semctl(0, 0, SETALL, EXACTLY(short[2])));
    OK(semtimedop(0, EXACTLY(struct sembuf), 1, EXACTLY(struct timespec)));
    OK(shmctl(0, IPC_STAT, EXACTLY(struct shmid_ds)));
    OK(shmctl(0, IPC_INFO, EXACTLY(struct shminfo)));
    OK(shmctl(0, SHM_INFO, EXACTLY(struct shm_info)));
}

static void *volatile fault_address;

static void unprotect(int signal, siginfo_t *info, void *context) {
    CHECK(signal == SIGSEGV && info->si_code == SEGV_ACCERR && context);
    fault_address = info->si_addr;
    OK(mprotect(info->si_addr, PAGE, PROT_READ | PROT_WRITE));
}

static void expect_own_handler_for_own_faults_only(void) {
    fault_address = NULL;
    expect_efault_everywhere();
    EQUAL(fault_address, NULL);
    volatile char *guarded = before_a_guard(0);
    *guarded = 1;
    EQUAL(fault_address, guarded);
}

static const struct sigaction repair = {.sa_sigaction = unprotect, .sa_flags = SA_SIGINFO};

TEST(a_sigsegv_handler_from_before_the_first_call_keeps_working) {
    OK(sigaction(SIGSEGV, &repair, NULL));
    create();
    REPEAT(round, 2) expect_own_handler_for_own_faults_only();
}

TEST(a_sigsegv_handler_from_after_the_first_call_works) {
    struct sigaction old;
    create();
    expect_efault_everywhere();
    OK(sigaction(SIGSEGV, &repair, &old));
    EQUAL(old.sa_handler, SIG_DFL);
    expect_own_handler_for_own_faults_only();
}

TEST(an_unhandled_fault_still_kills) {
    create();
    expect_efault_everywhere();
    set_rlimit(RLIMIT_CORE, 0);
    DIES_OF(SPAWN(*(volatile char *)before_a_guard(0) = 1), SIGSEGV);
    DIES_OF(SPAWN(signal(SIGSEGV, SIG_IGN); *(volatile char *)before_a_guard(0) = 1), SIGSEGV);
    DIES_OF(SPAWN(*(volatile char *)beyond_the_end_of_a_file() = 1), SIGBUS);
    DIES_OF(SPAWN(raise(SIGSEGV)), SIGSEGV);
    pid_t sleeper = BLOCK(receive(queue, 0, 0));
    kill(sleeper, SIGBUS);
    DIES_OF(sleeper, SIGBUS);
}

static sigjmp_buf recovery;
static void recover(int signal) { siglongjmp(recovery, signal); }

static long recurse(long depth) {
    volatile char frame[256];
    frame[0] = 1;
    return depth == LONG_MAX ? 0 : recurse(depth + 1) + frame[0];
}

TEST(a_stack_overflow_reaches_its_handler) {
    static char stack[1 << 16];
    create();
    set_rlimit(RLIMIT_STACK, MIB);
    OK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL));
    handle(SIGSEGV, recover, SA_ONSTACK);
    if (!sigsetjmp(recovery, true)) EQUAL(recurse(0), -1);
    expect_efault_everywhere();
}
