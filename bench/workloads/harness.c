#include "harness.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: failed: %s (errno: %m)\n", file, line, condition);
    _exit(1);
}

long number(const char *argument) {
    char *end;
    long value = strtol(argument, &end, 10);
    CHECK(*end == '\0' && value > 0);
    return value;
}

bool choice(const char *argument, const char *first, const char *second) {
    CHECK(strcmp(argument, first) == 0 || strcmp(argument, second) == 0);
    return strcmp(argument, second) == 0;
}

long divide_up(long dividend, long divisor) { return (dividend + divisor - 1) / divisor; }

void *shared_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

void set_kernel_number(const char *name, long value) {
    char path[64], text[32];
    snprintf(path, sizeof path, "/proc/sys/kernel/%s", name);
    int length = snprintf(text, sizeof text, "%ld\n", value);
    int file = open(path, O_WRONLY);
    CHECK(file >= 0 && write(file, text, length) == length && close(file) == 0);
}

long read_clock(clockid_t clock) {
    struct timespec time;
    CHECK(clock_gettime(clock, &time) == 0);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

long now(void) { return read_clock(CLOCK_MONOTONIC); }

static long count_switches(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

/* The CPU clock takes a system call to read, so both functions read it outside the wall time. */
struct cost start_clocks(void) {
    long switches = count_switches(), cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    return (struct cost){.wall = now(), .cpu = cpu, .switches = switches};
}

struct cost stop_clocks(struct cost start) {
    long wall = now() - start.wall, cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID) - start.cpu;
    return (struct cost){.wall = wall, .cpu = cpu, .switches = count_switches() - start.switches};
}

long cpu_of_children(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_CHILDREN, &usage) == 0);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000000 +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
}

void make_first_call(void) { CHECK(msgget(1, 0) == -1 && errno == ENOENT); }

pid_t fork_dependent(void) {
    pid_t parent = getpid(), child = fork();
    CHECK(child >= 0);
    if (child == 0) CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
    return child;
}

static struct crew {
    pthread_barrier_t barrier;
    struct shift {
        struct cost start, cost;
    } shifts[];
} *crew;

void meet_other_workers(void) {
    int result = pthread_barrier_wait(&crew->barrier);
    CHECK(result == 0 || result == PTHREAD_BARRIER_SERIAL_THREAD);
}

static void start_worker(int worker, work_function *work, void *context) {
    if (fork_dependent() > 0) return;
    make_first_call();
    meet_other_workers();
    struct cost start = start_clocks();
    work(worker, context);
    crew->shifts[worker] = (struct shift){.start = start, .cost = stop_clocks(start)};
    meet_other_workers();
    _exit(0);
}

struct cost run_workers(int count, work_function *work, void *context) {
    crew = shared_memory(sizeof *crew + count * sizeof *crew->shifts);
    pthread_barrierattr_t between_processes;
    CHECK(pthread_barrierattr_init(&between_processes) == 0);
    CHECK(pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED) == 0);
    CHECK(pthread_barrier_init(&crew->barrier, &between_processes, count) == 0);

    for (int worker = 0; worker < count; worker++) start_worker(worker, work, context);
    for (int worker = 0, status; worker < count; worker++) CHECK(wait(&status) > 0 && status == 0);

    long first_start = LONG_MAX, last_end = 0, cpu = 0, switches = 0;
    for (const struct shift *shift = crew->shifts; shift < crew->shifts + count; shift++) {
        long end = shift->start.wall + shift->cost.wall;
        if (shift->start.wall < first_start) first_start = shift->start.wall;
        if (end > last_end) last_end = end;
        cpu += shift->cost.cpu;
        switches += shift->cost.switches;
    }
    return (struct cost){.wall = last_end - first_start, .cpu = cpu, .switches = switches};
}

void run_program(char *const arguments[], char *const environment[]) {
    pid_t child;
    int status;
    errno = posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environment);
    CHECK(errno == 0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double percentile(double *samples, size_t count, int percent) {
    qsort(samples, count, sizeof *samples, ascending);
    return samples[divide_up(count * percent, 100) - 1];
}

void report(const char *metric, double value) { printf("%s %.10g\n", metric, value); }

void report_cost(struct cost cost, long operations) {
    report("operations", operations);
    report("ns", (double)cost.wall / operations);
    report("cpu_ns", (double)cost.cpu / operations);
    report("switches", (double)cost.switches / operations);
}

struct state_mappings find_state_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps != NULL);
    struct state_mappings state = {0};
    for (char line[1024]; fgets(line, sizeof line, maps);) {
        struct state_mapping found;
        int fields = sscanf(line, "%p-%p rw-s %zx %*s %*s %511[^\n]", (void **)&found.start,
                            (void **)&found.end, &found.offset, found.path);
        if (fields < 4 || strcmp(basename(found.path), "state") != 0) continue;
        CHECK(state.count < COUNT(state.list));
        state.list[state.count++] = found;
    }
    CHECK(fclose(maps) == 0 && state.count > 0);
    return state;
}
