/* Two builds of this file, for different C libraries or processors, work in one namespace. One runs
 * `lead` and the other `follow`, at the same time. */
#include "check.h"

enum { ROUNDS = 2000, SIZE = 100000, ASKED = 1, ANSWERED };

static int queue, set, segment;

static void find_objects(void) {
    queue = OK(msgget(KEY, CREATE));
    set = OK(semget(KEY, 1, CREATE));
    segment = OK(shmget(KEY, SIZE, CREATE));
}

ROLE(lead) {
    find_objects();
    char *memory = attach(segment);
    REPEAT(round, ROUNDS) {
        memory[SIZE - 1] = round;
        ASSERT(send_text(queue, ASKED, "", 0) == 0 && receive(queue, ANSWERED, 0) == 0);
        ASSERT(memory[0] == (char)round);
    }
    EQUAL(value_of(set, 0), 1);
    EQUAL(attachments(segment), 2);
    EQUAL(set_status(set).sem_nsems, 1);
    OK(kill(semctl(set, 0, GETPID), SIGKILL));
    OK(change(set, 0, 0, 0));
    UNTIL(attachments(segment) == 1);
    OK(shmctl(segment, IPC_RMID, NULL));
    OK(shmdt(memory));
    struct shm_info usage;
    OK(shmctl(0, SHM_INFO, (void *)&usage));
    CHECK(usage.used_ids == 0 && usage.shm_tot == 0);
}

/* It ends by being killed. */
ROLE(follow) {
    find_objects();
    char *memory = attach(segment);
    OK(change(set, 0, 1, SEM_UNDO));
    for (;;) {
        ASSERT(receive(queue, ASKED, 0) == 0);
        memory[0] = memory[SIZE - 1];
        ASSERT(send_text(queue, ANSWERED, "", 0) == 0);
    }
}
