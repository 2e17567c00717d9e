/* SEM_UNDO belongs to the process, and is applied when that ends. */
#include "check.h"

static int set;

static void create(int value) {
    set = new_set(2);
    OK(semctl(set, 0, SETVAL, value));
}

static void *take(void *unused) {
    OK(change(set, 0, -1, SEM_UNDO));
    return unused;
}

#define VALUE_IS(expected) EQUAL(value_of(set, 0), expected)

TEST(every_kind_of_death_applies_it) {
    create(1);
    IN_CHILD(take(NULL); exit(0));
    VALUE_IS(1);
    IN_CHILD(take(NULL); syscall(SYS_exit, 0));
    VALUE_IS(1);
    set_rlimit(RLIMIT_CORE, 0);
    DIES_OF(SPAWN(take(NULL); abort()), SIGABRT);
    VALUE_IS(1);
    pid_t holder = LINGER(take(NULL));
    OK(change(set, 0, 1, 0));
    KILL(holder);
    EQUAL(semctl(set, 0, GETPID), holder);
    VALUE_IS(2);
}

TEST(every_call_sees_it_as_soon_as_waitpid_returns) {
    unsigned short values[2];
    create(1);
    REPEAT(round, 100) {
        IN_CHILD(take(NULL));
        CHECK(semctl(set, 0, GETALL, values) == 0 && values[0] == 1);
        IN_CHILD(take(NULL));
        FAILS(change(set, 0, 0, IPC_NOWAIT), EAGAIN);
        IN_CHILD(take(NULL));
        OK(change(set, 0, -1, IPC_NOWAIT));
        IN_CHILD(OK(change(set, 0, 1, SEM_UNDO)));
        FAILS(change(set, 0, -1, IPC_NOWAIT), EAGAIN);
        OK(change(set, 0, 1, 0));
    }
}

TEST(adjustments_add_up_and_cover_every_set) {
    int sets[200];
    EACH(each, sets) *each = new_set(2);
    IN_CHILD(EACH(each, sets) {
        OK(SEMOP(*each, {0, 5, SEM_UNDO}, {0, -2, SEM_UNDO}, {0, 10, 0}, {1, 1, SEM_UNDO}));
        FAILS(SEMOP(*each, {0, 1, SEM_UNDO}, {1, -2, IPC_NOWAIT}), EAGAIN);
    });
    EACH(each, sets) CHECK(value_of(*each, 0) == 10 && value_of(*each, 1) == 0);
}

TEST(the_result_is_clamped) {
    create(0);
    IN_CHILD(OK(change(set, 0, 5, SEM_UNDO)); OK(change(set, 0, -3, 0)));
    VALUE_IS(0);
    IN_CHILD(OK(SEMOP(set, {0, 5, 0}, {0, -5, SEM_UNDO}, {0, 32766, 0})));
    VALUE_IS(32767);
}

TEST(an_adjustment_has_a_range) {
    create(32767);
    OK(SEMOP(set, {0, -32767, SEM_UNDO}, {0, 1, 0}));
    FAILS(change(set, 0, -1, SEM_UNDO), ERANGE);
    VALUE_IS(1);
    OK(SEMOP(set, {1, 32767, SEM_UNDO}, {1, -32767, 0}, {1, 1, SEM_UNDO}));
    FAILS(change(set, 1, 1, SEM_UNDO), ERANGE);
}

TEST(setval_and_setall_clear_it) {
    create(0);
    pid_t holder = LINGER(OK(SEMOP(set, {0, 1, SEM_UNDO}, {1, 1, SEM_UNDO})));
    OK(semctl(set, 0, SETVAL, 5));
    KILL(holder);
    CHECK(value_of(set, 0) == 5 && value_of(set, 1) == 0);
    holder = LINGER(OK(SEMOP(set, {0, 1, SEM_UNDO}, {1, 1, SEM_UNDO})));
    OK(semctl(set, 0, SETALL, (unsigned short[]){7, 8}));
    KILL(holder);
    CHECK(value_of(set, 0) == 7 && value_of(set, 1) == 8);
}

TEST(it_does_not_reach_a_new_set_with_the_same_id) {
    create(1);
    int old = set;
    pid_t holder = LINGER(take(NULL));
    OK(semctl(set, 0, IPC_RMID));
    OK(set_sysctl("sem_next_id", text("%d", old)));
    create(3);
    EQUAL(set, old);
    KILL(holder);
    VALUE_IS(3);
}

TEST(a_served_sleeper_gets_its_adjustment) {
    create(0);
    pid_t holder = BLOCK(change(set, 0, -1, SEM_UNDO); linger());
    OK(change(set, 0, 1, 0));
    VALUE_IS(0);
    KILL(holder);
    VALUE_IS(1);
}

TEST(threads_share_it_and_their_exit_leaves_it) {
    create(2);
    IN_CHILD(
        join(start_thread(take, NULL));
        join(start_thread(take, NULL));
        VALUE_IS(0);
        IN_CHILD(VALUE_IS(0));
        OK(change(set, 0, 1, SEM_UNDO)));
    VALUE_IS(2);
}

static void *idle(void *unused) { linger(); return unused; }

TEST(the_leaders_exit_leaves_it_while_a_thread_lives) {
    create(1);
    pid_t holder = SPAWN(take(NULL); start_thread(idle, NULL); syscall(SYS_exit, 0));
    UNTIL(state_of(holder) == 'Z');
    VALUE_IS(0);
    kill(holder, SIGKILL);
    status_of(holder);
    VALUE_IS(1);
}

TEST(fork_does_not_pass_it_on) {
    create(2);
    take(NULL);
    IN_CHILD();
    VALUE_IS(1);
    IN_CHILD(take(NULL));
    VALUE_IS(1);
}

TEST(a_surviving_child_does_not_delay_it) {
    create(1);
    pid_t *orphan = shared_page();
    IN_CHILD(take(NULL); *orphan = LINGER(VALUE_IS(0)));
    VALUE_IS(1);
    kill(*orphan, SIGKILL);
}

/* An adjustment at its limit can only be the one from before the exec. */
ROLE(continue_adjusting) {
    set = arguments[0];
    VALUE_IS(1);
    FAILS(change(set, 0, -1, SEM_UNDO), ERANGE);
    OK(change(set, 0, 7, SEM_UNDO));
    OK(change(set, 0, -8, 0));
}

TEST(exec_continues_the_same_adjustment) {
    create(32767);
    IN_CHILD(OK(SEMOP(set, {0, -32767, SEM_UNDO}, {0, 1, 0})); exec_role("continue_adjusting", set, 0));
    VALUE_IS(32760);
}

static void *become_sleep(void *unused) { exec_sleep(); return unused; }
static void *take_and_become_sleep(void *unused) { return become_sleep(take(unused)); }

enum { PLAIN, EXECUTED, EXECUTED_BY_A_THREAD, TAKEN_AND_EXECUTED_BY_A_THREAD, KINDS_OF_HOLDER };

static pid_t start_holder(int kind) {
    if (kind == PLAIN) return LINGER(take(NULL));
    return running_sleep(SPAWN(
        if (kind == TAKEN_AND_EXECUTED_BY_A_THREAD) join(start_thread(take_and_become_sleep, NULL));
        take(NULL);
        if (kind == EXECUTED_BY_A_THREAD) join(start_thread(become_sleep, NULL));
        exec_sleep()));
}

TEST(it_lasts_through_an_exec_by_any_thread_into_any_program) {
    create(1);
    REPEAT(kind, KINDS_OF_HOLDER) {
        pid_t holder = start_holder(kind);
        VALUE_IS(0);
        KILL(holder);
        VALUE_IS(1);
    }
}

TEST(a_sleeper_proceeds_while_the_holder_is_a_zombie_and_nobody_calls) {
    create(1);
    REPEAT(kind, KINDS_OF_HOLDER) {
        pid_t holder = start_holder(kind), first = BLOCK(take(NULL)), second = BLOCK(take(NULL));
        kill(holder, SIGKILL);
        REAP(first), REAP(second);
        DIES_OF(holder, SIGKILL);
    }
}

TEST(a_sleeper_notices_a_holder_that_came_after_it) {
    create(0);
    OK(change(set, 1, 1, 0));
    pid_t sleeper = BLOCK(OK(change(set, 1, 0, 0)));
    pid_t holder = LINGER(OK(change(set, 1, 1, SEM_UNDO)));
    OK(change(set, 1, -1, 0));
    kill(holder, SIGKILL);
    REAP(sleeper);
    DIES_OF(holder, SIGKILL);
}

static pid_t fork_as(pid_t wanted) {
    struct clone_request request = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&wanted, .set_tid_size = 1};
    pid_t child;
    UNTIL((child = syscall(SYS_clone3, &request, sizeof request)) >= 0 || errno != EEXIST);
    ASSERT(child >= 0);
    return child;
}

ROLE(take_afresh) {
    set = arguments[0];
    OK(change(set, 0, -1, SEM_UNDO | IPC_NOWAIT));
}

TEST(a_reused_pid_is_not_taken_for_the_holder) {
    NEEDS_REAL_ROOT();
    create(1);
    REPEAT(round, 5) REPEAT(kind, KINDS_OF_HOLDER) {
        pid_t pid = start_holder(kind);
        KILL(pid);
        if (!fork_as(pid)) linger();
        VALUE_IS(1);
        KILL(pid);

        KILL(pid = start_holder(kind));
        if (!fork_as(pid)) exec_role("take_afresh", set, 0);
        REAP(pid);
        VALUE_IS(1);
    }
}
