/* semget by key, on sets of one semaphore. */
#include "workloads.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sem.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CREATE = IPC_CREAT | IPC_EXCL | 0600, LOOK_UP = 0600, EXTENDED_TABLE = 1 << 24 };

static bool scattered;

/* The ID of each key, shared so that a worker can create them for its parent. */
static int *ids;

/* Each step of the scattering is reversible and keeps zero, so the keys stay distinct and none
 * is IPC_PRIVATE. */
static key_t key_at(long position) {
    uint32_t key = position + 1;
    if (scattered) {
        key = (key ^ key >> 16) * 0x85ebca6b;
        key = (key ^ key >> 13) * 0xc2b2ae35;
        key ^= key >> 16;
    }
    return key;
}

/* Takes the page faults on `ids` before any clock starts. */
static void allocate_ids(long keys) {
    ids = memset(shared_memory(keys * sizeof *ids), -1, keys * sizeof *ids);
}

static void prepare(long keys) {
    allocate_ids(keys);
    make_first_call();
}

static void create(long position) {
    ids[position] = semget(key_at(position), 1, CREATE);
    CHECK(ids[position] >= 0);
}

static void look_up(long position) { CHECK(semget(key_at(position), 1, LOOK_UP) == ids[position]); }

static struct cost time_passes(void (*call)(long position), long keys, long passes) {
    struct cost start = start_clocks();
    for (long pass = 0; pass < passes; pass++)
        for (long position = 0; position < keys; position++) call(position);
    return stop_clocks(start);
}

void create_keyed_sets(long count) {
    prepare(count);
    time_passes(create, count, 1);
}

void key_create(char **arguments) {
    long keys = number(arguments[0]);
    prepare(keys);
    report_cost(time_passes(create, keys, 1), keys);
    time_passes(look_up, keys, 1);
}

void key_look_up(char **arguments) {
    long keys = number(arguments[0]), passes = divide_up(number(arguments[1]), keys);
    create_keyed_sets(keys);
    report_cost(time_passes(look_up, keys, passes), keys * passes);
}

static long worst_call(void (*call)(long position), long keys) {
    long worst = 0;
    for (long position = 0; position < keys; position++) {
        long start = now();
        call(position);
        long took = now() - start;
        worst = MAX(worst, took);
    }
    return worst;
}

/* Apart from the totals, which the clock readings would inflate. */
void key_worst(char **arguments) {
    long keys = number(arguments[0]);
    prepare(keys);
    report("create_ns", worst_call(create, keys));
    report("look_up_ns", worst_call(look_up, keys));
}

struct timed_call {
    long id, nanoseconds;
};

/* The other half of `call_in_new_process`. */
void key_call(char **arguments) {
    key_t key = number(arguments[0]);
    now(); /* Faults the clock's own pages in. */
    long start = now();
    struct timed_call call = {.id = semget(key, 1, IPC_CREAT | 0600)};
    call.nanoseconds = now() - start;
    CHECK(call.id >= 0 && write(number(arguments[1]), &call, sizeof call) == sizeof call);
}

/* Creates or looks up a key in a newly executed program, and returns the time of that one call. */
static long call_in_new_process(long position) {
    int ends[2];
    char key[16], descriptor[16];
    struct timed_call call;
    CHECK(pipe(ends) == 0);
    snprintf(key, sizeof key, "%u", (unsigned)key_at(position));
    snprintf(descriptor, sizeof descriptor, "%d", ends[1]);
    run_program((char *[]){SELF, "key-call", key, descriptor, NULL}, environ);
    CHECK(close(ends[1]) == 0 && read(ends[0], &call, sizeof call) == sizeof call);
    CHECK(close(ends[0]) == 0);
    if (ids[position] < 0) ids[position] = call.id;
    CHECK(call.id == ids[position]);
    return call.nanoseconds;
}

/* Passes over the keys, giving an evenly spaced sample of the calls a process each. */
static void report_sampled_pass(const char *mean_metric, const char *worst_metric,
                                void (*call)(long position), long keys, long processes) {
    long step = divide_up(keys, processes), total = 0, worst = 0;
    for (long position = 0; position < keys; position++) {
        if (position % step != 0) {
            call(position);
            continue;
        }
        long took = call_in_new_process(position);
        total += took;
        worst = MAX(worst, took);
    }
    report(mean_metric, (double)total / divide_up(keys, step));
    report(worst_metric, worst);
}

void key_new_process(char **arguments) {
    long keys = number(arguments[0]), processes = number(arguments[1]);
    prepare(keys);
    report_sampled_pass("create_ns", "create_worst_ns", create, keys, processes);
    report_sampled_pass("look_up_ns", "look_up_worst_ns", look_up, keys, processes);
}

/* The other half of `key_spawn`. */
void key_find(char **arguments) { CHECK(semget(number(arguments[0]), 1, LOOK_UP) >= 0); }

/* One operation is the whole life of a process that looks up one key. */
void key_spawn(char **arguments) {
    long processes = number(arguments[0]);
    CHECK(semget(1, 1, CREATE) >= 0);
    long cpu_before = cpu_of_children();
    struct cost start = start_clocks();
    for (long process = 0; process < processes; process++)
        run_program((char *[]){SELF, "key-find", "1", NULL}, environ);
    struct cost cost = stop_clocks(start);
    cost.cpu += cpu_of_children() - cpu_before;
    report_cost(cost, processes);
}

static void report_first_calls(long keys, long processes) {
    double *times = shared_memory(processes * sizeof *times);
    for (long process = 0; process < processes; process++)
        times[process] = call_in_new_process(process * keys / processes);
    report("first_call_p50_ns", percentile(times, processes, 50));
    report("first_call_p99_ns", percentile(times, processes, 99));
}

static void populate(int worker, void *keys) {
    (void)worker;
    time_passes(create, *(long *)keys, 1);
}

/* The sets' creator has exited, as in a shell script, so each caller comes to an idle namespace. */
void key_first_call(char **arguments) {
    long keys = number(arguments[0]);
    allocate_ids(keys);
    run_workers(1, populate, &keys);
    report_first_calls(keys, number(arguments[1]));
}

/* Shim only: the footprint is what the state file occupies. */
void key_scale(char **arguments) {
    scattered = choice(arguments[0], "sequential", "scattered");
    long keys = number(arguments[1]), passes = divide_up(number(arguments[2]), keys);
    prepare(keys);
    report("create_ns", (double)time_passes(create, keys, 1).wall / keys);
    report("look_up_ns", (double)time_passes(look_up, keys, passes).wall / (keys * passes));
    if (keys == EXTENDED_TABLE) CHECK(semget(key_at(keys), 1, CREATE) == -1 && errno == ENOSPC);
    report_first_calls(keys, 100);

    struct stat state;
    CHECK(stat(find_state_mappings().list[0].path, &state) == 0);
    report("bytes", state.st_blocks * 512.0);
}
