/* Semaphores: arrays, control commands, time-outs and the order in which sleepers are served. */
#include "check.h"

static int timed(int set, int delta, time_t seconds, long nanoseconds) {
    return semtimedop(set, &(struct sembuf){0, delta, 0}, 1, &(struct timespec){seconds, nanoseconds});
}

TEST(semget_checks_the_count) {
    FAILS(semget(KEY, 0, CREATE), EINVAL);
    FAILS(semget(KEY, -1, CREATE), EINVAL);
    FAILS(semget(KEY, 32001, 0), EINVAL);
    int set = OK(semget(KEY, 3, CREATE));
    EQUAL(semget(KEY, 0, 0), set);
    EQUAL(semget(KEY, 2, CREATE), set);
    FAILS(semget(KEY, 4, CREATE), EINVAL);
    FAILS(semget(KEY, 4, CREATE | IPC_EXCL), EEXIST);
    EQUAL(set_status(set).sem_nsems, 3);
}

TEST(the_largest_set_starts_at_zero_even_in_reused_space) {
    static unsigned short values[32001];
    REPEAT(round, 2) {
        int set = new_set(32000);
        values[32000] = 0xbeef;
        OK(semctl(set, 0, GETALL, values));
        REPEAT(i, 32000) { ASSERT(values[i] == 0); values[i] = i; }
        EQUAL(values[32000], 0xbeef);
        OK(semctl(set, 0, SETALL, values));
        EQUAL(value_of(set, 31999), 31999);
        OK(semctl(set, 0, IPC_RMID));
    }
}

TEST(getall_gives_each_value_and_nothing_more_at_any_size) {
    for (int count = 1; count < 200; count++) {
        unsigned short values[200] = {0};
        int set = new_set(count);
        REPEAT(i, count) OK(semctl(set, i, SETVAL, 1000 + i));
        values[count] = 0xbeef;
        OK(semctl(set, 0, GETALL, values));
        REPEAT(i, count) ASSERT(values[i] == 1000 + i);
        EQUAL(values[count], 0xbeef);
    }
}

TEST(an_array_applies_in_order_and_wholly_or_not_at_all) {
    int set = new_set(2);
    OK(SEMOP(set, {0, 1, 0}, {0, -1, IPC_NOWAIT}, {0, 0, IPC_NOWAIT}));
    FAILS(SEMOP(set, {0, -1, IPC_NOWAIT}, {0, 1, 0}), EAGAIN);
    FAILS(SEMOP(set, {0, 5, 0}, {1, -1, IPC_NOWAIT}), EAGAIN);
    FAILS(SEMOP(set, {0, 5, 0}, {0, 0, IPC_NOWAIT}), EAGAIN);
    FAILS(SEMOP(set, {1, 1, 0}, {0, 32767, 0}, {0, 1, 0}), ERANGE);
    FAILS(SEMOP(set, {0, 1, 0}, {2, 1, 0}), EFBIG);
    CHECK(value_of(set, 0) == 0 && value_of(set, 1) == 0);
}

TEST(an_array_may_hold_semopm_operations) {
    struct sembuf operations[501];
    int set = new_set(250);
    REPEAT(i, 501) operations[i] = (struct sembuf){i % 250, 1, SEM_UNDO};
    FAILS(semop(set, operations, 501), E2BIG);
    FAILS(semop(set, operations, 0), EINVAL);
    IN_CHILD(OK(semop(set, operations, 500)); REPEAT(i, 250) EQUAL(value_of(set, i), 2));
    REPEAT(i, 250) EQUAL(value_of(set, i), 0);
}

TEST(bad_arguments_are_refused) {
    static const int per_semaphore[] = {GETVAL, GETPID, GETNCNT, GETZCNT, SETVAL};
    int set = new_set(2);
    EACH(command, per_semaphore) {
        FAILS(semctl(set, 2, *command, 0), EINVAL);
        FAILS(semctl(set, -1, *command, 0), EINVAL);
        FAILS(semctl(set + 1, 0, *command, 0), EINVAL);
    }
    FAILS(semctl(set, 0, 99, 0), EINVAL);
    FAILS(semctl(set, 0, SETVAL, -1), ERANGE);
    FAILS(semctl(set, 0, SETVAL, 32768), ERANGE);
    FAILS(semctl(set, 0, SETALL, (unsigned short[]){1, 32768}), ERANGE);
    EQUAL(value_of(set, 0), 0);
    OK(semctl(set, 0, SETVAL, 32767));
    FAILS(change(set, 0, 1, 0), ERANGE);
    FAILS(change(set, 0, -32768, IPC_NOWAIT), EAGAIN);
    FAILS(change(-1, 0, 1, 0), EINVAL);
    FAILS(change(set + 1, 0, 1, 0), EINVAL);
}

TEST(pids_and_times_record_the_last_change) {
    int set = new_set(3);
    CHECK(!semctl(set, 0, GETPID) && is_recent(set_status(set).sem_ctime));
    OK(semctl(set, 0, SETVAL, 1));
    FAILS(change(set, 1, -1, IPC_NOWAIT), EAGAIN);
    CHECK(semctl(set, 0, GETPID) == getpid() && !semctl(set, 1, GETPID));
    EQUAL(set_status(set).sem_otime, 0);

    pid_t child = SPAWN(OK(SEMOP(set, {0, -1, 0}, {1, 0, 0})));
    REAP(child);
    CHECK(semctl(set, 0, GETPID) == child && semctl(set, 1, GETPID) == child);
    CHECK(!semctl(set, 2, GETPID) && is_recent(set_status(set).sem_otime));
    OK(semctl(set, 0, SETALL, (unsigned short[]){1, 2, 3}));
    REPEAT(i, 3) EQUAL(semctl(set, i, GETPID), getpid());
}

TEST(sem_info_counts_sets_and_semaphores) {
    new_set(3), new_set(4);
    OK(semctl(new_set(5), 0, IPC_RMID));
    struct seminfo info;
    REPEAT(usage, 2) {
        EQUAL(semctl(0, 0, usage ? SEM_INFO : IPC_INFO, &info), 1);
        printf("map %d mni %d mns %d mnu %d msl %d opm %d ume %d usz %d vmx %d aem %d\n", info.semmap,
               info.semmni, info.semmns, info.semmnu, info.semmsl, info.semopm, info.semume,
               info.semusz, info.semvmx, info.semaem);
    }
    CHECK(info.semusz == 2 && info.semaem == 7);
}

TEST(a_time_out_gives_eagain_and_never_early) {
    int set = new_set(1);
    struct timespec start, end, limit = {0, 30000000};
    clock_gettime(CLOCK_MONOTONIC, &start);
    FAILS(semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &limit), EAGAIN);
    clock_gettime(CLOCK_MONOTONIC, &end);
    CHECK((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec >= 30000000);
    EQUAL(limit.tv_nsec, 30000000);
    EQUAL(semctl(set, 0, GETNCNT), 0);
    FAILS(timed(set, -1, 0, 0), EAGAIN);
    FAILS(timed(set, -1, -1, 0), EINVAL);
    FAILS(timed(set, -1, 0, -1), EINVAL);
    FAILS(timed(set, 1, 0, 1000000000), EINVAL);
    OK(timed(set, 1, 0, 0));
    OK(semtimedop(set, &(struct sembuf){0, -1, 0}, 1, NULL));
}

TEST(the_largest_time_out_does_not_overflow) {
    int set = new_set(1);
    pid_t sleeper = BLOCK(OK(timed(set, -1, LONG_MAX, 999999999)));
    EQUAL(semctl(set, 0, GETNCNT), 1);
    OK(change(set, 0, 1, 0));
    REAP(sleeper);
}

TEST(a_post_belongs_at_once_to_the_oldest_sleeper) {
    int set = new_set(1);
    pid_t sleepers[5];
    EACH(sleeper, sleepers) *sleeper = BLOCK(OK(change(set, 0, -1, 0)));
    REPEAT(i, 5) {
        EQUAL(semctl(set, 0, GETNCNT), 5 - i);
        OK(change(set, 0, 1, 0));
        FAILS(change(set, 0, -1, IPC_NOWAIT), EAGAIN);
        EQUAL(semctl(set, 0, GETPID), sleepers[i]);
        REAP(sleepers[i]);
    }
}

TEST(waits_for_zero_are_counted_where_they_stopped_until_a_value_becomes_zero) {
    int set = new_set(3);
    OK(SEMOP(set, {1, 1, 0}, {2, 1, 0}));
    pid_t sleeper = BLOCK(OK(SEMOP(set, {0, 0, 0}, {1, 0, 0}, {2, 0, 0})));
    OK(change(set, 0, 1, 0));
    CHECK(semctl(set, 0, GETZCNT) == 0 && semctl(set, 1, GETZCNT) == 1);
    OK(change(set, 2, -1, 0));
    CHECK(semctl(set, 0, GETZCNT) == 1 && semctl(set, 1, GETZCNT) == 0);
    OK(SEMOP(set, {0, -1, 0}, {1, -1, 0}));
    REAP(sleeper);
}

TEST(a_small_request_passes_a_large_one) {
    int set = new_set(1);
    pid_t large = BLOCK(OK(change(set, 0, -3, 0))), small = BLOCK(OK(change(set, 0, -1, 0)));
    OK(change(set, 0, 2, 0));
    REAP(small);
    CHECK(value_of(set, 0) == 1 && semctl(set, 0, GETNCNT) == 1);
    OK(change(set, 0, 2, 0));
    EQUAL(value_of(set, 0), 0);
    REAP(large);
}

TEST(a_brief_zero_wakes_all_who_wait_for_it) {
    int set = new_set(1);
    pid_t sleepers[3];
    OK(change(set, 0, 1, 0));
    EACH(sleeper, sleepers) *sleeper = BLOCK(OK(change(set, 0, 0, 0)));
    OK(SEMOP(set, {0, -1, 0}, {0, 1, 0}));
    EQUAL(semctl(set, 0, GETZCNT), 3);
    OK(change(set, 0, -1, 0));
    OK(change(set, 0, 1, 0));
    EQUAL(semctl(set, 0, GETZCNT), 0);
    EACH(sleeper, sleepers) REAP(*sleeper);
}

TEST(an_array_among_waits_for_zero_is_served_at_another_value) {
    int set = new_set(2);
    OK(change(set, 0, 1, 0));
    pid_t zero = BLOCK(OK(change(set, 0, 0, 0)));
    pid_t array = BLOCK(OK(SEMOP(set, {0, -3, 0}, {0, 2, 0})));
    pid_t spanning = BLOCK(OK(SEMOP(set, {1, -1, 0}, {0, 1, 0})));
    OK(change(set, 1, 1, 0));
    REAP(spanning);
    OK(change(set, 0, 1, 0));
    CHECK(value_of(set, 0) == 2 && semctl(set, 0, GETZCNT) == 1);
    REAP(array);
    OK(change(set, 0, -2, 0));
    REAP(zero);
}

TEST(one_sleepers_array_releases_the_next) {
    int set = new_set(3);
    pid_t last = BLOCK(OK(SEMOP(set, {1, -1, 0}, {2, 7, 0})));
    pid_t first = BLOCK(OK(SEMOP(set, {0, -1, 0}, {1, 1, 0})));
    OK(change(set, 0, 1, 0));
    EQUAL(value_of(set, 2), 7);
    REAP(first), REAP(last);
}

TEST(a_sleeper_is_counted_on_the_operation_that_blocks_it) {
    int set = new_set(3);
    OK(semctl(set, 2, SETVAL, 1));
    pid_t sleeper = BLOCK(OK(SEMOP(set, {0, -1, 0}, {1, -1, 0}, {2, 0, 0})));
    CHECK(semctl(set, 0, GETNCNT) == 1 && !semctl(set, 1, GETNCNT) && !semctl(set, 2, GETZCNT));
    OK(semctl(set, 0, SETVAL, 1));
    CHECK(!semctl(set, 0, GETNCNT) && semctl(set, 1, GETNCNT) == 1 && value_of(set, 0) == 1);
    OK(change(set, 1, 1, 0));
    CHECK(!semctl(set, 1, GETNCNT) && semctl(set, 2, GETZCNT) == 1);
    OK(semctl(set, 0, SETALL, (unsigned short[]){1, 1, 0}));
    EQUAL(value_of(set, 0), 0);
    REAP(sleeper);
}

/* All begin in line, so each hands the lock to the next and at once wants it back. */
TEST(a_convoy_on_one_lock_gives_everyone_every_turn) {
    enum { RIVALS = 70, TURNS = 6 };
    int set = new_set(1);
    volatile long *turns = shared_page();
    pid_t rivals[RIVALS];
    EACH(rival, rivals) *rival = SPAWN(REPEAT(turn, TURNS) {
        OK(change(set, 0, -1, SEM_UNDO));
        long before = *turns;
        sched_yield();
        *turns = before + 1;
        OK(change(set, 0, 1, SEM_UNDO));
    });
    UNTIL(semctl(set, 0, GETNCNT) == RIVALS);
    OK(change(set, 0, 1, 0));
    EACH(rival, rivals) REAP(*rival);
    EQUAL(*turns, RIVALS * TURNS);
    CHECK(value_of(set, 0) == 1 && !semctl(set, 0, GETNCNT));
}

/* The sleepers on one semaphore keep their places when an array ties it to another. */
TEST(an_array_joins_the_lines_of_all_its_semaphores) {
    int set = new_set(2);
    pid_t first = BLOCK(OK(change(set, 0, -1, 0))), second = BLOCK(OK(change(set, 1, -1, 0)));
    pid_t both = BLOCK(OK(SEMOP(set, {0, -1, 0}, {1, -1, 0})));
    pid_t last = BLOCK(OK(change(set, 1, -1, 0)));
    OK(SEMOP(set, {0, 1, 0}, {1, 1, 0}));
    REAP(first), REAP(second);
    OK(change(set, 0, 1, 0));
    CHECK(semctl(set, 0, GETNCNT) == 0 && semctl(set, 1, GETNCNT) == 2);
    OK(change(set, 1, 1, 0));
    REAP(both);
    OK(change(set, 1, 1, 0));
    REAP(last);
    CHECK(value_of(set, 0) == 0 && value_of(set, 1) == 0);
}

/* Each one that is served makes way for the one ahead of it. */
TEST(serving_a_later_array_can_free_an_earlier_one) {
    enum { LINKS = 12 };
    int set = new_set(LINKS + 1);
    pid_t chain[LINKS];
    REPEAT(link, LINKS) chain[link] = BLOCK(OK(SEMOP(set, {link + 1, -1, 0}, {link, 1, 0})));
    OK(change(set, LINKS, 1, 0));
    EQUAL(value_of(set, 0), 1);
    EACH(link, chain) REAP(*link);
}

TEST(a_sleeper_can_fail_on_a_later_operation) {
    int set = new_set(2);
    pid_t impatient = BLOCK(FAILS(SEMOP(set, {0, -1, 0}, {1, -1, IPC_NOWAIT}), EAGAIN));
    pid_t overflowing = BLOCK(FAILS(SEMOP(set, {0, -1, 0}, {1, 32767, 0}, {1, 1, 0}), ERANGE));
    pid_t patient = BLOCK(OK(SEMOP(set, {1, 0, IPC_NOWAIT}, {0, -1, 0})));
    OK(change(set, 0, 1, 0));
    REAP(impatient), REAP(overflowing), REAP(patient);
    CHECK(value_of(set, 0) == 0 && value_of(set, 1) == 0);
}

TEST(a_killed_sleeper_takes_nothing_and_is_not_counted) {
    int set = new_set(2);
    OK(change(set, 1, 1, 0));
    KILL(BLOCK(change(set, 0, -1, 0)));
    KILL(BLOCK(change(set, 1, 0, 0)));
    CHECK(!semctl(set, 0, GETNCNT) && !semctl(set, 1, GETZCNT));
    KILL(BLOCK(change(set, 0, -1, 0)));
    OK(change(set, 0, 1, 0));
    EQUAL(value_of(set, 0), 1);
}

TEST(removal_wakes_every_sleeper_with_eidrm) {
    int set = new_set(2);
    OK(change(set, 1, 1, 0));
    pid_t sleepers[] = {
        BLOCK(FAILS(timed(set, -1, 1000, 0), EIDRM)),
        BLOCK(FAILS(change(set, 1, 0, 0), EIDRM)),
        BLOCK(FAILS(SEMOP(set, {1, -1, SEM_UNDO}, {0, -1, 0}), EIDRM)),
    };
    OK(semctl(set, 0, IPC_RMID));
    EACH(sleeper, sleepers) REAP(*sleeper);
}

TEST(philosophers_never_share_a_fork) {
    enum { SEATS = 5, MEALS = 3000 };
    int set = new_set(SEATS);
    volatile long *uses = shared_page();
    pid_t philosophers[SEATS];
    REPEAT(left, SEATS) philosophers[left] = SPAWN(REPEAT(meal, MEALS) {
        int right = (left + 1) % SEATS;
        OK(SEMOP(set, {left, -1, SEM_UNDO}, {right, -1, SEM_UNDO}));
        long seen_left = uses[left], seen_right = uses[right];
        if (meal % 100 == 0) usleep(1);
        uses[left] = seen_left + 1, uses[right] = seen_right + 1;
        OK(change(set, left, 1, SEM_UNDO));
        OK(change(set, right, 1, SEM_UNDO));
    });
    REPEAT(i, SEATS) OK(change(set, i, 1, 0));
    EACH(philosopher, philosophers) REAP(*philosopher);
    REPEAT(i, SEATS) CHECK(uses[i] == 2 * MEALS && value_of(set, i) == 1);
}
