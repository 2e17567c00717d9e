/* Calls made beside many other processes or attachments. */
#include "workloads.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096 };

static long crowd_size;
static pid_t *crowd;

void do_nothing_for_ever(char **arguments) {
    (void)arguments;
    for (;;) pause();
}

/* Starts processes that each call `arrive`, and then stay until they are killed. */
static void gather_crowd(long size, void (*arrive)(int id, int member), int id) {
    crowd = shared_memory(size * sizeof *crowd);
    for (crowd_size = 0; crowd_size < size; crowd_size++) {
        pid_t child = fork_dependent();
        if (child == 0) {
            arrive(id, crowd_size);
            do_nothing_for_ever(NULL);
        }
        crowd[crowd_size] = child;
    }
}

/* Pauses in a wait for the crowd, which would never end if a member had failed. */
static void wait_a_little(void) {
    CHECK(waitpid(-1, NULL, WNOHANG) == 0);
    usleep(1000);
}

static bool is_asleep(pid_t process) {
    char path[32], status[512];
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    FILE *file = fopen(path, "r");
    CHECK(file != NULL && fgets(status, sizeof status, file) != NULL && fclose(file) == 0);
    return strrchr(status, ')')[2] == 'S';
}

static long cpu_of_crowd(void) {
    long cpu = 0;
    for (long member = 0; member < crowd_size; member++) {
        clockid_t clock;
        CHECK(clock_getcpuclockid(crowd[member], &clock) == 0);
        cpu += read_clock(clock);
    }
    return cpu;
}

static long switches_of_crowd(void) {
    long sum = 0, switches;
    for (long member = 0; member < crowd_size; member++) {
        char path[48];
        snprintf(path, sizeof path, "/proc/%d/schedstat", crowd[member]);
        FILE *file = fopen(path, "r");
        CHECK(file != NULL && fscanf(file, "%*d %*d %ld", &switches) == 1 && fclose(file) == 0);
        sum += switches;
    }
    return sum;
}

/* Times `rounds` of `work` once the crowd is asleep, then ends the crowd. The CPU time includes
 * the crowd's, so that sleepers who poll show. */
static struct cost time_beside_crowd(void (*work)(int id), int id, long rounds) {
    for (long member = 0; member < crowd_size; member++)
        while (!is_asleep(crowd[member])) wait_a_little();
    work(id);

    long switches_before = switches_of_crowd(), cpu_before = cpu_of_crowd();
    struct cost start = start_clocks();
    for (long round = 0; round < rounds; round++) work(id);
    struct cost cost = stop_clocks(start);
    cost.cpu += cpu_of_crowd() - cpu_before;
    cost.switches += switches_of_crowd() - switches_before;

    for (long member = 0; member < crowd_size; member++) CHECK(kill(crowd[member], SIGKILL) == 0);
    for (int member = 0, status; member < crowd_size; member++)
        CHECK(wait(&status) > 0 && status == SIGKILL);
    return cost;
}

static void sleep_on_own_semaphore(int set, int member) {
    change(set, 1 + member, -1, 0);
    CHECK(!"nobody posts this semaphore");
}

static void post_and_take(int set) {
    change(set, 0, +1, 0);
    change(set, 0, -1, IPC_NOWAIT);
}

/* The others sleep on other semaphores of the same set. One operation is one call. */
void crowd_of_sleepers(char **arguments) {
    long sleepers = number(arguments[0]), pairs = divide_up(number(arguments[1]), 2);
    int set = new_set(1 + sleepers);
    gather_crowd(sleepers, sleep_on_own_semaphore, set);
    for (long member = 0; member < sleepers; member++)
        while (semctl(set, 1 + member, GETNCNT) != 1) wait_a_little();
    report_cost(time_beside_crowd(post_and_take, set, pairs), 2 * pairs);
}

static void sleep_for_a_second(int set) {
    (void)set;
    CHECK(sleep(1) == 0);
}

/* Nobody posts. One operation is one second of the whole crowd's waiting. */
void idle_sleepers(char **arguments) {
    long sleepers = number(arguments[0]), seconds = number(arguments[1]);
    int set = new_set(1 + sleepers);
    gather_crowd(sleepers, sleep_on_own_semaphore, set);
    report_cost(time_beside_crowd(sleep_for_a_second, set, seconds), seconds);
}

static void wait_for_zero(int set, int member) {
    (void)member;
    change(set, 0, 0, 0);
    CHECK(!"this semaphore is never zero");
}

/* The others wait for this very semaphore to be zero, as at a barrier. One operation is one call. */
void crowd_at_a_barrier(char **arguments) {
    long waiters = number(arguments[0]), pairs = divide_up(number(arguments[1]), 2);
    int set = new_set(1);
    change(set, 0, +1, 0);
    gather_crowd(waiters, wait_for_zero, set);
    while (semctl(set, 0, GETZCNT) != waiters) wait_a_little();
    report_cost(time_beside_crowd(post_and_take, set, pairs), 2 * pairs);
}

static void take_a_slot_and_exec(int set, int member) {
    (void)member;
    change(set, 0, -1, SEM_UNDO);
    CHECK(execl(SELF, SELF, "do-nothing-for-ever", NULL) != -1);
}

static void find_no_slot(int set) {
    CHECK(semop(set, &(struct sembuf){0, -1, IPC_NOWAIT}, 1) == -1 && errno == EAGAIN);
}

/* A job server whose every slot is held with SEM_UNDO by a process that has since called exec.
 * One operation is a refused attempt, which has to be sure that they all still live. */
void crowd_of_holders(char **arguments) {
    long holders = number(arguments[0]), attempts = number(arguments[1]);
    int set = new_set(1);
    change(set, 0, holders, 0);
    gather_crowd(holders, take_a_slot_and_exec, set);
    while (semctl(set, 0, GETVAL) != 0) wait_a_little();
    report_cost(time_beside_crowd(find_no_slot, set, attempts), attempts);
    CHECK(semctl(set, 0, GETVAL) == holders);
}

static long attachments(int segment) {
    struct shmid_ds status;
    CHECK(shmctl(segment, IPC_STAT, &status) == 0);
    return status.shm_nattch;
}

static void *attach(void *segment) {
    CHECK(shmat(*(int *)segment, NULL, 0) != (void *)-1);
    return NULL;
}

/* The attachment outlives the thread, as in a server with a pool of workers. */
static void attach_from_a_thread(int segment, int member) {
    (void)member;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, attach, &segment) == 0 && pthread_join(thread, NULL) == 0);
}

static void find_unattached(int segment) { CHECK(attachments(segment) == 0); }

/* The others are attached to another segment. One operation is one IPC_STAT. */
void crowd_of_attachers(char **arguments) {
    long attachers = number(arguments[0]), calls = number(arguments[1]);
    int theirs = new_segment(PAGE), ours = new_segment(PAGE);
    gather_crowd(attachers, attach_from_a_thread, theirs);
    while (attachments(theirs) != attachers) wait_a_little();
    report_cost(time_beside_crowd(find_unattached, ours, calls), calls);
    CHECK(attachments(theirs) == 0);
}

/* This process has the attachments. One operation maps and unmaps a page of plain memory. */
void crowd_of_attachments(char **arguments) {
    long count = number(arguments[0]), pages = number(arguments[1]);
    int segment = new_segment(PAGE);
    for (long made = 0; made < count; made++) attach(&segment);

    struct cost start = start_clocks();
    for (long page = 0; page < pages; page++) {
        void *memory = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(memory != MAP_FAILED && munmap(memory, PAGE) == 0);
    }
    report_cost(stop_clocks(start), pages);
    CHECK(attachments(segment) == count);
}
