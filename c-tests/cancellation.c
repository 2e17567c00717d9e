/* msgsnd and msgrcv are cancellation points, and semop is not. */
#include "check.h"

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

#ifdef __GLIBC__ /* musl's request is a signal, which interrupts the kernel's calls. */
static void *finish_the_wait(void *on_queue) {
    int type;
    thread_id = gettid();
    if (on_queue) {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
        RECEIVES(queue, 0, 0, "wanted");
    } else {
        OK(change(set, 0, -1, 0));
    }
    pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &type);
    EQUAL(type, PTHREAD_CANCEL_DEFERRED);
    return NULL;
}

TEST(semop_and_a_thread_that_disabled_cancellation_keep_waiting) {
    create();
    REPEAT(on_queue, 2) {
        pthread_t thread = start_blocked(finish_the_wait, on_queue);
        EQUAL(pthread_cancel(thread), 0);
        asleep(thread_id);
        OK(on_queue ? send_text(queue, 1, "wanted", 0) : change(set, 0, 1, 0));
        EQUAL(join(thread), NULL);
    }
}
#endif
