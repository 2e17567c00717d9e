/* Senders and receivers that wait. */
#include "check.h"

static int full_queue(void) {
    int queue = new_queue();
    OK(set_capacity(queue, 4));
    OK(send_text(queue, 1, "full", 0));
    return queue;
}

TEST(a_send_belongs_at_once_to_the_oldest_matching_sleeper) {
    int queue = new_queue();
    pid_t other = BLOCK(RECEIVES(queue, 9, 0, "nine"));
    pid_t first = BLOCK(RECEIVES(queue, -2, 0, "a"));
    pid_t second = BLOCK(RECEIVES(queue, 9, MSG_EXCEPT, "b"));
    pid_t third = BLOCK(RECEIVES(queue, 0, 0, "c"));
    OK(send_text(queue, 2, "a", 0));
    FAILS(receive(queue, 0, IPC_NOWAIT), ENOMSG);
    EQUAL(queue_status(queue).msg_lrpid, first);
    OK(send_text(queue, 2, "b", 0));
    OK(send_text(queue, 2, "c", 0));
    EQUAL(queue_status(queue).msg_qnum, 0);
    REAP(first), REAP(second), REAP(third);
    OK(send_text(queue, 3, "unwanted", 0));
    OK(send_text(queue, 9, "nine", 0));
    REAP(other);
    RECEIVES(queue, 0, 0, "unwanted");
}

TEST(a_message_passes_over_a_sleeper_whose_buffer_is_short) {
    int queue = new_queue();
    struct message message;
    pid_t refused = BLOCK(FAILS(msgrcv(queue, &message, 2, 0, 0), E2BIG));
    pid_t truncating = BLOCK(EQUAL(msgrcv(queue, &message, 2, 0, MSG_NOERROR), 2));
    OK(send_text(queue, 1, "long", 0));
    REAP(refused), REAP(truncating);
    EQUAL(queue_status(queue).msg_qnum, 0);

    refused = BLOCK(FAILS(msgrcv(queue, &message, 2, 0, 0), E2BIG));
    OK(send_text(queue, 1, "long", 0));
    REAP(refused);
    RECEIVES(queue, 0, IPC_NOWAIT, "long");
}

TEST(a_handed_message_survives_removal_of_its_queue) {
    int queue = new_queue();
    pid_t receiver = BLOCK(RECEIVES(queue, 0, 0, "parting"));
    OK(send_text(queue, 1, "parting", 0));
    OK(msgctl(queue, IPC_RMID, NULL));
    REAP(receiver);
}

TEST(a_receive_makes_room_for_a_blocked_sender) {
    int queue = full_queue();
    pid_t sender = BLOCK(OK(send_text(queue, 2, "next", 0)));
    EQUAL(queue_status(queue).msg_qnum, 1);
    RECEIVES(queue, 0, 0, "full");
    REAP(sender);
    RECEIVES(queue, 0, IPC_NOWAIT, "next");
}

TEST(a_message_larger_than_qbytes_waits_for_ipc_set) {
    int queue = full_queue();
    pid_t large = BLOCK(OK(send_text(queue, 1, "too large", 0)));
    pid_t small = BLOCK(OK(send_text(queue, 1, "s", 0)));
    RECEIVES(queue, 0, 0, "full");
    REAP(small);
    RECEIVES(queue, 0, 0, "s");
    asleep(large);
    OK(set_capacity(queue, 9));
    REAP(large);
    RECEIVES(queue, 0, IPC_NOWAIT, "too large");
}

TEST(removal_wakes_every_sleeper_with_eidrm) {
    int queue = full_queue();
    pid_t sleepers[6];
    REPEAT(i, 3) {
        sleepers[i] = BLOCK(FAILS(send_text(queue, 1, "more", 0), EIDRM));
        sleepers[3 + i] = BLOCK(FAILS(receive(queue, 2, 0), EIDRM));
    }
    OK(msgctl(queue, IPC_RMID, NULL));
    new_queue();
    EACH(sleeper, sleepers) REAP(*sleeper);
}

TEST(a_killed_sleeper_neither_takes_nor_sends) {
    int queue = new_queue();
    pid_t doomed = BLOCK(receive(queue, 0, 0)), survivor = BLOCK(RECEIVES(queue, 0, 0, "kept"));
    KILL(doomed);
    OK(send_text(queue, 1, "kept", 0));
    REAP(survivor);

    queue = full_queue();
    KILL(BLOCK(send_text(queue, 1, "lost", 0)));
    RECEIVES(queue, 0, 0, "full");
    FAILS(receive(queue, 0, IPC_NOWAIT), ENOMSG);
}

TEST(many_senders_reach_many_receivers_in_order) {
    enum { PAIRS = 4, MESSAGES = 5000 };
    int queue = new_queue();
    struct { long type, serial; } message;
    pid_t children[2 * PAIRS];
    OK(set_capacity(queue, 10 * sizeof message.serial));
    REPEAT(pair, PAIRS) {
        children[2 * pair] = SPAWN(REPEAT(i, MESSAGES) {
            message.type = 1 + pair, message.serial = i;
            OK(msgsnd(queue, &message, sizeof message.serial, 0));
        });
        children[2 * pair + 1] = SPAWN(REPEAT(i, MESSAGES) {
            OK(msgrcv(queue, &message, sizeof message.serial, 1 + pair, 0));
            EQUAL(message.serial, i);
        });
    }
    EACH(child, children) REAP(*child);
    EQUAL(queue_status(queue).msg_qnum, 0);
}

static long cpu_milliseconds(pid_t process) {
    clockid_t clock;
    struct timespec used;
    ASSERT(clock_getcpuclockid(process, &clock) == 0 && clock_gettime(clock, &used) == 0);
    return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

/* This measures CPU time, which load does not inflate: a spinner would use all that it was given. */
TEST(blocked_calls_use_no_cpu) {
    int queue = full_queue(), set = new_set(2);
    pid_t holder = LINGER(OK(change(set, 1, 1, SEM_UNDO)));
    pid_t sleepers[] = {
        BLOCK(receive(queue, 2, 0)),
        BLOCK(send_text(queue, 1, "more", 0)),
        BLOCK(change(set, 0, -1, 0)),
        BLOCK(change(set, 1, 0, 0)),
    };
    long used = 0;
    EACH(sleeper, sleepers) used -= cpu_milliseconds(*sleeper);
    sleep(2);
    EACH(sleeper, sleepers) used += cpu_milliseconds(*sleeper);
    JUDGE(used < 100, "four sleepers used %ld ms in 2 s", used);
    EACH(sleeper, sleepers) KILL(*sleeper);
    KILL(holder);
}
