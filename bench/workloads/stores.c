/* Which cache lines of the shim's state do processes with queues of their own store to?
 *
 * Comparing memory before and after would miss a lock word that returns to zero. So each worker
 * makes its mappings read-only. A store faults; the handler notes its line, lifts the protection
 * and lets that one instruction run; the trap after it restores the protection.
 */
#include "workloads.h"

#ifdef __x86_64__

#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LINE = 64, MOST_LINES = 1 << 22, TRAP_FLAG = 0x100, MESSAGE = 64 };

struct survey {
    int *queues;
    long messages;
    atomic_long stores;
    /* How many workers stored to each line of the state file. */
    atomic_ushort writers[MOST_LINES];
};

static struct survey *survey;
static struct state_mappings state;
static bool stored_to[MOST_LINES];

/* A fault names a store's first byte only. If it runs on into the next line, that line changes. */
static const char *next_line;
static char next_line_before[LINE];

static const struct state_mapping *mapping_of(const char *address) {
    for (size_t index = 0; index < state.count; index++)
        if (address >= state.list[index].start && address < state.list[index].end)
            return &state.list[index];
    return NULL;
}

static void note_store(const char *address) {
    const struct state_mapping *mapping = mapping_of(address);
    CHECK(mapping != NULL);
    size_t line = (mapping->offset + (address - mapping->start)) / LINE;
    CHECK(line < MOST_LINES);
    if (!stored_to[line]) survey->writers[line]++;
    stored_to[line] = true;
}

static void protect_state(int protection) {
    for (const struct state_mapping *each = state.list; each < state.list + state.count; each++)
        CHECK(mprotect(each->start, each->end - each->start, protection) == 0);
}

static void before_store(int signal, siginfo_t *fault, void *context) {
    (void)signal;
    note_store(fault->si_addr);
    survey->stores++;
    next_line = (const char *)((uintptr_t)fault->si_addr | (LINE - 1)) + 1;
    if (mapping_of(next_line) != NULL) memcpy(next_line_before, next_line, LINE);
    protect_state(PROT_READ | PROT_WRITE);
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
}

static void after_store(int signal, siginfo_t *trap, void *context) {
    (void)signal, (void)trap;
    if (mapping_of(next_line) != NULL && memcmp(next_line_before, next_line, LINE) != 0)
        note_store(next_line);
    protect_state(PROT_READ);
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}

/* The shim wraps handlers, and its wrapper would turn a fault in a message copy into EFAULT. So
 * let libc set up the action, then put the handler into the kernel's copy of it. */
static void handle_directly(int signal, void (*handler)(int, siginfo_t *, void *)) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO};
    struct {
        void (*handler)(int, siginfo_t *, void *);
        uint64_t flags, restorer, mask;
    } raw;
    CHECK(sigaction(signal, &action, NULL) == 0);
    CHECK(syscall(SYS_rt_sigaction, signal, NULL, &raw, sizeof raw.mask) == 0);
    raw.handler = handler;
    /* By instruction, because the shim also wraps libc's syscall(). */
    register long size __asm__("r10") = sizeof raw.mask;
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "0"((long)SYS_rt_sigaction), "D"((long)signal), "S"(&raw), "d"(0L), "r"(size)
                     : "rcx", "r11", "memory");
    CHECK(result == 0);
}

static void fill_and_drain(int queue) {
    for (long serial = 0; serial < survey->messages; serial++)
        send_message(queue, 1, serial, MESSAGE);
    for (long serial = 0; serial < survey->messages; serial++)
        expect_message(queue, 0, serial, MESSAGE);
}

/* Joining the namespace and growing a queue use shared structures, so they come first. */
static void watch_own_stores(int worker, void *context) {
    (void)context;
    int queue = survey->queues[worker];
    fill_and_drain(queue);
    meet_other_workers();
    fill_and_drain(queue);

    state = find_state_mappings();
    handle_directly(SIGSEGV, before_store);
    handle_directly(SIGTRAP, after_store);
    protect_state(PROT_READ);
    fill_and_drain(queue);
    protect_state(PROT_READ | PROT_WRITE);

    /* A mapping added meanwhile would have gone unwatched. */
    struct state_mappings after = find_state_mappings();
    for (size_t index = 0; index < after.count; index++)
        CHECK(mapping_of(after.list[index].start) && mapping_of(after.list[index].end - 1));
}

void stored_lines(char **arguments) {
    long processes = number(arguments[0]), written = 0, common = 0;
    survey = shared_memory(sizeof *survey);
    survey->queues = new_queues(processes);
    survey->messages = number(arguments[1]);
    run_workers(processes, watch_own_stores, NULL);

    for (size_t line = 0; line < MOST_LINES; line++) {
        written += survey->writers[line] > 0;
        common += survey->writers[line] > 1;
    }
    CHECK(written >= processes && survey->stores >= 2 * processes * survey->messages);
    report("stores", survey->stores);
    report("lines", written);
    report("common_lines", common);
}

#else

void stored_lines(char **arguments) {
    (void)arguments;
    fail(__FILE__, __LINE__, "stepping over a store is written for x86-64 only");
}

#endif
