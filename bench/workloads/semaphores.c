/* semop: alone, as a lock, between two processes, in a ring, after a death, and at high indexes. */
#include "workloads.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/sem.h>
#include <sys/wait.h>
#include <unistd.h>

int new_set(int size) {
    int set = semget(IPC_PRIVATE, size, IPC_CREAT | 0600);
    CHECK(set >= 0);
    return set;
}

void change(int set, int semaphore, int by, int flags) {
    struct sembuf operation = {.sem_num = semaphore, .sem_op = by, .sem_flg = flags};
    CHECK(semop(set, &operation, 1) == 0);
}

/* One operation is one call. */
void semop_alone(char **arguments) {
    int flags = choice(arguments[0], "plain", "undo") ? SEM_UNDO : 0;
    long pairs = divide_up(number(arguments[1]), 2);
    int set = new_set(1);
    change(set, 0, +1, flags);

    struct cost start = start_clocks();
    for (long pair = 0; pair < pairs; pair++) {
        change(set, 0, -1, flags | IPC_NOWAIT);
        change(set, 0, +1, flags);
    }
    report_cost(stop_clocks(start), 2 * pairs);
    CHECK(semctl(set, 0, GETVAL) == 1);
}

struct lock {
    int set;
    long lockings_each;
    /* Not atomic: it loses increments unless the lock excludes. */
    volatile long *guarded;
};

static void count_under_lock(int worker, void *context) {
    (void)worker;
    const struct lock *lock = context;
    for (long locking = 0; locking < lock->lockings_each; locking++) {
        change(lock->set, 0, -1, SEM_UNDO);
        *lock->guarded += 1;
        change(lock->set, 0, +1, SEM_UNDO);
    }
}

/* One operation takes and releases the lock. */
void semop_lock(char **arguments) {
    long processes = number(arguments[0]);
    struct lock lock = {
        .set = new_set(1),
        .lockings_each = divide_up(number(arguments[1]), processes),
        .guarded = shared_memory(sizeof(long)),
    };
    change(lock.set, 0, +1, 0);
    report_cost(run_workers(processes, count_under_lock, &lock), processes * lock.lockings_each);
    CHECK(*lock.guarded == processes * lock.lockings_each && semctl(lock.set, 0, GETVAL) == 1);
}

struct ring {
    int set, processes;
    long laps;
    volatile long *hops;
};

static void pass_the_token(int worker, void *context) {
    const struct ring *ring = context;
    for (long lap = 0; lap < ring->laps; lap++) {
        change(ring->set, worker, -1, 0);
        CHECK((*ring->hops)++ == lap * ring->processes + worker);
        change(ring->set, (worker + 1) % ring->processes, +1, 0);
    }
}

/* Each process waits on its own semaphore, and then posts the next. One operation is one hop. */
void semop_ring(char **arguments) {
    long processes = number(arguments[0]);
    struct ring ring = {
        .set = new_set(processes),
        .processes = processes,
        .laps = divide_up(number(arguments[1]), processes),
        .hops = shared_memory(sizeof(long)),
    };
    change(ring.set, 0, +1, 0);
    report_cost(run_workers(processes, pass_the_token, &ring), processes * ring.laps);
}

/* Takes the lock, and is killed holding it at a random moment after another has fallen asleep. */
static _Noreturn void die_holding(int set, long *killed_at) {
    change(set, 0, -1, SEM_UNDO);
    while (semctl(set, 0, GETNCNT) == 0) usleep(100);
    usleep(now() % 50000);
    *killed_at = now();
    kill(getpid(), SIGKILL);
    abort();
}

/* The time from a holder's death until a sleeper has its lock. The holder stays a zombie.
 * The CPU time is what the sleeper uses over its whole wait. */
void semop_death(char **arguments) {
    long deaths = number(arguments[0]), *killed_at = shared_memory(sizeof *killed_at);
    double *times = shared_memory(deaths * sizeof *times);
    long cpu = 0;
    int set = new_set(1);
    for (long death = 0; death < deaths; death++) {
        change(set, 0, +1, 0);
        pid_t holder = fork();
        CHECK(holder >= 0);
        if (holder == 0) die_holding(set, killed_at);
        change(set, 0, 0, 0);
        struct cost start = start_clocks();
        change(set, 0, -1, 0);
        times[death] = now() - *killed_at;
        cpu += stop_clocks(start).cpu;
        int status;
        CHECK(waitpid(holder, &status, 0) == holder && status == SIGKILL);
    }
    report("ns", percentile(times, deaths, 50));
    report("cpu_ns", (double)cpu / deaths);
    report("p99_ns", percentile(times, deaths, 99));
}

enum { ASKED, ANSWERED };

/* The last trip answered: it shows that each wait lasted until the other side had posted. */
static volatile long *answered;

static void ask(int set, long serial) {
    change(set, ASKED, +1, 0);
    change(set, ANSWERED, -1, 0);
    CHECK(*answered == serial);
}

static void answer(int set, long serial) {
    change(set, ASKED, -1, 0);
    *answered = serial;
    change(set, ANSWERED, +1, 0);
}

void semop_round_trip(char **arguments) {
    answered = shared_memory(sizeof *answered);
    struct round_trip trip = {.ask = ask, .answer = answer, .id = new_set(2)};
    report_round_trips(trip, arguments[0], number(arguments[1]));
}

enum { FIRST_ID = 1, NEIGHBOUR_ID = 2, BATCH = 2000, WARM_UP = 200 };

static void create_set_with_id(int id) {
    set_kernel_number("sem_next_id", id);
    CHECK(new_set(1) == id);
}

/* Not inlined, so that both IDs are timed on the very same instructions. */
__attribute__((noinline)) static void alternate(int other, int calls) {
    for (int call = 0; call < calls; call += 4) {
        change(FIRST_ID, 0, +1, 0);
        change(other, 0, +1, 0);
        change(FIRST_ID, 0, -1, IPC_NOWAIT);
        change(other, 0, -1, IPC_NOWAIT);
    }
}

/* The other set lives only for its batch. Linux's tree is as deep as its highest index needs, for
 * every look-up, so a set left at a high index would slow the baseline too and hide the loss. */
static double time_batch(int other) {
    create_set_with_id(other);
    alternate(other, WARM_UP);
    long start = now();
    alternate(other, BATCH);
    double each = (double)(now() - start) / BATCH;
    CHECK(semctl(other, 0, GETVAL) == 0 && semctl(other, 0, IPC_RMID) == 0);
    return each;
}

/* Compares calls on IDs 1 and ID with calls on IDs 1 and 2. Each round times a short batch of
 * both, in random order, so drift cancels in their ratio and the median drops interruptions. */
void semop_depth(char **arguments) {
    int ids[2] = {NEIGHBOUR_ID, number(arguments[0])};
    long rounds = divide_up(number(arguments[1]), 2 * BATCH);
    double *times = shared_memory(rounds * sizeof *times);
    double *losses = shared_memory(rounds * sizeof *losses);
    create_set_with_id(FIRST_ID);

    for (long round = 0; round < rounds; round++) {
        double pair[2];
        int first = random() % 2;
        pair[first] = time_batch(ids[first]);
        pair[!first] = time_batch(ids[!first]);
        times[round] = pair[1];
        losses[round] = 100 * (pair[1] / pair[0] - 1);
    }
    report("operations", rounds * 2 * BATCH);
    report("ns", percentile(times, rounds, 50));
    report("loss_percent", percentile(losses, rounds, 50));
}
