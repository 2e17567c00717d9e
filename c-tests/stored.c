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

/* ---- Segments' files, in a store of 8 MiB ---- */

enum { REUSED = KEY, OVERFLOWED, SHARED_WITH_CHILD };

static int written_segment(key_t key, size_t size, const char *contents) {
    int segment = OK(shmget(key, size, ANYONE));
    char *memory = attach(segment);
    strcpy(memory + size - 100, contents);
    OK(shmdt(memory));
    return segment;
}

ROLE(fill_files) {
    /* The second segment gets the first one's file, and the third one's is kept for a later one. */
    OK(shmctl(written_segment(IPC_PRIVATE, 4096, "gone"), IPC_RMID, NULL));
    written_segment(REUSED, 4096, "reused");
    OK(shmctl(written_segment(IPC_PRIVATE, 8192, "gone"), IPC_RMID, NULL));
    written_segment(OVERFLOWED, 16 * MIB, "overflowed");
    int shared = written_segment(SHARED_WITH_CHILD, MIB, "shared");
    int doomed = written_segment(IPC_PRIVATE, 16 * MIB, "gone");
    int left_over = written_segment(IPC_PRIVATE, MIB, "gone");
    pid_t *child = shared_page();
    pid_t user = LINGER(attach(shared); attach(doomed); *child = LINGER());
    OK(shmctl(doomed, IPC_RMID, NULL));
    /* The last user of this one cannot reach its file, and leaves that for another to delete. */
    IN_CHILD(OK(chroot("/var/tmp")); OK(shmctl(left_over, IPC_RMID, NULL)));
    kill(*child, SIGKILL);
    KILL(user);
    /* A call, or the library's part of an exit, would clear up what is to be stored. */
    by_instruction(SYS_exit_group, tally->failures != 0, 0, 0);
}

static void verify_segment(key_t key, size_t size, const char *contents) {
    int segment = OK(shmget(key, 0, 0));
    EQUAL(attachments(segment), 0);
    char *memory = attach(segment);
    SAME_TEXT(memory + size - 100, contents);
    OK(shmdt(memory));
}

ROLE(verify_files) {
    struct shm_info info;
    OK(shmctl(0, SHM_INFO, (void *)&info));
    EQUAL(info.used_ids, 3);
    verify_segment(REUSED, 4096, "reused");
    verify_segment(OVERFLOWED, 16 * MIB, "overflowed");
    verify_segment(SHARED_WITH_CHILD, MIB, "shared");
    /* No new segment gets the file or the bytes of an old one. */
    REPEAT(i, 10) SAME_TEXT(attach(new_segment(4096 << i % 2)) + (4096 << i % 2) - 100, "");
    verify_segment(OVERFLOWED, 16 * MIB, "overflowed");
}
