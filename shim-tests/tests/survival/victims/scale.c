/* Big populations.
 *
 *     scale sets COUNT                      fills the namespace with keyed sets
 *     scale crowd PROCESSES SLEEPERS KIND   KIND is what they sleep on: queue or set
 *     scale idle SLEEPERS KIND SECONDS      watches sleepers that nobody disturbs
 *     scale churn ROUNDS                    comes and goes, and leaves nothing
 */
#include "common.h"

#include <time.h>

enum { MOST_PROCESSES = 2000, WAKINGS = 100 };

static struct message message = {.type = 1};

/* Distinct for distinct numbers, scattered, and never IPC_PRIVATE. */
static key_t key_of(uint32_t number)
{
    return (number + 1) * 2654435761u;
}

static void fill_with_sets(long count)
{
    char limits[64];
    snprintf(limits, sizeof limits, "32000 1024000000 500 %ld\n", count);
    REQUIRE(write_setting("sem", limits) == 0);
    for (long number = 0; number < count; number++)
        REQUIRE(semget(key_of(number), 1, IPC_CREAT | IPC_EXCL | 0600) == number);
    REQUIRE(semget(key_of(count), 1, IPC_CREAT | 0600) == -1 && errno == ENOSPC);
    for (long number = 0; number < count; number++)
        REQUIRE(semget(key_of(number), 1, 0) == number);
    REQUIRE(semop(count - 1, &(struct sembuf){0, 1, 0}, 1) == 0);
    REQUIRE(semctl(count - 1, 0, GETVAL) == 1 && semctl(count / 2, 0, IPC_RMID) == 0);
    REQUIRE(semget(key_of(count), 1, IPC_CREAT | 0600) >= 0);
    printf("%ld sets\n", count);
}

/* The number that follows `label` in one of a process's files, or -1. */
static long read_about(pid_t pid, const char *name, const char *label)
{
    char text[4096], *end;
    snprintf(text, sizeof text, "/proc/%d/%s", pid, name);
    int file = open(text, O_RDONLY);
    ssize_t size = read(file, text, sizeof text - 1);
    REQUIRE(size > 0 && close(file) == 0);
    text[size] = '\0';
    char *start = strstr(text, label) + strlen(label);
    long number = strtol(start, &end, 10);
    return end == start ? -1 : number;
}

static void await_sleep(pid_t pid)
{
    long call;
    while ((call = read_about(pid, "syscall", "")) != SYS_futex && call != SYS_msgrcv &&
           call != SYS_futex_waitv && call != SYS_semop && call != SYS_semtimedop)
        usleep(100);
}

static long naps_taken(const pid_t *pids, int count)
{
    long naps = 0;
    for (int at = 0; at < count; at++)
        naps += read_about(pids[at], "status", "\nvoluntary_ctxt_switches:");
    return naps;
}

static int take(bool queue, int id)
{
    return queue ? msgrcv(id, &message, 0, 0, 0) : semop(id, &(struct sembuf){0, -1, 0}, 1);
}

static int give(bool queue, int id)
{
    return queue ? msgsnd(id, &message, 0, 0) : semop(id, &(struct sembuf){0, 1, 0}, 1);
}

/* Every process uses the namespace and stays. The first ones sleep on one object, oldest first. */
static void crowd(int processes, int sleepers, bool queue)
{
    static pid_t pids[MOST_PROCESSES];
    int id = queue ? msgget(IPC_PRIVATE, 0600) : semget(IPC_PRIVATE, 1, 0600);
    int roll = semget(IPC_PRIVATE, 1, 0600), status;
    REQUIRE(processes <= MOST_PROCESSES && sleepers > WAKINGS);
    for (int at = 0; at < processes; at++) {
        REQUIRE((pids[at] = fork()) >= 0);
        if (pids[at] == 0) {
            REQUIRE(semop(roll, &(struct sembuf){0, 1, SEM_UNDO}, 1) == 0);
            _exit(at < sleepers ? (take(queue, id) == 0 ? 0 : errno) : pause());
        }
        if (at < sleepers)
            await_sleep(pids[at]);
    }
    while (semctl(roll, 0, GETVAL) < processes)
        usleep(1000);

    long naps = -naps_taken(pids + WAKINGS, sleepers - WAKINGS);
    for (int at = 0; at < WAKINGS; at++)
        REQUIRE(give(queue, id) == 0 && wait(&status) == pids[at] && status == 0);
    naps += naps_taken(pids + WAKINGS, sleepers - WAKINGS);

    REQUIRE((queue ? msgctl(id, IPC_RMID, NULL) : semctl(id, 0, IPC_RMID)) == 0);
    for (int at = WAKINGS; at < sleepers; at++)
        REQUIRE(wait(&status) > 0 && WEXITSTATUS(status) == EIDRM);
    for (int at = sleepers; at < processes; at++)
        REQUIRE(kill(pids[at], SIGKILL) == 0 && wait(NULL) == pids[at]);
    REQUIRE(semctl(roll, 0, GETVAL) == 0);
    printf("%d wakings\n%d bystanders\n", WAKINGS, sleepers - WAKINGS);
    printf("%ld bystander wake-ups\n", naps);
}

static long cpu_microseconds(const pid_t *pids, int count)
{
    long total = 0;
    for (int at = 0; at < count; at++) {
        clockid_t clock;
        struct timespec used;
        REQUIRE(clock_getcpuclockid(pids[at], &clock) == 0 && clock_gettime(clock, &used) == 0);
        total += used.tv_sec * 1000000 + used.tv_nsec / 1000;
    }
    return total;
}

/* Queue 0 is full of messages of type 1. Of set 0, the first semaphore is 0 and the second 1. The
 * third is 0 too, and held by the parent with SEM_UNDO. */
static int sleep_as(const char *kind)
{
    if (strcmp(kind, "receivers") == 0)
        return msgrcv(0, &message, 0, 2, 0);
    if (strcmp(kind, "senders") == 0)
        return msgsnd(0, &message, 1, 0);
    if (strcmp(kind, "takers") == 0)
        return semop(0, &(struct sembuf){0, -1, 0}, 1);
    if (strcmp(kind, "zero-waiters") == 0)
        return semop(0, &(struct sembuf){1, 0, 0}, 1);
    if (strcmp(kind, "arrays") == 0)
        return semop(0, (struct sembuf[]){{1, -1, 0}, {0, -1, 0}}, 2);
    REQUIRE(strcmp(kind, "lockers") == 0);
    return semop(0, &(struct sembuf){2, -1, SEM_UNDO}, 1);
}

static void idle(int sleepers, const char *kind, int seconds)
{
    static pid_t pids[MOST_PROCESSES];
    REQUIRE(msgget(IPC_PRIVATE, 0600) == 0 && semget(IPC_PRIVATE, 3, 0600) == 0);
    while (msgsnd(0, &message, 8192, IPC_NOWAIT) == 0) {}
    REQUIRE(semctl(0, 0, SETALL, (unsigned short[]){0, 1, 1}) == 0 && sleep_as("lockers") == 0);
    REQUIRE(sleepers <= MOST_PROCESSES);
    for (int at = 0; at < sleepers; at++) {
        REQUIRE((pids[at] = fork()) >= 0);
        if (pids[at] == 0)
            _exit(sleep_as(kind) == -1 ? errno : 0);
    }
    for (int at = 0; at < sleepers; at++)
        await_sleep(pids[at]);
    /* Each looks at its object once or twice in its first second. */
    usleep(1100000);

    long naps = -naps_taken(pids, sleepers), used = -cpu_microseconds(pids, sleepers);
    long elapsed = -time(NULL);
    sleep(seconds);
    naps += naps_taken(pids, sleepers);
    used += cpu_microseconds(pids, sleepers);
    elapsed += time(NULL);

    REQUIRE(msgctl(0, IPC_RMID, NULL) == 0 && semctl(0, 0, IPC_RMID) == 0);
    for (int status; wait(&status) > 0;)
        REQUIRE(WEXITSTATUS(status) == EIDRM);
    printf("%ld wake-ups\n%ld microseconds of CPU\n%ld seconds\n", naps, used, elapsed);
}

static void churn_once(uint64_t round, int resident)
{
    key_t key = key_of(round);
    int queue = msgget(key, IPC_CREAT | 0600);
    int set = semget(key, 1 + scramble(round) % 200, IPC_CREAT | 0600);
    for (message.type = 1; message.type <= 4; message.type++) {
        size_t size = scramble(round + message.type) % 4000;
        REQUIRE(msgsnd(queue, &message, size, 0) == 0 && msgsnd(resident, &message, size, 0) == 0);
    }
    for (long type = 4; type >= 1; type--)
        REQUIRE(msgrcv(resident, &message, LONGEST_TEXT, type, 0) >= 0);
    REQUIRE(semop(set, &(struct sembuf){0, 1, SEM_UNDO}, 1) == 0);

    if (round % 100 == 0) {
        int segment = shmget(key, 10000, IPC_CREAT | 0600);
        if (fork() == 0) {
            *(char *)shmat(segment, NULL, 0) = 1;
            REQUIRE(semop(set, &(struct sembuf){0, 1, SEM_UNDO}, 1) == 0);
            raise(SIGKILL);
        }
        int status;
        REQUIRE(wait(&status) > 0 && status == SIGKILL && shmctl(segment, IPC_RMID, NULL) == 0);
    }
    REQUIRE(msgctl(queue, IPC_RMID, NULL) == 0 && semctl(set, 0, IPC_RMID) == 0);
}

/* One message stays at the head of the resident queue, so that the others leave holes behind it. */
static void churn(long rounds)
{
    int resident = msgget(IPC_PRIVATE, 0600);
    message.type = 9;
    REQUIRE(msgsnd(resident, &message, 8, 0) == 0);
    for (long round = 0; round < rounds; round++)
        churn_once(round, resident);
    REQUIRE(msgctl(resident, IPC_RMID, NULL) == 0);
    printf("%ld rounds\n", rounds);
}

int main(int count, char **argv)
{
    if (count == 3 && strcmp(argv[1], "sets") == 0)
        fill_with_sets(atol(argv[2]));
    else if (count == 3 && strcmp(argv[1], "churn") == 0)
        churn(atol(argv[2]));
    else if (count == 5 && strcmp(argv[1], "idle") == 0)
        idle(atoi(argv[2]), argv[3], atoi(argv[4]));
    else if (count == 5 && strcmp(argv[1], "crowd") == 0)
        crowd(atoi(argv[2]), atoi(argv[3]), strcmp(argv[4], "queue") == 0);
    else
        return 2;
}
