/* Asynchronous cancellation ends any call, and no kind of cancellation depends on who runs first. */
#include "check.h"
#include <sched.h>

static int queue, full, set;
static atomic_int thread_id, cleanups;
static atomic_bool may_finish;

static void create(void) {
    queue = new_queue(), full = new_queue(), set = new_set(2);
    OK(set_capacity(full, 0));
}

enum { BLOCKING_CALLS = 4 };

static long block_in(long call) {
    switch (call) {
    case 0: return change(set, 0, -1, 0);
    case 1: return semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &(struct timespec){1000, 0});
    case 2: return receive(queue, 0, 0);
    default: return send_text(full, 1, "never", 0);
    }
}

static void become_asynchronous(void) {
    ASSERT(pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL) == 0);
    thread_id = gettid();
}

static pthread_t start(void *(*run)(void *), long argument) {
    thread_id = 0;
    pthread_t thread = start_thread(run, (void *)argument);
    while (!thread_id) sched_yield();
    return thread;
}

static void dawdle(void *unused) {
    (void)unused;
    FAILS(semtimedop(set, &(struct sembuf){1, -1, 0}, 1, &(struct timespec){0, 1000000}), EAGAIN);
    cleanups++;
    UNTIL(may_finish);
}

static void *block_and_dawdle(void *call) {
    pthread_cleanup_push(dawdle, NULL);
    become_asynchronous();
    block_in((long)call);
    pthread_cleanup_pop(false);
    return NULL;
}

TEST(a_cancelled_sleeper_takes_nothing_while_it_cleans_up) {
    create();
    REPEAT(call, BLOCKING_CALLS) {
        may_finish = false;
        pthread_t thread = start(block_and_dawdle, call);
        asleep(thread_id);
        EQUAL(pthread_cancel(thread), 0);
        UNTIL(cleanups > call);
        EQUAL(semctl(set, 0, GETNCNT), 0);
        OK(change(set, 0, 1, 0));
        OK(send_text(queue, 1, "unclaimed", 0));
        may_finish = true;
        EQUAL(join(thread), PTHREAD_CANCELED);
        OK(change(set, 0, -1, IPC_NOWAIT));
        RECEIVES(queue, 0, IPC_NOWAIT, "unclaimed");
    }
}

#ifdef __GLIBC__ /* musl 1.2.3 runs such a handler on a misaligned stack. */
static void post(void *unused) {
    (void)unused;
    ASSERT(change(set, 1, 1, 0) == 0);
}

static void *call_for_ever(void *blocks) {
    pthread_cleanup_push(post, NULL);
    become_asynchronous();
    for (;;) ASSERT((blocks ? block_in(0) : SEMOP(set, {0, 1, SEM_UNDO}, {0, -1, SEM_UNDO})) == 0);
    pthread_cleanup_pop(false);
    return NULL;
}

TEST(a_clean_up_handler_may_use_the_set_wherever_cancellation_struck) {
    enum { ROUNDS = 400 };
    create();
    REPEAT(round, ROUNDS) {
        pthread_t thread = start(call_for_ever, round % 2);
        EQUAL(pthread_cancel(thread), 0);
        EQUAL(join(thread), PTHREAD_CANCELED);
    }
    CHECK(value_of(set, 0) == 0 && value_of(set, 1) == ROUNDS && semctl(set, 0, GETNCNT) == 0);
}
#endif

#ifdef __GLIBC__ /* musl's request is a signal, which interrupts the kernel's calls. */
static void *wait_with_cancellation_disabled(void *unused) {
    int type;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    become_asynchronous();
    OK(block_in(0));
    pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &type);
    EQUAL(type, PTHREAD_CANCEL_ASYNCHRONOUS);
    return unused;
}

TEST(a_thread_that_disabled_cancellation_keeps_waiting_and_keeps_its_type) {
    create();
    pthread_t thread = start(wait_with_cancellation_disabled, 0);
    asleep(thread_id);
    EQUAL(pthread_cancel(thread), 0);
    asleep(thread_id);
    OK(change(set, 0, 1, 0));
    EQUAL(join(thread), NULL);
}
#endif

static void *send_by_number(void *unused) {
    pthread_cancel(pthread_self());
    ASSERT(syscall(SYS_msgsnd, queue, &(struct message){1, "raw"}, 3L, 0) == 0);
    return unused;
}

TEST(syscall_is_no_cancellation_point) {
    create();
    EQUAL(join(start_thread(send_by_number, NULL)), NULL);
    RECEIVES(queue, 0, IPC_NOWAIT, "raw");
}

static bool take_priority(int priority) {
    return !pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){.sched_priority = priority});
}

static void *block_with_priority(void *call) {
    ASSERT(take_priority(2));
    if (call) thread_id = gettid();
    else become_asynchronous();
    block_in((long)call);
    return NULL;
}

TEST(a_canceller_of_lower_priority_gets_to_finish) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    OK(sched_setaffinity(0, sizeof one, &one));
    /* This ends a thread that spins. */
    set_rlimit(RLIMIT_RTTIME, 500000);
    SKIP_UNLESS(take_priority(1), "needs real-time scheduling");
    create();
    REPEAT(is_deferred, 2) {
        pthread_t thread = start(block_with_priority, 2 * is_deferred);
        asleep(thread_id);
        EQUAL(pthread_cancel(thread), 0);
        EQUAL(join(thread), PTHREAD_CANCELED);
    }
}
