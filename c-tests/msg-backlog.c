/* Queues that hold far more than the default limit allows.
 *
 * The roles are for shim-tests/tests/backlogs.rs, which runs them in a /dev/shm of 64 MiB. */
#include "check.h"
#include <sys/statvfs.h>

enum { LONGEST = 200000 };

static struct { long type; unsigned char text[LONGEST]; } message;

static void raise_limits(long queue_bytes) {
    OK(set_sysctl("msgmax", text("%d", LONGEST)));
    OK(set_sysctl("msgmnb", text("%ld", queue_bytes)));
}

static int put(int queue, long type, size_t size) {
    message.type = type;
    return msgsnd(queue, &message, size, IPC_NOWAIT);
}

static long take(int queue, long type, int flags) {
    return msgrcv(queue, &message, LONGEST, type, IPC_NOWAIT | flags);
}

/* The kernel's run gives the digests that the shim's must match. Type 1 is seldom asked for, so its
 * messages stay behind, thinly spread, while the backlog swells and shrinks around them. */
TEST(a_swelling_and_shrinking_backlog_keeps_every_message_in_order) {
    raise_limits(2 * MIB);
    int queue = new_queue();
    unsigned long digest = 0;
    REPEAT(step, 60000) {
        bool filling = step / 3000 % 2 == 0;
        if (random() % 4 < (filling ? 3 : 1)) {
            size_t size = random() % 500 ? random() % (random() % 20 ? 100 : 9000) : random() % LONGEST;
            memset(message.text, step, size);
            digest = digest * 31 + put(queue, random() % 30 ? 2 + random() % 5 : 1, size);
        } else {
            long choice = random() % 200;
            long size = choice == 0   ? take(queue, 0, 0)
                        : choice == 1 ? take(queue, -3, 0)
                        : choice < 80 ? take(queue, 1, MSG_EXCEPT)
                                      : take(queue, 2 + choice % 5, 0);
            digest = digest * 31 + size;
            if (size > 0) digest += message.type * message.text[0] + message.text[size - 1];
        }
        if (step % 6000 == 0) printf("%lx with %lu queued\n", digest, queue_status(queue).msg_qnum);
    }
    for (long size; (size = take(queue, 0, 0)) >= 0;) digest = digest * 31 + size + message.type;
    printf("%lx\n", digest);
}

static void fill_with(long number, size_t size) {
    memset(message.text, number, size);
    memcpy(message.text, &number, sizeof number);
}

static size_t size_of(long number) { return sizeof number + number * 7919 % (number % 50 ? 200 : 70000); }

/* Every hundredth message is left behind until the end, so the receivers compact as senders go on. */
TEST(streams_through_a_growing_backlog_lose_and_reorder_nothing) {
    enum { COUNT = 20000, STREAMS = 2, LEFT = 100 };
    raise_limits(32 * MIB);
    int queue = new_queue();
    pid_t children[2 * STREAMS];
    REPEAT(stream, STREAMS) {
        children[2 * stream] = SPAWN(REPEAT(number, COUNT) {
            fill_with(number, size_of(number));
            message.type = 1 + stream + (number % LEFT == 1 ? STREAMS : 0);
            ASSERT(msgsnd(queue, &message, size_of(number), 0) == 0);
        });
        children[2 * stream + 1] = SPAWN(REPEAT(late, 2) REPEAT(number, COUNT) {
            if ((number % LEFT == 1) != late) continue;
            size_t size = msgrcv(queue, &message, LONGEST, 1 + stream + late * STREAMS, 0);
            ASSERT(size == size_of(number) && !memcmp(message.text, &number, sizeof number));
            ASSERT(size == sizeof number || message.text[size - 1] == (unsigned char)number);
        });
    }
    EACH(child, children) REAP(*child);
    EQUAL(queue_status(queue).msg_qnum, 0);
}

/* ---- Memory ---- */

static void print_use(void) {
    struct statvfs space;
    ASSERT(statvfs("/dev/shm", &space) == 0);
    printf("%ld\n", (long)((space.f_blocks - space.f_bfree) * space.f_frsize / MIB));
}

/* Sends messages of SIZE bytes until one is refused, and prints how many mebibytes that was. */
ROLE(fill_the_store) {
    raise_limits(100 * MIB);
    long queue = new_queue(), count = 0;
    while (put(queue, 1, arguments[0]) == 0) count++;
    EQUAL(errno, ENOMEM);
    printf("%ld\n", count * arguments[0] / MIB);
    REPEAT(i, count) ASSERT(take(queue, 0, 0) == arguments[0]);
}

/* Queues 40 MiB, and receives all but every Nth message, counting from message FIRST. */
ROLE(leave_a_few) {
    enum { SIZE = 1024, COUNT = 40 * MIB / SIZE };
    raise_limits(100 * MIB);
    int queue = new_queue();
    REPEAT(i, COUNT) ASSERT(put(queue, i % arguments[0] == arguments[1] ? 1 : 2, SIZE) == 0);
    while (take(queue, 2, 0) == SIZE) {}
    print_use();
}

/* Passes 100 MiB through a queue in which one message of every thousand stays. */
ROLE(flow_past_stragglers) {
    raise_limits(100 * MIB);
    int queue = new_queue();
    REPEAT(i, 100 * 1024) {
        ASSERT(put(queue, i % 1000 ? 2 : 1, 1024) == 0);
        take(queue, 2, 0);
    }
    print_use();
}

/* Gives COUNT queues a message of SIZE bytes each, and only then receives them. */
ROLE(drain_many_queues) {
    raise_limits(MIB);
    REPEAT(i, arguments[0]) ASSERT(put(new_queue(), 1, arguments[1]) == 0);
    REPEAT(i, arguments[0]) ASSERT(take(i, 0, 0) == arguments[1]);
    print_use();
}
