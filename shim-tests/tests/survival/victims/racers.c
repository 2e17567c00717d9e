/* Threads that all need more of the namespace mapped at once.
 *
 *     racers ROUNDS
 *
 * In each round a new process joins, and its threads then use objects that lie far apart. Each call
 * is repeated until it succeeds, so one that took effect and failed all the same shows in the totals. */
#include "common.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* There is a queue and a set in each place, and their IDs are its number. */
enum { THREADS = 6, PLACES = 40, BALLAST = 12000, SIZE = 3000, PAGE = 4096 };

static pthread_barrier_t start;
static atomic_int finished;
static struct { atomic_long done, refused; } *tally;

#define PERSIST(call)                     \
    do {                                  \
        while ((call) < 0) {              \
            REQUIRE(errno == ENOMEM);     \
            tally->refused++;             \
            sched_yield();                \
        }                                 \
        tally->done++;                    \
    } while (0)

/* Thread n leaves a message of its own type in each queue, and takes the one of thread n + 1. That
 * makes them sleep and serve each other. */
static void *race(void *argument)
{
    long number = (long)argument, next = (number + 1) % THREADS;
    struct { long type; unsigned char text[SIZE]; } message, expected;
    pthread_barrier_wait(&start);
    for (int place = 0; place < PLACES; place++) {
        int apart = (place + 7 * number) % PLACES;
        PERSIST(semop(apart, (struct sembuf[]){{0, 1, 0}, {BALLAST - 1, 1, SEM_UNDO}}, 2));
        message.type = 1 + number;
        fill(message.text, SIZE, place * THREADS + number);
        PERSIST(msgsnd(place, &message, SIZE, 0));
        PERSIST(msgrcv(place, &message, SIZE, 1 + next, 0));
        fill(expected.text, SIZE, place * THREADS + next);
        REQUIRE(memcmp(message.text, expected.text, SIZE) == 0);
    }
    finished++;
    return NULL;
}

static long mapped_bytes(void)
{
    char text[64] = "";
    int file = open("/proc/self/statm", O_RDONLY);
    REQUIRE(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    return atol(text) * PAGE;
}

static void limit(rlim_t bytes)
{
    REQUIRE(setrlimit(RLIMIT_AS, &(struct rlimit){bytes, RLIM_INFINITY}) == 0);
}

/* Every third round has no limit, so that the threads race for the first window itself. */
static void run_round(int round)
{
    pthread_t threads[THREADS];
    pthread_barrier_init(&start, NULL, THREADS + 1);
    for (long number = 0; number < THREADS; number++)
        REQUIRE(pthread_create(&threads[number], NULL, race, (void *)number) == 0);
    bool is_limited = round % 3 != 0;
    if (is_limited)
        limit(mapped_bytes());
    pthread_barrier_wait(&start);
    for (uint64_t turn = 0; is_limited && finished < THREADS; turn++) {
        usleep(300);
        limit(mapped_bytes() + (PAGE << scramble(turn + 1000 * round) % 8) - PAGE);
    }
    for (int number = 0; number < THREADS; number++)
        pthread_join(threads[number], NULL);
}

static void make_objects(void)
{
    REQUIRE(write_setting("msgmnb", "100000") == 0);
    for (int place = 0; place < PLACES; place++) {
        REQUIRE(semget(1 + place, BALLAST, IPC_CREAT | 0600) == place);
        REQUIRE(msgget(1 + place, IPC_CREAT | 0600) == place);
    }
}

static void check_objects(int rounds)
{
    for (int place = 0; place < PLACES; place++) {
        struct msqid_ds queue;
        REQUIRE(msgctl(place, IPC_STAT, &queue) == 0 && queue.msg_qnum == 0);
        REQUIRE(semctl(place, 0, GETVAL) == rounds * THREADS);
        REQUIRE(semctl(place, BALLAST - 1, GETVAL) == 0);
    }
}

/* The parent makes no call, so that its children inherit no mapping. */
#define IN_CHILD(statement)                          \
    do {                                             \
        int status;                                  \
        if (fork() == 0) {                           \
            statement;                               \
            _exit(0);                                \
        }                                            \
        REQUIRE(wait(&status) > 0 && status == 0);   \
    } while (0)

int main(int count, char **argv)
{
    REQUIRE(count == 2);
    tally = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    IN_CHILD(make_objects());
    for (int round = 0; round < atoi(argv[1]); round++) {
        IN_CHILD(run_round(round));
        IN_CHILD(check_objects(round + 1));
    }
    printf("%ld calls done\n%ld calls refused\n", tally->done, tally->refused);
}
