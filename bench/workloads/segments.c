/* The whole life of a shared memory segment. */
#include "workloads.h"

#include <sys/shm.h>

int new_segment(size_t size) {
    int segment = shmget(IPC_PRIVATE, size, 0600);
    CHECK(segment >= 0);
    return segment;
}

static void cycle(size_t size) {
    int segment = new_segment(size);
    volatile char *memory = shmat(segment, NULL, 0);
    CHECK(memory != (void *)-1 && *memory == 0);
    *memory = 1;
    CHECK(shmdt((void *)memory) == 0 && shmctl(segment, IPC_RMID, NULL) == 0);
}

/* One operation creates, attaches, touches, detaches and removes a segment. */
void segment_cycle(char **arguments) {
    long size = number(arguments[0]), segments = number(arguments[1]);
    cycle(size);
    struct cost start = start_clocks();
    for (long segment = 0; segment < segments; segment++) cycle(size);
    report_cost(stop_clocks(start), segments);

    struct shm_info usage;
    CHECK(shmctl(0, SHM_INFO, (struct shmid_ds *)&usage) >= 0 && usage.used_ids == 0);
}
