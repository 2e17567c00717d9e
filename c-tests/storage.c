/* What shim-tests/tests/storage.rs runs in small stores. Each part prints what it found. */
#include "check.h"
#include <sys/statvfs.h>

static long used_kib(const char *path) {
    struct statvfs space;
    ASSERT(statvfs(path, &space) == 0);
    return (space.f_blocks - space.f_bfree) * space.f_frsize >> 10;
}

static void print_use(const char *moment) {
    printf("%s: %ld %ld\n", moment, used_kib("/dev/shm") >> 10, used_kib("/var/tmp") >> 10);
}

/* Creates up to COUNT segments of MEBIBYTES, and only then touches all of them. */
static int fill(int *segments) {
    size_t size = arguments[1] * MIB;
    int count = 0;
    while (count < arguments[0] && (segments[count] = shmget(IPC_PRIVATE, size, 0600)) >= 0) count++;
    printf("%d created%s\n", count, count < arguments[0] ? text(", then %s", errno_name(errno)) : "");
    char *memory[count + 1];
    REPEAT(i, count) memory[i] = attach(segments[i]);
    print_use("attached");
    REPEAT(i, count) memset(memory[i], i + 1, size);
    REPEAT(i, count) IN_CHILD(EQUAL(attach(segments[i])[size - 1], i + 1));
    REPEAT(i, count) OK(shmdt(memory[i]));
    print_use("touched");
    return count;
}

ROLE(fill_and_keep) { fill((int[64]){0}); }

ROLE(fill_and_remove) {
    int segments[64], count = fill(segments);
    REPEAT(i, count) OK(shmctl(segments[i], IPC_RMID, NULL));
    print_use("removed");
}

ROLE(touch_each_before_the_next) {
    int segment, count = 0;
    for (; (segment = shmget(IPC_PRIVATE, 10 * MIB, 0600)) >= 0; count++) memset(attach(segment), 1, 10 * MIB);
    printf("%d created\n", count);
}

ROLE(race_for_room) {
    atomic_int *count = shared_page();
    pid_t racers[4];
    EACH(racer, racers) *racer = SPAWN(
        for (int segment; (segment = shmget(IPC_PRIVATE, MIB, 0600)) >= 0; ++*count)
            memset(shmat(segment, NULL, 0), 1, MIB));
    EACH(racer, racers) REAP(*racer);
    CHECK(*count >= 60 && *count < 64);
}

ROLE(reserve_nothing) {
    REPEAT(i, 3) *attach(OK(shmget(IPC_PRIVATE, 1024 * MIB, 0600 | SHM_NORESERVE))) = 1;
    new_segment(50 * MIB);
}

ROLE(take_the_room_of_the_dead) {
    REPEAT(round, 3) {
        pid_t holder = LINGER(int segment = new_segment(50 * MIB); memset(attach(segment), 1, 50 * MIB);
                              OK(shmctl(segment, IPC_RMID, NULL)));
        KILL(holder);
    }
}

ROLE(attach_the_first) { puts(shmat(0, NULL, arguments[0]) == (void *)-1 ? errno_name(errno) : "attached"); }
ROLE(create_an_executable) { OK(shmget(IPC_PRIVATE, PAGE, 0700)); }

ROLE(remove_from_inside_a_chroot) {
    int segment = new_segment(20 * MIB);
    IN_CHILD(char *memory = memset(attach(segment), 1, 20 * MIB); OK(chroot("/var/tmp"));
             OK(shmctl(segment, IPC_RMID, NULL)); OK(shmdt(memory)));
    print_use("removed");
    FAILS(shmget(KEY, 0, 0), ENOENT);
    print_use("after a call from outside");
}

ROLE(drain_125_mib) {
    static int queues[8000];
    static struct { long type; char text[8192]; } message = {1, ""};
    EACH(queue, queues) {
        ASSERT((*queue = msgget(IPC_PRIVATE, 0600)) >= 0);
        REPEAT(i, 2) ASSERT(msgsnd(*queue, &message, 8192, 0) == 0);
    }
    print_use("full");
    EACH(queue, queues) REPEAT(i, 2) ASSERT(msgrcv(*queue, &message, 8192, 0, 0) == 8192);
    EACH(queue, queues) ASSERT(msgctl(*queue, IPC_RMID, NULL) == 0);
    print_use("left");
}

ROLE(set_all_from_100_processes) {
    static unsigned short values[32000];
    int set = new_set(LENGTH(values));
    pid_t callers[100];
    EACH(caller, callers) *caller = LINGER(EACH(value, values) *value = getpid() % 1000; OK(semctl(set, 0, SETALL, values)));
    print_use("left");
    EACH(caller, callers) KILL(*caller);
}

ROLE(lock_memory_after_a_peak) {
    IN_CHILD(drain_125_mib());
    OK(mlockall(MCL_CURRENT | MCL_FUTURE));
    use_every_mechanism();
    print_use("locked");
}

ROLE(cycle) {
    REPEAT(round, arguments[0]) {
        int segment = new_segment(16 * 4096);
        char *memory = attach(segment);
        EQUAL((*memory)++, 0);
        OK(shmdt(memory));
        OK(shmctl(segment, IPC_RMID, NULL));
    }
}

ROLE(write_a_secret_and_remove_it) {
    int segment = new_segment(PAGE);
    OK(shmdt(strcpy(attach(segment), "gone for good")));
    OK(shmctl(segment, IPC_RMID, NULL));
}

ROLE(attach_often) {
    int segment = new_segment(PAGE);
    REPEAT(i, arguments[0]) attach(segment);
}

static void *attach_from_thread(void *segment) { return attach(*(int *)segment); }

/* The others' only calling threads have ended, so it takes system calls to ask after them. */
ROLE(work_beside_attachers) {
    int theirs = new_segment(PAGE), ours = new_segment(PAGE);
    pid_t others[20];
    EACH(other, others) *other = LINGER(join(start_thread(attach_from_thread, &theirs)));
    getppid();
    REPEAT(round, 1000) EQUAL(attachments(ours), 0);
    getppid();
    EACH(other, others) KILL(*other);
}
