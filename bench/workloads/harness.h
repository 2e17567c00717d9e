/* What every workload shares: checks, clocks, worker processes and the output format. */
#pragma once

#define _GNU_SOURCE

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* This program, for workloads that need a new process. */
#define SELF "/proc/self/exe"

_Noreturn void fail(const char *file, int line, const char *condition);

long number(const char *argument);

/* Whether `argument` is the second of its two allowed values. */
bool choice(const char *argument, const char *first, const char *second);

long divide_up(long dividend, long divisor);

/* Zeroed memory that children share with their parent. */
void *shared_memory(size_t size);

/* Sets the IPC namespace's value of kernel.NAME. */
void set_kernel_number(const char *name, long value);

/* Wall-clock and CPU time in nanoseconds, and context switches: one reading, or the difference
 * between two. */
struct cost {
    long wall, cpu, switches;
};

long read_clock(clockid_t clock);
long now(void);
struct cost start_clocks(void);
struct cost stop_clocks(struct cost start);

/* The CPU time of the children that have been waited for. */
long cpu_of_children(void);

/* A process's first call joins the namespace. That cost has a workload of its own, so the others
 * pay it before their clocks start. */
void make_first_call(void);

/* Forks a child that dies with its parent, so that a failed check leaves nobody waiting. */
pid_t fork_dependent(void);

/* Runs `work` in `count` processes that start together. The cost runs from the first one's start
 * to the last one's end and sums their CPU time; it leaves out fork, first call and exit. */
typedef void work_function(int worker, void *context);
struct cost run_workers(int count, work_function *work, void *context);

/* From `work`: returns when every worker has got this far. */
void meet_other_workers(void);

/* Runs a program and requires it to succeed. */
void run_program(char *const arguments[], char *const environment[]);

/* Sorts `samples`. */
double percentile(double *samples, size_t count, int percent);

/* Prints one line of the result. */
void report(const char *metric, double value);

/* Reports `operations`, and `ns`, `cpu_ns` and `switches` for each of them. */
void report_cost(struct cost cost, long operations);

/* Times `trips` exchanges between two processes, then as many again one by one for `p50_ns` and
 * `p99_ns`. `placement` is `any`, `one-cpu` or `two-cpus`. */
struct round_trip {
    void (*ask)(int id, long serial);
    void (*answer)(int id, long serial);
    int id;
};
void report_round_trips(struct round_trip trip, const char *placement, long trips);

struct state_mappings {
    size_t count;
    struct state_mapping {
        char *start, *end;
        size_t offset;
        char path[512];
    } list[256];
};

/* Lists this process's writable mappings of the shim's state file, and requires at least one. */
struct state_mappings find_state_mappings(void);
