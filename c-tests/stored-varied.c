/* Fills a namespace with one of everything and with the remains of killed calls, and describes it.
 *
 * A fixture keeps what `describe` printed under the release that made it. So `describe` must go on
 * printing the same, while `fill` may change. */
#include "check.h"

#include <sys/ptrace.h>

enum { ANYONE = IPC_CREAT | 0666, LAST_KEY = 0x1a57, LONGEST = 300000, LONG_ARRAY = 60 };
enum { CREATION_STEPS = 900 };
/* No other adjustment has this amount, so that a test can find it. */
enum { HELD_KEY = 0x4e1d, HELD_AMOUNT = 12345 };

static struct { long type; unsigned char text[LONGEST]; } big;

static int send_pattern(int queue, long type, size_t size) {
    big.type = type;
    REPEAT(i, size) big.text[i] = (type + i) % 251;
    return msgsnd(queue, &big, size, IPC_NOWAIT);
}

static long take(int queue, long type) { return msgrcv(queue, &big, LONGEST, type, IPC_NOWAIT); }

/* ---- Filling ---- */

/* Leaves gaps among the indexes, and turns the cycle so that the sequence is not zero. */
static void wear_the_ids(const struct mechanism *mechanism) {
    REPEAT(i, 4200) {
        int id = OK(mechanism->get(i % 1000 ? IPC_PRIVATE : -KEY - i, ANYONE));
        if (i % 1000) OK(mechanism->control(id, IPC_RMID, NULL));
    }
    /* This gets the highest index of either mode, and the next setting stays unused. */
    OK(set_sysctl(text("%s_next_id", mechanism->name), "50331647"));
    int id = OK(mechanism->get(KEY, ANYONE));
    union status status;
    OK(mechanism->control(id, IPC_STAT, &status));
    status.permissions.uid = 1234;
    status.permissions.gid = 5678;
    status.permissions.mode = 0646;
    OK(mechanism->control(id, IPC_SET, &status));
}

static void fill_queues(void) {
    OK(set_sysctl("msgmax", "300000"));
    OK(set_sysctl("msgmnb", "1000000"));
    int wrapped = OK(msgget(KEY + 1, ANYONE)), gapped = OK(msgget(KEY + 2, ANYONE));
    REPEAT(i, 100) {
        OK(send_pattern(wrapped, 1 + i, 90 + i % 9));
        if (i >= 5) OK(take(wrapped, 0));
    }
    REPEAT(i, 60) OK(send_pattern(gapped, 1 + i % 20, i));
    REPEAT(i, 10) OK(take(gapped, 20 - 2 * i));
    OK(send_pattern(gapped, LONG_MAX, 0));
    /* It holds more than the limits will allow. */
    int overfull = OK(msgget(KEY + 3, ANYONE));
    IN_CHILD(OK(send_pattern(overfull, 7, LONGEST)));
    OK(set_capacity(overfull, 10));
}

static void fill_sets(void) {
    REPEAT(count, 5) {
        int set = OK(semget(KEY + 1 + count, count == 4 ? 700 : 1 + count, ANYONE));
        REPEAT(i, 1 + count) IN_CHILD(OK(change(set, i, 32767 - i, 0)));
    }
    int held = OK(semget(HELD_KEY, 2, ANYONE));
    OK(semctl(held, 0, SETALL, (unsigned short[]){HELD_AMOUNT, 9}));
    pid_t first = LINGER(OK(change(held, 0, -HELD_AMOUNT, SEM_UNDO)));
    IN_CHILD(OK(change(held, 1, -4, SEM_UNDO)));
    KILL(first);
}

static void fill_segments(void) {
    /* In a child, since a process that has ever attached clears up after the dead at its exit. */
    IN_CHILD(char *sparse = attach(OK(shmget(KEY + 1, 3 * MIB + 5, ANYONE)));
             strcpy(sparse + 2 * MIB, "in the middle");
             sparse[3 * MIB + 4] = 1;
             OK(shmdt(sparse)));
    OK(shmctl(OK(shmget(KEY + 2, 100, ANYONE)), SHM_LOCK, NULL));
    /* Both are attached by a process that is killed, and only one outlives it. */
    int kept = OK(shmget(KEY + 3, 5000, ANYONE)), removed = OK(shmget(KEY + 4, 5000, ANYONE));
    pid_t user = LINGER(strcpy(attach(kept), "kept"); strcpy(attach(removed), "removed"));
    OK(shmctl(removed, IPC_RMID, NULL));
    KILL(user);
}

static pid_t doomed[4096];
static size_t doomed_count;

/* Stops a child after `steps` instructions of `call`. Yields whether the call had not ended. */
#define STOP_IN(steps, preparation, call) stop_after(steps, SPAWN(                       \
    preparation; pid_t self = getpid(); ASSERT(!ptrace(PTRACE_TRACEME, 0, NULL, NULL)); \
    kill(self, SIGSTOP); call; kill(self, SIGSTOP)))

static bool stop_after(long steps, pid_t child) {
    ASSERT(doomed_count < LENGTH(doomed) && WIFSTOPPED(status_of(child)));
    doomed[doomed_count++] = child;
    REPEAT(i, steps) {
        ASSERT(!ptrace(PTRACE_SINGLESTEP, child, NULL, NULL));
        if (WSTOPSIG(status_of(child)) != SIGTRAP) return false;
    }
    return true;
}

static int long_array(int set, int delta) {
    struct sembuf operations[LONG_ARRAY];
    REPEAT(i, LONG_ARRAY) operations[i] = (struct sembuf){i, delta, SEM_UNDO * (i % 2)};
    return semop(set, operations, LONG_ARRAY);
}

/* Each call has an object and a process to itself, so nobody repairs what another leaves. Its
 * preparation allocates all that it needs, since the heap has one lock. */
static void stop_calls_everywhere(void) {
    for (long steps = 0, goes_on = true; goes_on; steps += 7) {
        int queue = OK(msgget(IPC_PRIVATE, ANYONE));
        goes_on = STOP_IN(steps, REPEAT(i, 3) send_pattern(queue, 1 + i, 9); take(queue, 0),
                          msgsnd(queue, &big, 9, 0); take(queue, 3));
    }
    for (long steps = 0, goes_on = true; goes_on; steps += 997) {
        int set = OK(semget(IPC_PRIVATE, LONG_ARRAY, ANYONE));
        goes_on = STOP_IN(steps, long_array(set, 1), long_array(set, 2));
    }
    for (long steps = 0, goes_on = true; goes_on; steps += 13) {
        int set = OK(semget(IPC_PRIVATE, 2, ANYONE));
        doomed[doomed_count++] = BLOCK(SEMOP(set, {0, -1, 0}, {1, 5, 0}); linger());
        goes_on = STOP_IN(steps, change(set, 1, 1, 0), change(set, 0, 1, 0));
    }
}

ROLE(fill) {
    EACH(mechanism, mechanisms) wear_the_ids(mechanism);
    fill_queues();
    OK(set_sysctl("sem", "1000 50000 100 3000"));
    OK(set_sysctl("shmmax", "18446744073709551615"));
    OK(set_sysctl("shmall", "77777"));
    OK(set_sysctl("shmmni", "99"));
    OK(set_sysctl("msgmni", "4000"));
    fill_sets();
    OK(msgget(LAST_KEY, ANYONE));
    stop_calls_everywhere();
    fill_segments();
    OK(set_sysctl("sem_next_id", "70000"));
    OK(send_pattern(OK(msgget(LAST_KEY, 0)), 1, 0));
    /* Only one can be stopped with the locks of a registry and the heap. */
    CHECK(STOP_IN(CREATION_STEPS, semget(KEY, 0, 0), semget(IPC_PRIVATE, 900, ANYONE)));
    REPEAT(i, doomed_count) KILL(doomed[i]);
    /* A write that the library does not see, and that no later call has applied. */
    EQUAL(syscall(SYS_write, OK(open(sysctl_path("msgmnb"), O_WRONLY)), "4321\n", 5), 5);
}

/* ---- Describing ---- */

static time_t filled_at;

/* What a death causes is stamped when it is noticed. */
static const char *when(time_t moment) { return moment > filled_at ? "later" : text("%ld", moment); }

static unsigned sum_of(const unsigned char *bytes, size_t size) {
    unsigned sum = 0;
    REPEAT(i, size) sum = sum * 31 + bytes[i];
    return sum;
}

static void describe_queue(int id, const struct msqid_ds *queue) {
    printf(" changed %s, %lu messages, %lu of %lu bytes,", when(queue->msg_ctime), queue->msg_qnum,
           queue->msg_cbytes, queue->msg_qbytes);
    printf(" sent %s pid=%d received %s pid=%d\n", when(queue->msg_stime), queue->msg_lspid,
           when(queue->msg_rtime), queue->msg_lrpid);
    for (long size; (size = take(id, 0)) >= 0;)
        printf("  type %ld, %ld bytes, sum %x\n", big.type, size, sum_of(big.text, size));
}

static void describe_set(int id, const struct semid_ds *set) {
    printf(" changed %s, operated %s, %lu semaphores\n ", when(set->sem_ctime), when(set->sem_otime),
           (unsigned long)set->sem_nsems);
    REPEAT(i, set->sem_nsems) printf(" %d pid=%d", value_of(id, i), semctl(id, i, GETPID));
    putchar('\n');
}

static void describe_segment(int id, const struct shmid_ds *segment) {
    printf(" changed %s pid=%d attached %s, detached %s pid=%d", when(segment->shm_ctime),
           segment->shm_cpid, when(segment->shm_atime), when(segment->shm_dtime), segment->shm_lpid);
    printf(" %lu attachments, %zu bytes, sum %x\n", segment->shm_nattch, segment->shm_segsz,
           sum_of((void *)attach(id), segment->shm_segsz));
}

/* The listing spares a call for each of sixteen million indexes. */
static void describe_all(const struct mechanism *mechanism) {
    char *listing = strdup(read_file(text("/proc/sysvipc/%s", mechanism->name)));
    for (char *line = strchr(listing, '\n'); line[1]; line = strchr(line + 1, '\n')) {
        int key, id;
        union status status;
        ASSERT(sscanf(line, "%d %d", &key, &id) == 2);
        OK(mechanism->control(id, IPC_STAT, &status));
        const struct ipc_perm *it = &status.permissions;
        printf("%s %d: key %d finds %d, owner %u:%u, creator %u:%u, mode %o,", mechanism->name, id, key,
               key ? mechanism->get(key, 0) : id, it->uid, it->gid, it->cuid, it->cgid, it->mode);
        if (mechanism->get == msgget) describe_queue(id, &status.queue);
        if (mechanism->get == get_set) describe_set(id, &status.set);
        if (mechanism->get == get_segment) describe_segment(id, &status.segment);
    }
    REPEAT(i, 2) printf("next %s: %d\n", mechanism->name, mechanism->get(IPC_PRIVATE, ANYONE));
    free(listing);
}

/* It empties the queues, so it works once. */
ROLE(describe) {
    static const char *const settings[] = {
        "msgmax", "msgmnb", "msgmni", "sem", "shmmax", "shmall", "shmmni", "shm_rmid_forced",
        "msg_next_id", "sem_next_id", "shm_next_id",
    };
    filled_at = queue_status(OK(msgget(LAST_KEY, 0))).msg_stime;
    EACH(setting, settings) printf("%s: %s", *setting, get_sysctl(*setting));
    struct msginfo totals;
    OK(msgctl(0, MSG_INFO, (void *)&totals));
    printf("%d queues, %d messages, %d bytes\n", totals.msgpool, totals.msgmap, totals.msgtql);
    EACH(mechanism, mechanisms) describe_all(mechanism);
}

/* Prints the value that the marked adjustment is on, and then its neighbour's. */
ROLE(show_held) {
    int set = OK(semget(HELD_KEY, 0, 0));
    printf("%d %d\n", value_of(set, 0), value_of(set, 1));
}
