/* A handler whose signal arrived during a call finds all that the kernel gives any other. */
#include "check.h"
#include <dlfcn.h>
#include <fenv.h>
#include <ucontext.h>

enum { AUTODISARM = (int)(1U << 31) };

static int queue;
static volatile sig_atomic_t handled;

static void count(int signal) { (void)signal; handled++; }

static void handle_with_details(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    OK(sigaction(signal, &action, NULL));
}

/* Runs the statements in a child whose msgrcv the signals have just interrupted, all at once. */
#define AFTER_SIGNALS(signals, ...) ({                                       \
    queue = new_queue();                                                     \
    pid_t sleeper_ = BLOCK(FAILS(receive(queue, 0, 0), EINTR); __VA_ARGS__); \
    kill(sleeper_, SIGSTOP);                                                 \
    OK(waitpid(sleeper_, NULL, WUNTRACED));                                  \
    EACH(signal_, signals) OK(kill(sleeper_, *signal_));                     \
    kill(sleeper_, SIGCONT);                                                 \
    REAP(sleeper_); })

static const int one_signal[] = {SIGUSR1};

static void nest_a_signal(int signal) {
    volatile char own[4096];
    REPEAT(i, sizeof own) own[i] = 7;
    raise(SIGUSR2);
    REPEAT(i, sizeof own) ASSERT(own[i] == 7);
    count(signal);
}

TEST(an_alternate_stack_that_disarms_itself_is_not_entered_twice) {
    static char stack[1 << 16];
    OK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_flags = AUTODISARM, .ss_size = sizeof stack}, NULL));
    handle(SIGUSR1, nest_a_signal, SA_ONSTACK);
    handle(SIGUSR2, count, SA_ONSTACK);
    AFTER_SIGNALS(one_signal, EQUAL(handled, 2));
}

#define LIBM(function) ((typeof(&function))dlsym(dlopen("libm.so.6", RTLD_NOW), #function))

static void round_down(int signal) {
    count(signal);
    LIBM(fesetround)(FE_DOWNWARD);
    LIBM(feraiseexcept)(FE_DIVBYZERO);
}

TEST(a_handlers_floating_point_state_ends_with_it) {
    handle(SIGUSR1, round_down, 0);
    LIBM(fesetround)(FE_UPWARD);
    AFTER_SIGNALS(one_signal,
        EQUAL(handled, 1);
        EQUAL(LIBM(fegetround)(), FE_UPWARD);
        CHECK(!LIBM(fetestexcept)(FE_DIVBYZERO)));
}

static void block_on_return(int signal, siginfo_t *info, void *context) {
    CHECK(info->si_signo == signal && info->si_code == SI_USER && info->si_pid == getppid());
    sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGTERM);
}

TEST(a_handler_may_change_the_context_that_it_returns_to) {
    sigset_t blocked;
    handle_with_details(SIGUSR1, block_on_return, 0);
    AFTER_SIGNALS(one_signal, sigprocmask(SIG_BLOCK, NULL, &blocked); CHECK(sigismember(&blocked, SIGTERM)));
}

TEST(many_one_shot_handlers_all_run_once) {
    static const int signals[] = {SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGPIPE};
    EACH(signal, signals) handle(*signal, count, SA_RESETHAND | SA_NODEFER);
    AFTER_SIGNALS(signals, EQUAL(handled, LENGTH(signals)); EACH(used, signals) EQUAL(signal(*used, SIG_DFL), SIG_DFL));
}

static int order[14];
static void note_order(int signal) { order[handled++] = signal; }

TEST(stacked_signals_run_from_the_last_delivered) {
    int signals[LENGTH(order)];
    REPEAT(i, LENGTH(signals)) handle(signals[i] = SIGRTMIN + i / 2, note_order, SA_NODEFER);
    AFTER_SIGNALS(signals, REPEAT(i, LENGTH(order)) EQUAL(order[i], signals[LENGTH(order) - 1 - i]));
}

#ifdef __GLIBC__ /* musl has no pthread_sigqueue. */
enum { VALUES = 20000 };
static atomic_int next_value;

static void expect_the_next_value(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    ASSERT(info->si_code == SI_QUEUE && info->si_value.sival_int == next_value);
    next_value++;
}

static void *call_until_all_have_come(void *unused) {
    while (next_value < VALUES) ASSERT(send_text(queue, 1, "", 0) == 0 && receive(queue, 0, 0) == 0);
    return unused;
}

TEST(real_time_signals_for_one_thread_keep_their_order) {
    queue = new_queue();
    handle_with_details(SIGRTMIN, expect_the_next_value, 0);
    pthread_t thread = start_thread(call_until_all_have_come, NULL);
    REPEAT(i, VALUES) {
        while (pthread_sigqueue(thread, SIGRTMIN, (union sigval){.sival_int = i}) == EAGAIN) sched_yield();
        if (i % 100 == 0) usleep(100);
    }
    join(thread);
    EQUAL(next_value, VALUES);
}
#endif

static void expect_details(int signal, siginfo_t *info, void *context) {
    CHECK(context && info->si_code == SI_QUEUE && info->si_value.sival_int == 42);
    count(signal);
}

TEST(a_real_time_signal_keeps_its_details_when_no_more_can_be_queued) {
    queue = new_queue();
    handle_with_details(SIGRTMIN, expect_details, 0);
    pid_t child = BLOCK(FAILS(receive(queue, 0, 0), EINTR); EQUAL(handled, 1));
    kill(child, SIGSTOP);
    OK(waitpid(child, NULL, WUNTRACED));
    OK(sigqueue(child, SIGRTMIN, (union sigval){.sival_int = 42}));
    OK(prlimit(child, RLIMIT_SIGPENDING, &(struct rlimit){0, 0}, NULL));
    kill(child, SIGCONT);
    REAP(child);
}

static char *volatile frame;
static void note_frame(int signal) { (void)signal; frame = __builtin_frame_address(0); }

/* The kernel's `struct sigaction`. */
struct raw_action { void (*handler)(int); unsigned long flags; void *restorer; uint64_t mask; };

TEST(a_handler_starts_where_the_kernel_left_the_stack) {
    static char stack[1 << 16] __attribute__((aligned(4096)));
    OK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL));
    handle(SIGUSR1, note_frame, SA_ONSTACK);
    raise(SIGUSR1);
    char *plain = frame;
    printf("%td bytes from the top\n", stack + sizeof stack - plain);
    AFTER_SIGNALS(one_signal, EQUAL(frame, plain));
}

static void call_too(int signal) {
    int error = errno;
    ASSERT(send_text(queue, 2, "", 0) == 0 && receive(queue, 2, 0) == 0);
    count(signal);
    errno = error;
}

TEST(a_handler_that_syscall_installed_may_make_calls) {
    struct raw_action action;
    queue = new_queue();
    handle(SIGALRM, count, 0);
    OK(syscall(SYS_rt_sigaction, SIGALRM, NULL, &action, sizeof action.mask));
    CHECK(action.handler == count && !(action.flags & SA_SIGINFO));
    action.handler = call_too;
    OK(syscall(SYS_rt_sigaction, SIGALRM, &action, NULL, sizeof action.mask));
    FAILS(syscall(SYS_rt_sigaction, SIGALRM, 8L, NULL, sizeof action.mask), EFAULT);
    REPEAT(round, 500) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 10 + round % 20}, NULL);
        while (handled == round) ASSERT(send_text(queue, 1, "", 0) == 0 && receive(queue, 1, 0) == 0);
    }
}

#ifdef __x86_64__
static void finish(void) { _exit(0); }

static void redirect(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RIP] = (greg_t)finish;
    registers[REG_RSP] = ((registers[REG_RSP] - 256) & -16) - 8;
}

TEST(a_handler_may_send_its_thread_elsewhere) {
    handle_with_details(SIGUSR1, redirect, 0);
    AFTER_SIGNALS(one_signal, _exit(1));
}

enum { SET_FS = 0x1002, GET_FS = 0x1003 };
static long thread_pointer;

/* These run with no thread pointer, where the stack protector keeps its secret. */
#define UNPROTECTED __attribute__((optimize("no-stack-protector"), noinline))

UNPROTECTED static void raw_call(long number, long first, long second) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second) : "rcx", "r11", "memory");
}

UNPROTECTED static void restore_thread_pointer(int signal) {
    raw_call(SYS_arch_prctl, SET_FS, thread_pointer);
    handled = signal;
}

TEST(a_handler_needs_no_thread_pointer_in_a_program_that_makes_no_call) {
    pid_t self = getpid();
    handle(SIGUSR1, restore_thread_pointer, 0);
    raw_call(SYS_arch_prctl, GET_FS, (long)&thread_pointer);
    raw_call(SYS_arch_prctl, SET_FS, 0);
    raw_call(SYS_kill, self, SIGUSR1);
    EQUAL(handled, SIGUSR1);
}
#endif
