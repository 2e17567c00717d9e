/* The order of waiters that nobody has counted. A waiter is seen to sleep by its state in /proc, which
 * means less under a tracer or an emulator, so these cases run only natively. */
#include "check.h"

/* The death wakes both waiters early in their calls, and the second one gets the CPU first. */
TEST(a_holders_death_serves_the_waiter_that_fell_asleep_first) {
    atomic_int *winner = shared_page();
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    OK(sched_setaffinity(0, sizeof one, &one));
    int set = new_set(1);
    /* With a second holder, the second waiter watches the holders and not just the first waiter. */
    OK(semctl(set, 0, SETVAL, 2));
    OK(change(set, 0, -1, SEM_UNDO));
    REPEAT(round, 10) {
        pid_t holder = LINGER(OK(change(set, 0, -1, SEM_UNDO))), waiters[2];
        *winner = 0;
        EACH(waiter, waiters) *waiter = BLOCK(
            OK(sched_setscheduler(0, waiter == waiters ? SCHED_IDLE : SCHED_OTHER, &(struct sched_param){0}));
            OK(change(set, 0, -1, SEM_UNDO));
            *winner = getpid();
            linger());
        KILL(holder);
        UNTIL(*winner);
        EQUAL(*winner, waiters[0]);
        EACH(waiter, waiters) KILL(*waiter);
    }
}
