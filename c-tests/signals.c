/* Signals that arrive during a call, and handlers that do more than set a flag. */
#include "check.h"
#include <setjmp.h>

static int queue, full, set;
static volatile sig_atomic_t handled;

static void count(int signal) { (void)signal; handled++; }

static void create(void) {
    queue = new_queue(), full = new_queue(), set = new_set(1);
    OK(set_capacity(full, 0));
}

enum { BLOCKING_CALLS = 4 };

static long block_in(int call) {
    switch (call % BLOCKING_CALLS) {
    case 0: return receive(queue, 0, 0);
    case 1: return send_text(full, 1, "never", 0);
    case 2: return change(set, 0, -1, 0);
    default: return semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &(struct timespec){1000, 0});
    }
}

static void set_alarm(long microseconds) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = microseconds}, NULL);
}

static void mask(int how, int signal) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, signal);
    sigprocmask(how, &signals, NULL);
}

static bool is_blocked(int signal) {
    sigset_t signals;
    sigprocmask(SIG_BLOCK, NULL, &signals);
    return sigismember(&signals, signal);
}

static pid_t signalled(pid_t child, int signal) {
    OK(kill(child, signal));
    return child;
}

/* A process that does this is nearly always inside a call, and never blocked. */
static void make_calls(void) {
    ASSERT(send_text(queue, 1, "main", 0) == 0 && receive(queue, 1, 0) == 4);
    ASSERT(change(set, 0, 1, SEM_UNDO) == 0 && change(set, 0, -1, SEM_UNDO) == 0);
}

static void interrupt_calls(int times) {
    REPEAT(round, times) {
        set_alarm(5 + round % 20);
        while (handled == round) make_calls();
    }
}

static void expect_no_sleeper_left(void) {
    OK(send_text(queue, 1, "unclaimed", 0));
    RECEIVES(queue, 0, IPC_NOWAIT, "unclaimed");
    EQUAL(semctl(set, 0, GETNCNT), 0);
    OK(change(set, 0, 1, 0));
    OK(change(set, 0, -1, IPC_NOWAIT));
}

TEST(a_handled_signal_gives_eintr_with_or_without_sa_restart) {
    create();
    REPEAT(restart, 2) REPEAT(call, BLOCKING_CALLS) {
        handle(SIGUSR1, count, restart ? SA_RESTART : 0);
        pid_t child = BLOCK(FAILS(block_in(call), EINTR); EQUAL(handled, 1); expect_no_sleeper_left());
        REAP(signalled(child, SIGUSR1));
    }
}

TEST(an_ignored_or_blocked_signal_does_not_interrupt) {
    create();
    handle(SIGUSR1, SIG_IGN, 0);
    handle(SIGUSR2, count, 0);
    pid_t child = BLOCK(mask(SIG_BLOCK, SIGUSR2); RECEIVES(queue, 0, 0, "late"); EQUAL(handled, 0));
    asleep(signalled(signalled(signalled(child, SIGUSR1), SIGUSR2), SIGWINCH));
    OK(waitpid(signalled(child, SIGSTOP), NULL, WUNTRACED));
    asleep(signalled(child, SIGCONT));
    OK(send_text(queue, 1, "late", 0));
    REAP(child);
}

TEST(a_fatal_signal_ends_a_blocked_call) {
    create();
    REPEAT(call, BLOCKING_CALLS) DIES_OF(signalled(BLOCK(block_in(call)), SIGTERM), SIGTERM);
    expect_no_sleeper_left();
}

static volatile sig_atomic_t calling, signalled_while_calling, slept_on;

/* Time spent waiting for a CPU does not count. */
static long sleeps_so_far(void) {
    struct rusage usage;
    ASSERT(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_nvcsw;
}

/* The next alarm ends a call that slept through this one. On a busy machine it may also reach a
 * call that only lost the CPU on its way out. */
static void note_and_rearm(int signal) {
    static long sleeps;
    (void)signal;
    slept_on |= calling && signalled_while_calling && sleeps_so_far() > sleeps;
    signalled_while_calling |= calling;
    sleeps = sleeps_so_far();
    set_alarm(calling ? 50000 : 1000);
}

/* Even on Linux a signal can fall between the flag and the call, so a few misses are allowed. An
 * implementation that ignores signals until it is asleep misses about half. */
TEST(a_signal_just_after_a_call_begins_is_not_slept_through) {
    enum { ROUNDS = 4000, ALLOWED = ROUNDS / 50 };
    int missed = 0;
    create();
    handle(SIGALRM, note_and_rearm, SA_RESTART);
    for (int round = 0; round < ROUNDS && missed <= ALLOWED; round++) {
        signalled_while_calling = slept_on = false;
        set_alarm(10 + round / BLOCKING_CALLS % 100);
        calling = true;
        long result = block_in(round);
        calling = false;
        ASSERT(result == -1 && errno == EINTR);
        set_alarm(0);
        missed += slept_on;
    }
    JUDGE(missed <= ALLOWED, "slept through %d signals", missed);
}

TEST(an_interrupted_receive_loses_no_message) {
    enum { MESSAGES = 5000 };
    create();
    handle(SIGUSR1, count, 0);
    pid_t receiver = SPAWN(REPEAT(i, MESSAGES) {
        struct message message = {0};
        while (msgrcv(queue, &message, sizeof message.text, 0, 0) < 0) ASSERT(errno == EINTR);
        EQUAL(atol(message.text), i);
    });
    REPEAT(i, MESSAGES) {
        if (i % 4 == 0) usleep(100);
        signalled(receiver, SIGUSR1);
        OK(send_text(queue, 1, text("%ld", i), 0));
    }
    REAP(receiver);
}

static void use_the_same_objects(int signal) {
    int error = errno;
    OK(send_text(queue, 2, "handler", 0));
    RECEIVES(queue, 2, 0, "handler");
    OK(SEMOP(set, {0, 2, SEM_UNDO}, {0, -2, SEM_UNDO}));
    OK(set_capacity(queue, 1000));
    OK(msgctl(new_queue(), IPC_RMID, NULL));
    count(signal);
    errno = error;
}

TEST(a_handler_may_use_the_object_whose_call_it_interrupted) {
    create();
    handle(SIGALRM, use_the_same_objects, 0);
    REPEAT(call, BLOCKING_CALLS) REAP(signalled(BLOCK(FAILS(block_in(call), EINTR)), SIGALRM));
    interrupt_calls(3000);
    CHECK(queue_status(queue).msg_qnum == 0 && value_of(set, 0) == 0);
}

static void wait_for_a_message(int signal) {
    OK(change(set, 0, 1, 0));
    RECEIVES(queue, 0, 0, "nested");
    count(signal);
}

TEST(a_handler_may_block_in_a_call_of_its_own) {
    create();
    handle(SIGUSR1, wait_for_a_message, 0);
    pid_t child = signalled(BLOCK(FAILS(receive(queue, 0, 0), EINTR); EQUAL(handled, 1)), SIGUSR1);
    OK(change(set, 0, -1, 0));
    asleep(child);
    OK(send_text(queue, 1, "nested", 0));
    REAP(child);
}

static void expect_an_aligned_stack(int signal) {
    void *volatile frame = __builtin_frame_address(0);
    EQUAL((unsigned long)frame % 16, 0);
    FAILS(receive(queue, 0, IPC_NOWAIT), ENOMSG);
    count(signal);
}

TEST(a_handler_has_the_aligned_stack_that_calls_need) {
    create();
    handle(SIGUSR1, expect_an_aligned_stack, 0);
    OK(raise(SIGUSR1));
    EQUAL(handled, 1);
}

static void remove_queue(void) { OK(msgctl(queue, IPC_RMID, NULL)); }
static void exit_quietly(int signal) { (void)signal; exit(0); }

TEST(a_handler_may_exit_and_clean_up) {
    handle(SIGALRM, exit_quietly, 0);
    REPEAT(round, 100) {
        create();
        if (round < BLOCKING_CALLS) REAP(signalled(BLOCK(atexit(remove_queue); block_in(round)), SIGALRM));
        else IN_CHILD(atexit(remove_queue); make_calls(); interrupt_calls(1));
        FAILS(receive(queue, 0, IPC_NOWAIT), EINVAL);
        EQUAL(value_of(set, 0), 0);
    }
}

static sigjmp_buf escape;
static void jump_away(int signal) { count(signal); siglongjmp(escape, 1); }

TEST(a_handler_may_jump_out_of_any_call) {
    create();
    handle(SIGALRM, jump_away, 0);
    if (sigsetjmp(escape, true)) {
        while (receive(queue, 0, IPC_NOWAIT) >= 0) {}
        if (value_of(set, 0)) ASSERT(change(set, 0, -1, SEM_UNDO) == 0);
        expect_no_sleeper_left();
    }
    if (handled == 600) return;
    set_alarm(10 + handled / 3);
    if (handled % 5 < BLOCKING_CALLS) ASSERT(block_in(handled % 5) == -2);
    for (;;) make_calls();
}

TEST(sa_resethand_runs_the_handler_once) {
    create();
    REPEAT(round, 500) {
        struct sigaction now;
        handled = 0;
        handle(SIGALRM, count, SA_RESETHAND);
        interrupt_calls(1);
        CHECK(sigaction(SIGALRM, NULL, &now) == 0 && now.sa_handler == SIG_DFL);
    }
    handle(SIGUSR1, count, SA_RESETHAND);
    pid_t child = BLOCK(FAILS(block_in(0), EINTR); OK(change(set, 0, 1, 0)); block_in(0));
    signalled(child, SIGUSR1);
    OK(change(set, 0, -1, 0));
    DIES_OF(signalled(child, SIGUSR1), SIGUSR1);
}

static char alternate_stack[1 << 16];

static void expect_the_alternate_stack(int signal) {
    stack_t stack;
    CHECK((size_t)((char *)&stack - alternate_stack) < sizeof alternate_stack);
    CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_flags == SS_ONSTACK);
    count(signal);
}

TEST(sa_onstack_handlers_run_on_the_alternate_stack) {
    create();
    OK(sigaltstack(&(stack_t){.ss_sp = alternate_stack, .ss_size = sizeof alternate_stack}, NULL));
    handle(SIGALRM, expect_the_alternate_stack, SA_ONSTACK);
    REAP(signalled(BLOCK(FAILS(block_in(0), EINTR); EQUAL(handled, 1)), SIGALRM));
    interrupt_calls(1000);
}

static bool no_defer;

static void expect_its_mask(int signal, siginfo_t *info, void *context) {
    CHECK(info->si_signo == signal && info->si_code == SI_KERNEL && context);
    CHECK(is_blocked(signal) != no_defer && is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));
    count(signal);
}

TEST(a_handler_gets_its_mask_and_the_caller_gets_its_own_back) {
    create();
    REPEAT(variant, 2) {
        no_defer = variant, handled = 0;
        struct sigaction action = {.sa_sigaction = expect_its_mask};
        action.sa_flags = SA_SIGINFO | (no_defer ? SA_NODEFER : 0);
        sigaddset(&action.sa_mask, SIGUSR1);
        OK(sigaction(SIGALRM, &action, NULL));
        interrupt_calls(1000);
        CHECK(!is_blocked(SIGALRM) && !is_blocked(SIGUSR1));
    }
}

static atomic_int next_value[2];

static void expect_the_next_value(int signal, siginfo_t *info, void *context) {
    (void)context;
    EQUAL(info->si_value.sival_int, next_value[signal - SIGRTMIN]++);
    CHECK(info->si_code == SI_QUEUE && info->si_pid == getppid());
}

TEST(real_time_signals_all_arrive_and_in_order) {
    enum { EACH_SIGNAL = 3000 };
    create();
    struct sigaction action = {.sa_sigaction = expect_the_next_value, .sa_flags = SA_SIGINFO};
    REPEAT(i, 2) OK(sigaction(SIGRTMIN + i, &action, NULL));
    pid_t child = SPAWN(while (next_value[0] + next_value[1] < 2 * EACH_SIGNAL) make_calls());
    REPEAT(i, 2 * EACH_SIGNAL) {
        UNTIL(sigqueue(child, SIGRTMIN + i % 2, (union sigval){.sival_int = i / 2}) == 0);
        if (i % 13 == 0) usleep(100);
    }
    REAP(child);
}

static atomic_int thread_ids[2];

static void *receive_and_report(void *index) {
    thread_ids[(long)index] = gettid();
    return (void *)(long)(receive(queue, 0, 0) < 0 ? errno : 0);
}

TEST(a_signal_interrupts_only_the_thread_that_handles_it) {
    pthread_t threads[2];
    create();
    handle(SIGUSR1, count, 0);
    REPEAT(i, 2) {
        threads[i] = start_thread(receive_and_report, (void *)i);
        UNTIL(thread_ids[i]);
        asleep(thread_ids[i]);
    }
    pthread_kill(threads[0], SIGUSR1);
    EQUAL(join(threads[0]), EINTR);
    OK(send_text(queue, 1, "", 0));
    EQUAL(join(threads[1]), 0);
}
