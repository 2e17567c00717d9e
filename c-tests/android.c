/* What Android's programs do and others do not. The cases run on every C library that can. */
#include "check.h"
#include <dlfcn.h>
#include <sys/prctl.h>

#ifdef __aarch64__
/* Android's allocator puts this tag in the top byte of each pointer that it returns. */
#define TAGGED(pointer) ((typeof(pointer))((uintptr_t)(pointer) | 0xb4UL << 56))

TEST(a_pointer_may_carry_a_tag) {
    enum { SET_TAGGED_ADDR_CTRL = 55, TAGGED_ADDR_ENABLE = 1 };
    SKIP_UNLESS(!prctl(SET_TAGGED_ADDR_CTRL, TAGGED_ADDR_ENABLE, 0, 0, 0), "needs Linux 5.4");
    int queue = new_queue(), set = new_set(1);
    struct message sent = {1, "tagged"}, received = {0};
    struct sembuf post = {0, 1, 0};
    struct semid_ds status;
    OK(msgsnd(queue, TAGGED(&sent), sizeof sent.text, 0));
    OK(msgrcv(queue, TAGGED(&received), sizeof received.text, 0, 0));
    SAME_TEXT(received.text, "tagged");
    OK(semop(set, TAGGED(&post), 1));
    OK(semctl(set, 0, IPC_STAT, TAGGED(&status)));
    CHECK(status.sem_nsems == 1 && value_of(set, 0) == 1);
    FAILS(semop(set, TAGGED((struct sembuf *)NULL), 1), EFAULT);
}
#endif

static void *post_once(void *set) {
    ASSERT(change((long)set, 0, 1, 0) == 0);
    return NULL;
}

static long resident_pages(void) { return atol(strchr(read_file("/proc/self/statm"), ' ')); }

TEST(threads_that_have_ended_leave_no_memory_behind) {
    enum { THREADS = 100 };
    long set = new_set(1);
    REPEAT(i, THREADS) join(start_thread(post_once, (void *)set));
    long before = resident_pages();
    REPEAT(i, THREADS) join(start_thread(post_once, (void *)set));
    CHECK(resident_pages() - before < THREADS / 2);
    EQUAL(value_of(set, 0), 2 * THREADS);
}

#ifdef __BIONIC__
/* On the kernel there are no such names, and the plain functions stand in for them. */
#define TERMUX(function)                                                                  \
    ((typeof(&function))(getenv("SYSVSHIM_NAMESPACE") ? dlsym(RTLD_DEFAULT, "libandroid_" #function) \
                                                      : function))

TEST(termuxs_names_reach_the_same_objects) {
    struct message message = {1, "termux"};
    struct sembuf post = {0, 1, 0};
    int queue = OK(TERMUX(msgget)(KEY, CREATE)), set = OK(TERMUX(semget)(KEY, 1, CREATE));
    int segment = OK(TERMUX(shmget)(KEY, 1, CREATE));
    EACH(kind, mechanisms) OK(kind->get(KEY, 0));
    OK(TERMUX(msgsnd)(queue, &message, 6, 0));
    EQUAL(TERMUX(msgrcv)(queue, &message, 6, 0, 0), 6);
    OK(TERMUX(msgctl)(queue, IPC_RMID, NULL));
    OK(TERMUX(semctl)(set, 0, SETVAL, 1));
    OK(TERMUX(semop)(set, &post, 1));
    OK(TERMUX(semtimedop)(set, &post, 1, NULL));
    EQUAL(value_of(set, 0), 3);
    void *memory = OK(TERMUX(shmat)(segment, NULL, 0));
    EQUAL(attachments(segment), 1);
    OK(TERMUX(shmdt)(memory));
    OK(TERMUX(shmctl)(segment, IPC_RMID, NULL));
    FAILS(shmget(KEY, 0, 0), ENOENT);
}

const int keeps_crash_handlers = true;

TEST(the_loaders_crash_handler_sees_only_the_programs_own_faults) {
    struct sigaction before, after;
    OK(sigaction(SIGSEGV, NULL, &before));
    int queue = new_queue();
    char *guard = map(PAGE, PROT_NONE, MAP_PRIVATE);
    FAILS(msgsnd(queue, guard, 1, 0), EFAULT);
    OK(sigaction(SIGSEGV, NULL, &after));
    CHECK(before.sa_handler != SIG_DFL && after.sa_handler == before.sa_handler);
    DIES_OF(SPAWN(close(STDERR_FILENO); *(volatile char *)guard = 1), SIGSEGV);
}

int sigaction64(int signal, const struct sigaction *action, struct sigaction *old);

static void post_from_handler(int signal) { post_once((void *)(long)semget(signal, 0, 0)); }

TEST(a_handler_from_sigaction64_interrupts_a_wait_and_may_call) {
    int set = OK(semget(SIGUSR1, 2, CREATE));
    struct sigaction action = {.sa_handler = post_from_handler, .sa_flags = SA_RESTART}, old;
    OK(sigaction64(SIGUSR1, &action, NULL));
    OK(sigaction64(SIGUSR1, NULL, &old));
    CHECK(old.sa_handler == post_from_handler && old.sa_flags == SA_RESTART);
    pid_t waiter = BLOCK(FAILS(change(set, 1, -1, 0), EINTR));
    OK(kill(waiter, SIGUSR1));
    REAP(waiter);
    EQUAL(value_of(set, 0), 1);
}

TEST(a_probe_finds_no_function_that_bionic_lacks) {
    const char *names[] = {"pthread_cancel", "openat2", "dlmopen", "__errno_location", "__xstat"};
    EACH(name, names) JUDGE(!dlsym(RTLD_DEFAULT, *name), "%s is defined", *name);
}
#endif
