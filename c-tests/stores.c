/* What shim-tests/tests/stores.rs runs. Each part uses the segment with the key KEY. */
#include "check.h"
#include <sys/statvfs.h>

static char *attach_keyed(int flags) { return shmat(shmget(KEY, 0, 0), NULL, flags); }

/* Creates it with this many mebibytes, and writes the second argument to its last byte. */
ROLE(write_segment) {
    size_t size = arguments[0] * MIB;
    attach(OK(shmget(KEY, size, IPC_CREAT | 0700)))[size - 1] = arguments[1];
}

/* Prints its last byte, or why it cannot be attached. */
ROLE(read_segment) {
    char *memory = attach_keyed(SHM_RDONLY);
    puts(memory == (void *)-1 ? errno_name(errno) : text("%d", memory[segment_status(shmget(KEY, 0, 0)).shm_segsz - 1]));
}

ROLE(lock_segment) { puts(shmctl(shmget(KEY, 0, 0), SHM_LOCK, NULL) ? errno_name(errno) : "locked"); }
ROLE(remove_segment) { OK(shmctl(shmget(KEY, 0, 0), IPC_RMID, NULL)); }

ROLE(set_mode) {
    struct shmid_ds status = segment_status(shmget(KEY, 0, 0));
    status.shm_perm.mode = arguments[0];
    OK(shmctl(shmget(KEY, 0, 0), IPC_SET, &status));
}

ROLE(attach_after_removal_and_die) {
    int segment = shmget(KEY, 0, 0);
    memset(attach(segment), 7, segment_status(segment).shm_segsz);
    OK(shmctl(segment, IPC_RMID, NULL));
    IN_CHILD(EQUAL(*attach(segment), 7));
    if (!tally->failures) raise(SIGKILL);
}

ROLE(touch_beside_a_neighbour) {
    char *memory = attach(new_segment(30 * MIB));
    EQUAL(posix_fallocate(OK(open("/dev/shm/neighbour", O_CREAT | O_RDWR, 0600)), 0, 32 * MIB), 0);
    int filler = OK(open("/dev/shm/filler", O_CREAT | O_RDWR, 0600));
    while (write(filler, (char[4096]){0}, 4096) > 0) {}
    memset(memory, 1, 30 * MIB);
}

ROLE(make_executable) {
    int segment = new_segment(4 * PAGE);
    char *memory = attach(segment), *again = attach(segment);
    memory[0] = 1, memory[3 * PAGE] = 2;
    OK(shmctl(segment, IPC_RMID, NULL));
    OK(mprotect(memory + PAGE, PAGE, PROT_NONE));
    OK(mprotect(memory + 3 * PAGE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC));
    again[0]++;
    CHECK(memory[0] == 2 && memory[3 * PAGE] == 2);
    IN_CHILD(EQUAL(attach(segment)[0], 2));
    set_rlimit(RLIMIT_CORE, 0);
    DIES_OF(SPAWN(memory[PAGE] = 1), SIGSEGV);
    EQUAL(attachments(segment), 2);
}

ROLE(fail_to_make_a_shared_one_executable) {
    char *memory = attach(new_segment(PAGE));
    pid_t sharer = LINGER();
    FAILS(mprotect(memory, PAGE, PROT_READ | PROT_EXEC), EACCES);
    IN_CHILD(*memory = 3);
    EQUAL(*memory, 3);
    KILL(sharer);
}

/* Writes letters that the core file holds only if it holds the segment, or the mapped file. */
ROLE(dump_core) {
    set_rlimit(RLIMIT_CORE, 64 * MIB);
    int file = OK(open("mapped", O_CREAT | O_RDWR, 0600));
    OK(ftruncate(file, 2 * PAGE));
    volatile char *before = mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, file, 0), *segment = attach(new_segment(PAGE));
    volatile char *after = mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, file, PAGE);
    REPEAT(i, PAGE) segment[i] = 'S', before[i] = after[i] = 'F';
    abort();
}

ROLE(start_sandboxes) {
    REPEAT(job, arguments[0]) {
        IN_CHILD(OK(unshare(CLONE_NEWIPC)); memset(attach(new_segment(MIB)), 1, MIB));
        /* A namespace is judged only from the clock tick after its creation on. */
        usleep(11000);
    }
}

ROLE(fill_all_three) {
    write_segment();
    OK(send_text(OK(msgget(KEY, CREATE)), 1, "kept", 0));
    OK(change(OK(get_set(KEY, CREATE)), 0, 3, 0));
}

ROLE(expect_all_three) {
    RECEIVES(msgget(KEY, 0), 1, IPC_NOWAIT, "kept");
    EQUAL(value_of(semget(KEY, 0, 0), 0), 3);
    read_segment();
}

/* A daemon closes every descriptor, and goes on using what it has. */
ROLE(close_all_and_run_a_command) {
    char *memory = attach(new_segment(PAGE));
    for (int file = 3; file < 1024; file++) close(file);
    EQUAL(system(getenv("COMMAND")), 0);
    OK(shmdt(memory));
}

/* A segment's whole life. Any call may fail, but none may lose what was written. */
ROLE(live_through_hardship) {
    getppid();
    int segment = shmget(KEY, arguments[0] * MIB, IPC_CREAT | 0700);
    char *memory = shmat(segment, NULL, 0);
    if (memory != (void *)-1) {
        *memory = 5;
        mprotect(memory, PAGE, PROT_READ | PROT_EXEC);
        EQUAL(*memory, 5);
        shmdt(memory);
    }
    shmctl(segment, IPC_RMID, NULL);
    getppid();
}

/* Whatever the last part left must be usable or gone. */
ROLE(carry_on) {
    int segment = OK(shmget(KEY, arguments[0] * MIB, IPC_CREAT | 0700));
    char *memory = attach(segment);
    CHECK(*memory == 0 || *memory == 5);
    OK(shmctl(segment, IPC_RMID, NULL));
    OK(shmdt(memory));
}
