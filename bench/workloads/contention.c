/* The ways in which many processes share a semaphore set. Each checks that it gave exclusion. */
#include "workloads.h"

#include <stdatomic.h>
#include <sys/sem.h>
#include <time.h>
#include <unistd.h>

#define OPERATE(set, ...)                                   \
    do {                                                    \
        struct sembuf operations[] = {__VA_ARGS__};         \
        CHECK(semop(set, operations, COUNT(operations)) == 0); \
    } while (0)

enum { WRITERS = 0, READERS = 1, TURNS_PER_WRITE = 10 };

struct contest {
    int set, pipe[2];
    long workers, turns_each, nanoseconds;
    /* How many are inside. A writer counts as all the workers together. */
    atomic_long *inside;
};

static struct contest new_contest(int semaphores, long workers, long turns) {
    return (struct contest){.set = new_set(semaphores),
                            .workers = workers,
                            .turns_each = divide_up(turns, workers),
                            .inside = shared_memory(sizeof(atomic_long))};
}

static void run_contest(struct contest *contest, int processes, work_function *work) {
    struct cost cost = run_workers(processes, work, contest);
    CHECK(*contest->inside == 0);
    report_cost(cost, contest->workers * contest->turns_each);
}

static void enter(struct contest *contest, long weight, long most) {
    CHECK(atomic_fetch_add(contest->inside, weight) + weight <= most);
}

static void lock_with_arrays(int worker, void *context) {
    (void)worker;
    struct contest *contest = context;
    for (long turn = 0; turn < contest->turns_each; turn++) {
        OPERATE(contest->set, {0, 0, 0}, {0, +1, SEM_UNDO});
        CHECK(atomic_load_explicit(contest->inside, memory_order_relaxed) == 0);
        atomic_store_explicit(contest->inside, 1, memory_order_relaxed);
        atomic_store_explicit(contest->inside, 0, memory_order_relaxed);
        OPERATE(contest->set, {0, -1, SEM_UNDO});
    }
}

/* The textbook's lock: wait for zero, and then add one. One operation is a lock and an unlock. */
void array_lock(char **arguments) {
    struct contest contest = new_contest(1, number(arguments[0]), number(arguments[1]));
    run_contest(&contest, contest.workers, lock_with_arrays);
}

static void compute_under_lock(int worker, void *context) {
    (void)worker;
    struct contest *contest = context;
    for (long turn = 0; turn < contest->turns_each; turn++) {
        change(contest->set, 0, -1, SEM_UNDO);
        enter(contest, 1, 1);
        for (long end = now() + contest->nanoseconds; now() < end;) {}
        --*contest->inside;
        change(contest->set, 0, +1, SEM_UNDO);
    }
}

/* Each worker computes while it has the lock, so every turn goes through the line. */
void held_lock(char **arguments) {
    struct contest contest = new_contest(1, number(arguments[0]), number(arguments[2]));
    contest.nanoseconds = number(arguments[1]);
    change(contest.set, 0, +1, 0);
    run_contest(&contest, contest.workers, compute_under_lock);
}

static void serve_or_request(int worker, void *context) {
    struct contest *contest = context;
    struct timespec gap = {.tv_nsec = contest->nanoseconds};
    char request = 0;
    if (worker == contest->workers) {
        for (long sent = 0; sent < contest->workers * contest->turns_each; sent++)
            CHECK(nanosleep(&gap, NULL) == 0 && write(contest->pipe[1], &request, 1) == 1);
        return;
    }
    for (long turn = 0; turn < contest->turns_each; turn++) {
        change(contest->set, 0, -1, SEM_UNDO);
        enter(contest, 1, 1);
        CHECK(read(contest->pipe[0], &request, 1) == 1);
        --*contest->inside;
        change(contest->set, 0, +1, SEM_UNDO);
    }
}

/* A prefork server, whose workers hold a lock while they wait for a request. */
void accept_lock(char **arguments) {
    struct contest contest = new_contest(1, number(arguments[0]), number(arguments[2]));
    contest.nanoseconds = 1000000000 / number(arguments[1]);
    CHECK(pipe(contest.pipe) == 0);
    change(contest.set, 0, +1, 0);
    run_contest(&contest, contest.workers + 1, serve_or_request);
}

static void read_or_write(int worker, void *context) {
    struct contest *contest = context;
    struct timespec hold = {.tv_nsec = contest->nanoseconds};
    for (long turn = 0; turn < contest->turns_each; turn++) {
        bool writes = (worker + turn) % TURNS_PER_WRITE == 0;
        long weight = writes ? contest->workers : 1;
        if (writes)
            OPERATE(contest->set, {WRITERS, 0, 0}, {READERS, 0, 0}, {WRITERS, +1, SEM_UNDO});
        else
            OPERATE(contest->set, {WRITERS, 0, 0}, {READERS, +1, SEM_UNDO});
        enter(contest, weight, contest->workers);
        CHECK(nanosleep(&hold, NULL) == 0);
        *contest->inside -= weight;
        change(contest->set, writes ? WRITERS : READERS, -1, SEM_UNDO);
    }
}

/* A reader/writer lock. One turn in ten writes, and each sleeps while it holds the lock. */
void reader_writer_lock(char **arguments) {
    struct contest contest = new_contest(2, number(arguments[0]), number(arguments[2]));
    contest.nanoseconds = number(arguments[1]);
    run_contest(&contest, contest.workers, read_or_write);
}

/* Three counts take turns, so that nobody can refill one that another has yet to see at zero. */
static void meet_again_and_again(int worker, void *context) {
    struct contest *contest = context;
    for (long round = 0; round < contest->turns_each; round++) {
        unsigned short present = round % 3, after_next = (round + 2) % 3;
        ++*contest->inside;
        change(contest->set, present, -1, 0);
        OPERATE(contest->set, {present, 0, 0}, {after_next, +1, 0});
        CHECK(*contest->inside >= (round + 1) * contest->workers);
    }
    meet_other_workers();
    if (worker == 0) *contest->inside -= contest->workers * contest->turns_each;
}

/* One operation is one process passing the barrier. */
void barrier(char **arguments) {
    struct contest contest = new_contest(3, number(arguments[0]), number(arguments[1]));
    OPERATE(contest.set, {0, contest.workers, 0}, {1, contest.workers, 0});
    run_contest(&contest, contest.workers, meet_again_and_again);
}
