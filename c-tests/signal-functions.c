/* The functions that install handlers behave as they do in a program with nothing preloaded. */
#include "check.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
sighandler_t bsd_signal(int, sighandler_t);

static volatile sig_atomic_t handled;
static void first(int signal) { (void)signal; handled += 1; }
static void second(int signal) { (void)signal; handled += 100; }

static const char *name_of(sighandler_t handler) {
    return handler == first ? "first" : handler == second ? "second" : handler == SIG_DFL ? "default"
         : handler == SIG_IGN ? "ignore" : handler == SIG_HOLD ? "hold" : handler == SIG_ERR ? "error"
         : "a stranger";
}

static void describe(const char *step, int signal) {
    struct sigaction action;
    sigset_t blocked;
    OK(sigaction(signal, NULL, &action));
    OK(sigprocmask(SIG_BLOCK, NULL, &blocked));
    unsigned long first_word;
    memcpy(&first_word, &action.sa_mask, sizeof first_word);
    printf("%s: %s, flags %x, mask %lx, blocked %d, handled %d\n", step, name_of(action.sa_handler),
           action.sa_flags, first_word, sigismember(&blocked, signal), handled);
}

static sighandler_t (*const installers[])(int, sighandler_t) = {
    signal, bsd_signal, sigset,
#ifdef __GLIBC__
    ssignal, sysv_signal, __sysv_signal,
#endif
};

TEST(each_installer_sets_its_own_flags_and_returns_the_old_handler) {
    static const int signals[] = {SIGUSR1, SIGSEGV, SIGBUS};
    new_queue();
    EACH(install, installers) EACH(signal, signals) {
        describe(name_of((*install)(*signal, first)), *signal);
        describe(name_of((*install)(*signal, second)), *signal);
        raise(*signal);
        describe("raised", *signal);
        describe(name_of((*install)(*signal, SIG_IGN)), *signal);
        raise(*signal);
        describe(name_of((*install)(*signal, SIG_DFL)), *signal);
    }
}

TEST(each_installers_handler_interrupts_a_blocked_call) {
    EACH(install, installers) {
        (*install)(SIGUSR1, first);
        int queue = new_queue();
        pid_t child = BLOCK(FAILS(receive(queue, 0, 0), EINTR); EQUAL(handled, 1));
        kill(child, SIGUSR1);
        REAP(child);
    }
}

TEST(bad_signal_numbers_are_refused) {
    static const int signals[] = {-1, 0, SIGKILL, SIGSTOP, 32, 33, 65, 1000};
    EACH(number, signals) {
        EACH(install, installers) FAILS((*install)(*number, first), EINVAL);
        FAILS(sigaction(*number, &(struct sigaction){.sa_handler = first}, NULL), EINVAL);
        FAILS(siginterrupt(*number, 1), EINVAL);
    }
#ifdef __GLIBC__ /* musl takes it for an address. */
    FAILS(signal(SIGUSR1, SIG_ERR), EINVAL);
#endif
    describe("kill", SIGKILL);
}

TEST(sigset_holds_and_releases) {
    describe(name_of(sigset(SIGUSR1, first)), SIGUSR1);
    describe(name_of(sigset(SIGUSR1, SIG_HOLD)), SIGUSR1);
    raise(SIGUSR1);
    describe(name_of(sigset(SIGUSR1, SIG_HOLD)), SIGUSR1);
    describe(name_of(sigset(SIGUSR1, second)), SIGUSR1);
    EQUAL(handled, 100);
    OK(sigignore(SIGUSR1));
    describe("ignored", SIGUSR1);
}

#ifdef __GLIBC__ /* musl does not remember. */
static void expect_read_to_restart(bool restarts) {
    int ends[2];
    OK(pipe(ends));
    pid_t child = BLOCK(EQUAL(read(ends[0], &(char){0}, 1), restarts ? 1 : -1));
    kill(child, SIGUSR1);
    if (restarts) asleep(child), OK(write(ends[1], "x", 1));
    REAP(child);
}

TEST(siginterrupt_is_remembered_by_signal) {
    REPEAT(round, 3) {
        bool interrupts = round != 1;
        signal(SIGUSR1, first);
        OK(siginterrupt(SIGUSR1, interrupts));
        describe("siginterrupt", SIGUSR1);
        expect_read_to_restart(!interrupts);
        signal(SIGUSR1, second);
        describe("signal", SIGUSR1);
        expect_read_to_restart(!interrupts);
    }
}
#endif

TEST(sigaction_reads_back_what_was_set) {
    static const int flags[] = {0, SA_SIGINFO, SA_RESTART | SA_ONSTACK, SA_NODEFER, SA_RESETHAND,
                                SA_RESETHAND | SA_SIGINFO | SA_NODEFER};
    EACH(flag, flags) {
        struct sigaction action = {.sa_handler = first, .sa_flags = *flag};
        sigaddset(&action.sa_mask, SIGTERM);
        sigaddset(&action.sa_mask, SIGKILL);
        OK(sigaction(SIGUSR1, &action, NULL));
        describe("set", SIGUSR1);
        OK(sigaction(SIGUSR1, NULL, &action));
        signal(SIGUSR1, second);
        OK(sigaction(SIGUSR1, &action, NULL));
        raise(SIGUSR1);
        describe("restored and raised", SIGUSR1);
    }
    handle(SIGCHLD, first, SA_NOCLDWAIT);
    SPAWN();
    UNTIL(wait(NULL) == -1 && errno != EINTR);
    EQUAL(errno, ECHILD);
}

ROLE(describe_inherited_signals) {
    describe("handled", SIGUSR1), describe("ignored", SIGUSR2), describe("ignored fault", SIGBUS);
}

TEST(children_change_only_their_own_handlers) {
    new_queue();
    signal(SIGUSR1, first), signal(SIGUSR2, SIG_IGN);
    pid_t child = vfork();
    if (!child) signal(SIGUSR1, second), signal(SIGUSR2, second), _exit(0);
    REAP(child);
    EQUAL(system("true"), 0);
    IN_CHILD(signal(SIGUSR1, second); raise(SIGUSR1); EQUAL(handled, 100));
    raise(SIGUSR1), raise(SIGUSR2);
    EQUAL(handled, 1);
    IN_CHILD(exec_role("describe_inherited_signals", 0, 0));
}
