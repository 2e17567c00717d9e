/* Fills a namespace that is kept as a fixture, and checks that it is still whole.
 *
 * Stored fixtures hold what `fill` wrote, so what `verify` expects of them must never change. */
#include "check.h"

enum { KEYS = 1500, TYPES = 40, SEMAPHORES = 10, ANYONE = IPC_CREAT | 0666, SEGMENT_SIZE = 12345 };

ROLE(fill) {
    OK(set_sysctl("msgmax", "9000"));
    int queue = OK(msgget(KEY, ANYONE));
    REPEAT(i, TYPES) OK(send_text(queue, 1 + i, text("message %ld", i), 0));
    /* Leaves a gap in the queue, and an index of its types. */
    RECEIVES(queue, 30, 0, "message 29");

    REPEAT(i, KEYS) EQUAL(semget(KEY + 1 + i, 1, ANYONE), i);
    OK(semctl(7, 0, IPC_RMID));
    int set = OK(semget(KEY, SEMAPHORES, ANYONE));
    REPEAT(i, SEMAPHORES) OK(semctl(set, i, SETVAL, 10 * i));

    int segment = OK(shmget(KEY, SEGMENT_SIZE, ANYONE));
    strcpy(attach(segment) + 10000, "stored bytes");
    OK(shmget(KEY + 1, SEGMENT_SIZE, ANYONE));
    OK(set_sysctl("shm_next_id", "98309"));

    /* What the dead leave: a sleeper, an adjustment, and this process's attachment. */
    KILL(BLOCK(receive(queue, 99, 0)));
    OK(change(set, 3, -5, SEM_UNDO));
}

ROLE(verify) {
    SAME_TEXT(get_sysctl("msgmax"), "9000\n");
    int queue = OK(msgget(KEY, 0));
    EQUAL(queue_status(queue).msg_qnum, TYPES - 1);
    RECEIVES(queue, 35, IPC_NOWAIT, "message 34");
    REPEAT(i, TYPES) if (i != 29 && i != 34) RECEIVES(queue, 0, IPC_NOWAIT, text("message %ld", i));
    OK(send_text(queue, 99, "not for the dead", 0));
    RECEIVES(queue, 0, IPC_NOWAIT, "not for the dead");

    REPEAT(i, KEYS) EQUAL(semget(KEY + 1 + i, 1, 0), i == 7 ? -1 : i);
    int set = OK(semget(KEY, SEMAPHORES, 0));
    REPEAT(i, SEMAPHORES) EQUAL(value_of(set, i), 10 * i);
    EQUAL(new_set(1), KEYS + 1);

    int segment = OK(shmget(KEY, 0, 0));
    EQUAL(segment_status(segment).shm_segsz, SEGMENT_SIZE);
    EQUAL(attachments(segment), 0);
    SAME_TEXT(attach(segment) + 10000, "stored bytes");
    SAME_TEXT(attach(OK(shmget(KEY + 1, 0, 0))) + 10000, "");
    EQUAL(new_segment(1), 98309);
}
