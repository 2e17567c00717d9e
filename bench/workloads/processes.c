/* Costs that belong to a process or to the machine, and a real client. */
#include "workloads.h"

#include <dlfcn.h>
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <time.h>
#include <unistd.h>

void bare_system_call(char **arguments) {
    long calls = number(arguments[0]);
    pid_t parent = getppid();
    struct cost start = start_clocks();
    for (long call = 0; call < calls; call++) CHECK(getppid() == parent);
    report_cost(stop_clocks(start), calls);
}

/* Run without the shim, in the place where the shim runs. */
void kernel_closed(char **arguments) {
    (void)arguments;
    CHECK(msgget(IPC_PRIVATE, 0600) == -1 && errno == ENOSPC);
    CHECK(semget(IPC_PRIVATE, 1, 0600) == -1 && errno == ENOSPC);
    CHECK(shmget(IPC_PRIVATE, 1, 0600) == -1 && errno == ENOSPC);
}

void do_nothing(char **arguments) { (void)arguments; }

void library_loaded(char **arguments) {
    bool loaded = dlopen(arguments[1], RTLD_LAZY | RTLD_NOLOAD) != NULL;
    CHECK(loaded == choice(arguments[0], "no", "yes"));
}

static void require_library(char **environment, char *loaded, char *library) {
    run_program((char *[]){SELF, "library-loaded", loaded, library, NULL}, environment);
}

/* This process's environment with another preload. The empty ticket keeps the shim from putting
 * itself back. */
static char **environment_preloading(const char *library) {
    size_t count = 0;
    while (environ[count] != NULL) count++;
    char **copy = memcpy(shared_memory((count + 1) * sizeof *copy), environ, count * sizeof *copy);
    for (char **entry = copy; *entry != NULL; entry++) {
        if (strstr(*entry, "SYSVSHIM_TICKET=") == *entry) *entry = "SYSVSHIM_TICKET=";
        if (strstr(*entry, "LD_PRELOAD=") == *entry)
            CHECK(asprintf(entry, "LD_PRELOAD=%s", library) > 0);
    }
    return copy;
}

/* Under `sysvshim run`: times a process that does nothing, with each preload in turn. */
void preload_cost(char **arguments) {
    char *shim = getenv("LD_PRELOAD"), *empty = arguments[0];
    long rounds = number(arguments[1]);
    CHECK(shim != NULL);
    const char *metrics[] = {"none_ns", "empty_ns", "shim_ns"};
    char **environments[] = {environment_preloading(""), environment_preloading(empty), environ};
    require_library(environments[0], "no", shim);
    require_library(environments[1], "no", shim);
    require_library(environments[1], "yes", empty);
    require_library(environments[2], "yes", shim);

    double *times = shared_memory(COUNT(metrics) * rounds * sizeof *times);
    for (long round = 0; round < rounds; round++) {
        for (size_t turn = 0; turn < COUNT(metrics); turn++) {
            size_t preload = (round + turn) % COUNT(metrics);
            long start = now();
            run_program((char *[]){SELF, "do-nothing", NULL}, environments[preload]);
            times[preload * rounds + round] = now() - start;
        }
    }
    for (size_t preload = 0; preload < COUNT(metrics); preload++)
        report(metrics[preload], percentile(times + preload * rounds, rounds, 50));
}

/* fakeroot's daemon is not our child. It is whoever last received from the session's queue. */
static clockid_t fakeroot_daemon_clock(char *any_file) {
    struct stat file;
    struct msqid_ds queue;
    clockid_t clock;
    const char *key = getenv("FAKEROOTKEY");
    CHECK(key != NULL && stat(any_file, &file) == 0);
    CHECK(msgctl(msgget(number(key), 0), IPC_STAT, &queue) == 0);
    CHECK(queue.msg_lrpid > 0 && queue.msg_lrpid != getpid());
    CHECK(clock_getcpuclockid(queue.msg_lrpid, &clock) == 0);
    return clock;
}

static long read_only_files;

static int count_read_only(const char *path, const struct stat *file, int kind, struct FTW *walk) {
    (void)file, (void)walk;
    struct stat faked;
    CHECK(stat(path, &faked) == 0);
    read_only_files += kind == FTW_F && !(faked.st_mode & S_IWUSR);
    return 0;
}

/* Under fakeroot-sysv. The real files stay writable, so only its daemon knows the new modes. One
 * operation is the whole command. */
void fakeroot_chmod(char **arguments) {
    clockid_t daemon = fakeroot_daemon_clock(arguments[0]);
    long cpu = read_clock(daemon) + cpu_of_children(), start = now();
    run_program((char *[]){"chmod", "-R", "u-w", arguments[0], NULL}, environ);
    long wall = now() - start;
    cpu = read_clock(daemon) + cpu_of_children() - cpu;
    report_cost((struct cost){.wall = wall, .cpu = cpu}, 1);

    CHECK(nftw(arguments[0], count_read_only, 8, FTW_PHYS) == 0);
    CHECK(read_only_files == number(arguments[1]));
}
