/* msgsnd and msgrcv are cancellation points, and semop is not. */
#include "check.h"
#include <sched.h>

static int queue, set;
static atomic_int thread_id, cleanups;

static void clean_up(void *unused) {
    (void)unused;
    ASSERT(change(set, 0, 1, 0) == 0);
    cleanups++;
}

static void *call_for_ever(void *sending) {
    pthread_cleanup_push(clean_up, NULL);
    thread_id = gettid();
    for (;;) ASSERT((sending ? send_text(queue, 1, "text", 0) : receive(queue, 0, 0)) >= 0);
    pthread_cleanup_pop(false);
    return NULL;
}

static pthread_t start_blocked(void *(*run)(void *), long argument) {
    thread_id = 0;
    pthread_t thread = start_thread(run, (void *)argument);
    UNTIL(thread_id);
    asleep(thread_id);
    return thread;
}

static void create(void) { queue = new_queue(), set = new_set(1); }

static void cancel(pthread_t thread) {
    EQUAL(pthread_cancel(thread), 0);
    EQUAL(join(thread), PTHREAD_CANCELED);
}

TEST(a_cancelled_sleeper_cleans_up_and_leaves_the_queue) {
    create();
    cancel(start_blocked(call_for_ever, false));
    OK(send_text(queue, 1, "unclaimed", 0));
    OK(set_capacity(queue, 9));
    cancel(start_blocked(call_for_ever, true));
    RECEIVES(queue, 0, IPC_NOWAIT, "unclaimed");
    FAILS(receive(queue, 0, IPC_NOWAIT), ENOMSG);
    CHECK(cleanups == 2 && value_of(set, 0) == 2);
}

TEST(cancellation_may_race_with_any_part_of_a_call) {
    enum { ROUNDS = 1500 };
    create();
    OK(set_capacity(queue, 40));
    REPEAT(round, ROUNDS) {
        pthread_t threads[] = {start_thread(call_for_ever, NULL), start_thread(call_for_ever, &queue)};
        if (round % 3) usleep(round % 200);
        cancel(threads[round % 2]);
        cancel(threads[1 - round % 2]);
        struct msqid_ds status = queue_status(queue);
        EQUAL(status.msg_cbytes, 4 * status.msg_qnum);
    }
    EQUAL(cleanups, 2 * ROUNDS);
    while (receive(queue, 0, IPC_NOWAIT) >= 0) {}
    OK(send_text(queue, 1, "unclaimed", 0));
    RECEIVES(queue, 0, IPC_NOWAIT, "unclaimed");
}

static void *call_with_a_request_pending(void *sending) {
    pthread_cancel(pthread_self());
    OK(change(set, 0, 1, 0));
    OK(msgget(IPC_PRIVATE, 0600));
    OK(shmdt(attach(new_segment(1))));
    if (sending) send_text(queue, 1, "never", IPC_NOWAIT);
    else receive(queue, 0, IPC_NOWAIT);
    return NULL;
}

TEST(a_pending_request_acts_only_on_entry_to_msgsnd_or_msgrcv) {
    create();
    OK(send_text(queue, 1, "stays", 0));
    REPEAT(sending, 2) {
        EQUAL(join(start_thread(call_with_a_request_pending, (void *)sending)), PTHREAD_CANCELED);
        EQUAL(queue_status(queue).msg_qnum, 1);
    }
}

enum { IN_SEMOP, IN_SEMOP_DISABLED, IN_MSGRCV_DISABLED, WAITS };
static atomic_bool has_returned;

static void *wait_once(void *kind) {
    int type;
    if ((long)kind != IN_SEMOP) pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    thread_id = gettid();
    long result = (long)kind == IN_MSGRCV_DISABLED ? receive(queue, 0, 0) : change(set, 0, -1, 0);
    long error = result < 0 ? errno : 0;
    has_returned = true;
    pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &type);
    ASSERT(type == PTHREAD_CANCEL_DEFERRED);
    while (has_returned) sched_yield();
    return (void *)error;
}

/* glibc before 2.41 sends no signal for a deferred request. Later ones do unless the thread has
 * disabled cancellation, and musl always does. */
TEST(a_request_interrupts_a_wait_that_it_cannot_cancel_if_libc_sends_a_signal) {
    REPEAT(kind, WAITS) {
        create();
        pthread_t thread = start_blocked(wait_once, kind);
        EQUAL(pthread_cancel(thread), 0);
        UNTIL(has_returned || state_of(thread_id) == 'S');
        OK(kind == IN_MSGRCV_DISABLED ? send_text(queue, 1, "wanted", 0) : change(set, 0, 1, 0));
        UNTIL(has_returned);
        has_returned = false;
        long error = (long)join(thread);
#if defined __GLIBC__
        EQUAL(error, GLIBC_SINCE(41) && kind == IN_SEMOP ? EINTR : 0);
#else
        EQUAL(error, EINTR);
#endif
        EQUAL(value_of(set, 0) + queue_status(queue).msg_qnum, error != 0);
    }
}

#if GLIBC_SINCE(41) || !defined __GLIBC__
static void *test_after_each_interruption(void *unused) {
    thread_id = gettid();
    while (change(set, 0, -1, 0) < 0 && errno == EINTR) pthread_testcancel();
    return unused;
}

TEST(the_request_is_pending_by_the_time_that_it_interrupts_semop) {
    create();
    REPEAT(round, 100) cancel(start_blocked(test_after_each_interruption, 0));
    EQUAL(semctl(set, 0, GETNCNT), 0);
}
#endif

static void *wait_after_the_request(void *unused) {
    OK(change(set, 0, 1, 0));
    thread_id = gettid();
    while (!has_returned) sched_yield();
    /* This system call has the kernel deliver libc's signal, if it has not yet. */
    sched_yield();
    FAILS(semtimedop(set, &(struct sembuf){0, -2, 0}, 1, &(struct timespec){0, 1000000}), EAGAIN);
    return unused;
}

TEST(a_request_between_two_calls_does_not_interrupt_the_second) {
    create();
    pthread_t thread = start_thread(wait_after_the_request, NULL);
    UNTIL(thread_id);
    EQUAL(pthread_cancel(thread), 0);
    has_returned = true;
    EQUAL(join(thread), NULL);
}
