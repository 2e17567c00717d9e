/* Work whose cost a driver watches from outside: in system calls, or in memory. */
#include "check.h"
#include <dlfcn.h>

ROLE(use_everything) { use_every_mechanism(); }

ROLE(die_inside_a_check) { DIES_OF(SPAWN(OK(raise(SIGKILL))), SIGKILL); }

ROLE(create_queues) { REPEAT(i, arguments[0]) new_queue(); }

/* Fills the first queues with messages of the given size. */
ROLE(fill_queues) {
    static struct { long type; char text[8192]; } message = {.type = 1};
    REPEAT(queue, arguments[0]) {
        REPEAT(i, 16384 / arguments[1]) OK(msgsnd(queue, &message, arguments[1], IPC_NOWAIT));
        FAILS(msgsnd(queue, &message, arguments[1], IPC_NOWAIT), EAGAIN);
    }
}

ROLE(send_and_receive) {
    int queue = new_queue();
    REPEAT(i, arguments[0]) EQUAL(send_text(queue, 1, "uncontended", 0) + receive(queue, 0, 0), 11);
}

ROLE(lock_and_unlock) {
    int set = new_set(1);
    OK(semctl(set, 0, SETVAL, 1));
    REPEAT(i, arguments[0]) EQUAL(change(set, 0, -1, SEM_UNDO) + change(set, 0, 1, SEM_UNDO), 0);
}

/* The second argument says whether to load a library first, which points libc's symbols at us. */
ROLE(open_listings) {
    if (arguments[1]) CHECK(dlopen(NULL, RTLD_NOW));
    REPEAT(i, arguments[0]) OK(close(OK(open("/proc/sysvipc/msg", O_RDONLY))));
}

/* Touches some mebibytes of an 8 GiB segment, removes it, and holds it until its input ends.
 * The input names the call by which to let go. */
ROLE(hold_a_removed_segment) {
    int segment = OK(shmget(IPC_PRIVATE, 8192 * MIB, 0600 | SHM_NORESERVE));
    char *memory = memset(attach(segment), 1, arguments[0] * MIB);
    OK(shmctl(segment, IPC_RMID, NULL));
    puts("holding");
    const char *call = read_rest(STDIN_FILENO, 16);
    if (!strcmp(call, "exit")) exit(0);
    if (!strcmp(call, "_exit")) _exit(0);
    OK(strcmp(call, "munmap") ? shmdt(memory) : munmap(memory, 8192 * MIB));
    raise(SIGKILL); /* So that only the call can have freed it. */
}

ROLE(look_up_a_segment) { FAILS(shmget(KEY, 0, 0), ENOENT); }

/* Puts a page of its own right after each mapping of the file whose path ends in `suffix`. */
static int fence_in(const char *suffix) {
    int mappings = 0;
    char *rest = read_file("/proc/self/maps");
    for (char *line; (line = strsep(&rest, "\n"));) {
        if (strlen(line) < strlen(suffix) || strcmp(strchr(line, 0) - strlen(suffix), suffix)) continue;
        void *end = (void *)strtoul(strchr(line, '-') + 1, NULL, 16);
        mmap(end, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
        mappings++;
    }
    return mappings;
}

/* Grows the namespace while its mappings cannot, and prints how many there came to be. */
ROLE(grow_with_no_room_to_spread) {
    enum { QUEUES = 20000 };
    int set = new_set(1);
    OK(change(set, 0, 1, SEM_UNDO));
    REPEAT(i, QUEUES) {
        if (i % 100 == 0) fence_in("/state");
        OK(send_text(new_queue(), 1, text("%ld", i), 0));
        /* This one is rolled back, through whichever mapping it was made in. */
        FAILS(SEMOP(set, {0, 1, SEM_UNDO}, {0, -5, IPC_NOWAIT}), EAGAIN);
    }
    REPEAT(i, QUEUES) RECEIVES(i, 0, IPC_NOWAIT, text("%ld", i));
    EQUAL(value_of(set, 0), 1);
    printf("%d\n", fence_in("/state"));
}
