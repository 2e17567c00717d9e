/* Thousands of threads in one process.
 *
 *     stampede KIND THREADS     all make their first call at once, sleep, and are then let go
 *     stampede quitters WAITS   two keep giving up their waits, behind others who never do
 */
#include "common.h"

#include <pthread.h>
#include <stdatomic.h>

enum { MOST_THREADS = 10000, PATIENT = 200, QUITTERS = 2 };
enum { TOKENS, BARRIER, ARRIVED };

static int set, queue, segment;
static long waits_each;
static pthread_barrier_t start;
static pthread_t threads[MOST_THREADS];
static atomic_long finished;

static void change(int semaphore, int by)
{
    REQUIRE(semop(set, &(struct sembuf){semaphore, by, 0}, 1) == 0);
}

static void take_a_token(void) { change(TOKENS, -1); }
static void give_a_token(void) { change(TOKENS, +1); }

static void take_by_an_array(void)
{
    REQUIRE(semop(set, (struct sembuf[]){{TOKENS, +1, 0}, {TOKENS, -2, 0}}, 2) == 0);
}

static void wait_at_the_barrier(void) { change(BARRIER, 0); }
static void lower_the_barrier(void) { change(BARRIER, -1); }

static void attach_and_wait(void)
{
    void *memory = shmat(segment, NULL, 0);
    REQUIRE(memory != (void *)-1);
    wait_at_the_barrier();
    REQUIRE(shmdt(memory) == 0);
}

/* The queue has room for one such message. */
static void send_one(void) { REQUIRE(msgsnd(queue, (long[]){1, 0}, 8, 0) == 0); }
static void receive_one(void) { REQUIRE(msgrcv(queue, (long[2]){0}, 8, 0, 0) == 8); }

static const struct kind {
    const char *name;
    void (*block)(void), (*release_one)(void);
} KINDS[] = {
    {"takers", take_a_token, give_a_token},
    {"arrays", take_by_an_array, give_a_token},
    {"zero-waiters", wait_at_the_barrier, lower_the_barrier},
    {"attachers", attach_and_wait, lower_the_barrier},
    {"receivers", receive_one, send_one},
    {"senders", send_one, receive_one},
};

static void *join_in(void *kind)
{
    pthread_barrier_wait(&start);
    change(ARRIVED, +1);
    ((const struct kind *)kind)->block();
    finished++;
    return NULL;
}

static void launch(int from, int to, void *(*body)(void *), const void *argument)
{
    pthread_attr_t small;
    REQUIRE(to <= MOST_THREADS && pthread_attr_init(&small) == 0);
    REQUIRE(pthread_attr_setstacksize(&small, 256 << 10) == 0);
    for (int at = from; at < to; at++)
        REQUIRE((errno = pthread_create(&threads[at], &small, body, (void *)argument)) == 0);
}

static void await(int from, int to)
{
    for (int at = from; at < to; at++)
        REQUIRE(pthread_join(threads[at], NULL) == 0);
}

static void gather(const struct kind *kind, int count)
{
    REQUIRE(semctl(set, BARRIER, SETVAL, count) == 0);
    REQUIRE(pthread_barrier_init(&start, NULL, count) == 0);
    launch(0, count, join_in, kind);
    change(ARRIVED, -count);
}

static void disperse(const struct kind *kind, int count)
{
    for (int at = 0; at < count; at++)
        kind->release_one();
    await(0, count);
    printf("%ld threads\n", (long)finished);
}

static void *keep_quitting(void *unused)
{
    const struct timespec brief = {.tv_nsec = 100000};
    for (long wait = 0; wait < waits_each; wait++)
        REQUIRE(semtimedop(set, &(struct sembuf){TOKENS, -1, 0}, 1, &brief) && errno == EAGAIN);
    return unused;
}

static void quit_behind_the_patient(long waits)
{
    gather(&KINDS[0], PATIENT);
    while (semctl(set, TOKENS, GETNCNT) != PATIENT)
        usleep(1000);
    waits_each = waits / QUITTERS;
    launch(PATIENT, PATIENT + QUITTERS, keep_quitting, NULL);
    await(PATIENT, PATIENT + QUITTERS);
    disperse(&KINDS[0], PATIENT);
}

int main(int count, char **argv)
{
    struct msqid_ds status;
    REQUIRE(count == 3 && (set = semget(IPC_PRIVATE, 3, 0600)) >= 0);
    REQUIRE((segment = shmget(IPC_PRIVATE, 1, 0600)) >= 0);
    REQUIRE((queue = msgget(IPC_PRIVATE, 0600)) >= 0 && msgctl(queue, IPC_STAT, &status) == 0);
    status.msg_qbytes = 8;
    REQUIRE(msgctl(queue, IPC_SET, &status) == 0);
    if (strcmp(argv[1], "quitters") == 0)
        quit_behind_the_patient(atol(argv[2]));
    for (const struct kind *kind = KINDS; kind < KINDS + LENGTH(KINDS); kind++) {
        if (strcmp(argv[1], kind->name) == 0) {
            gather(kind, atoi(argv[2]));
            disperse(kind, atoi(argv[2]));
        }
    }
    return finished == 0 ? 2 : 0;
}
