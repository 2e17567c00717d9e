/* Two processes that wait for each other in turn. */
#include "harness.h"

#include <sched.h>
#include <string.h>

enum { ASKER, ANSWERER, UNPINNED = -1 };

struct rally {
    struct round_trip trip;
    long trips;
    int cpus[2];
    /* Where to put each trip's time, or NULL to leave the clock alone. */
    double *times;
};

static int allowed_cpu(int position) {
    cpu_set_t allowed;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) > position);
    for (int cpu = 0;; cpu++)
        if (CPU_ISSET(cpu, &allowed) && position-- == 0) return cpu;
}

static void pin(int cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    CHECK(sched_setaffinity(0, sizeof only, &only) == 0);
}

static void play(int worker, void *context) {
    const struct rally *rally = context;
    if (rally->cpus[worker] != UNPINNED) pin(rally->cpus[worker]);
    for (long serial = 0; serial < rally->trips; serial++) {
        if (worker == ANSWERER) {
            rally->trip.answer(rally->trip.id, serial);
        } else if (rally->times == NULL) {
            rally->trip.ask(rally->trip.id, serial);
        } else {
            long start = now();
            rally->trip.ask(rally->trip.id, serial);
            rally->times[serial] = now() - start;
        }
    }
}

void report_round_trips(struct round_trip trip, const char *placement, long trips) {
    struct rally rally = {.trip = trip, .trips = trips, .cpus = {UNPINNED, UNPINNED}};
    if (strcmp(placement, "any") != 0) {
        bool apart = choice(placement, "one-cpu", "two-cpus");
        rally.cpus[ASKER] = allowed_cpu(0);
        rally.cpus[ANSWERER] = allowed_cpu(apart ? 1 : 0);
    }
    report_cost(run_workers(2, play, &rally), trips);

    rally.times = shared_memory(trips * sizeof *rally.times);
    run_workers(2, play, &rally);
    report("p50_ns", percentile(rally.times, trips, 50));
    report("p99_ns", percentile(rally.times, trips, 99));
}
