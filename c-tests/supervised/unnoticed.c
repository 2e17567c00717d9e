/* Ordinary calls, in which a tracer could show. These cases are meant for a supervised program. */
#include "../check.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

/* On AArch64 the tracer can mend only the waits whose beginning it has seen. */
#ifdef __aarch64__
#define NEEDS_ARGUMENTS_AFTER_A_CALL() SKIP_UNLESS(false, "AArch64 overwrites the first argument")
#else
#define NEEDS_ARGUMENTS_AFTER_A_CALL()
#endif

enum { LONG = 2 * MIB };
static char sent[LONG], received[LONG];

static void do_nothing(int signal) { (void)signal; }

/* Sends a process signals that it ignores, until the result is killed. */
static pid_t pester(pid_t victim) {
    return SPAWN(for (unsigned turn = 0;; turn++) {
        kill(victim, (int[]){SIGWINCH, SIGCHLD, SIGCONT, SIGURG}[turn % 4]);
        usleep(3000);
    });
}

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec % 100000 * 1000 + now.tv_nsec / 1000000;
}

/* The statements must wait out their 60 ms. If each signal began that time anew, they would hang. */
#define TAKES_ITS_TIME(...) ({ long start_ = milliseconds(); __VA_ARGS__; CHECK(milliseconds() - start_ >= 50); })

TEST(ignored_signals_neither_end_nor_prolong_a_timed_wait) {
    int poller = OK(epoll_create1(0));
    struct epoll_event event;
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGUSR1);
    pid_t storm = pester(getpid());
    TAKES_ITS_TIME(EQUAL(epoll_wait(poller, &event, 1, 60), 0));
    TAKES_ITS_TIME(EQUAL(epoll_pwait(poller, &event, 1, 60, &awaited), 0));
    TAKES_ITS_TIME(FAILS(sigtimedwait(&awaited, NULL, &(struct timespec){0, 60000000}), EAGAIN));
    KILL(storm);
}

TEST(ignored_signals_do_not_end_a_wait_without_a_limit) {
    int poller = OK(epoll_create1(0)), ends[2];
    struct epoll_event event = {.events = EPOLLIN};
    ASSERT(!pipe(ends) && !epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event));
    pid_t waiter = BLOCK(EQUAL(epoll_wait(poller, &event, 1, -1), 1)), storm = pester(waiter);
    usleep(30000);
    EQUAL(write(ends[1], "x", 1), 1);
    await_zombie(waiter);
    KILL(storm);
    REAP(waiter);
}

TEST(a_handled_signal_or_a_stop_still_ends_a_wait) {
    int poller = OK(epoll_create1(0)), status;
    struct epoll_event event;
    handle(SIGUSR1, do_nothing, SA_RESTART);
    REPEAT(is_pestered_first, 2) EACH(signal, ((int[]){SIGUSR1, SIGSTOP})) {
        pid_t waiter = BLOCK(FAILS(epoll_wait(poller, &event, 1, 1000000), EINTR));
        if (is_pestered_first) {
            OK(kill(waiter, SIGWINCH));
            UNTIL(strstr(read_file(text("/proc/%d/status", waiter)), "ShdPnd:\t0000000000000000"));
        }
        OK(kill(asleep(waiter), *signal));
        if (*signal == SIGSTOP) CHECK(waitpid(waiter, &status, WUNTRACED) == waiter && !kill(waiter, SIGCONT));
        REAP(waiter);
    }
}

TEST(ignored_signals_neither_end_nor_prolong_a_sockets_time_limit) {
    NEEDS_ARGUMENTS_AFTER_A_CALL();
    int ends[2];
    struct timeval limit = {0, 60000};
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    OK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit));
    OK(setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit));
    while (send(ends[0], sent, LONG, MSG_DONTWAIT) > 0) {}
    pid_t storm = pester(getpid());
    TAKES_ITS_TIME(FAILS(read(ends[0], received, 1), EAGAIN));
    TAKES_ITS_TIME(FAILS(recv(ends[0], received, 1, 0), EAGAIN));
    TAKES_ITS_TIME(FAILS(send(ends[0], sent, 1, 0), EAGAIN));
    KILL(storm);
}

static struct iovec *in_three(char *buffer) {
    static struct iovec parts[3];
    parts[0] = (struct iovec){buffer, 5};
    parts[1] = (struct iovec){buffer + 5, MIB};
    parts[2] = (struct iovec){buffer + 5 + MIB, LONG - 5 - MIB};
    return parts;
}

static long by_write(int file) { return write(file, sent, LONG); }
static long by_writev(int file) { return writev(file, in_three(sent), 3); }
static long by_send(int file) { return send(file, sent, LONG, 0); }
static long by_sendmsg(int file) { return sendmsg(file, &(struct msghdr){.msg_iov = in_three(sent), .msg_iovlen = 3}, 0); }
static long by_recv(int file) { return recv(file, received, LONG, MSG_WAITALL); }
static long by_recvmsg(int file) {
    return recvmsg(file, &(struct msghdr){.msg_iov = in_three(received), .msg_iovlen = 3}, MSG_WAITALL);
}
static long by_sendfile(int file) {
    int source = memfd_create("source", 0);
    ASSERT(write(source, sent, LONG) == LONG);
    return sendfile(file, source, &(off_t){0}, LONG);
}

/* Moves all the data in small steps, so that the other end has to wait many times. */
static void trickle(int file, bool is_reading) {
    for (long done = 0, count; done < LONG; done += count, usleep(500)) {
        long step = LONG - done < 65536 ? LONG - done : 65536;
        count = is_reading ? read(file, received + done, step) : write(file, sent + done, step);
        ASSERT(count > 0);
    }
}

TEST(ignored_signals_cut_no_transfer_short) {
    NEEDS_ARGUMENTS_AFTER_A_CALL();
    static const struct { long (*move)(int); bool is_pipe, is_reading; } ways[] = {
        {by_write, true, false}, {by_writev, true, false}, {by_write, false, false}, {by_send, false, false},
        {by_sendmsg, false, false}, {by_sendfile, false, false}, {by_recv, false, true}, {by_recvmsg, false, true},
    };
    REPEAT(i, LONG) sent[i] = i % 251;
    EACH(way, ways) {
        int ends[2];
        OK(way->is_pipe ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        pid_t mover = SPAWN(EQUAL(way->move(ends[1]), LONG); CHECK(!way->is_reading || !memcmp(sent, received, LONG)));
        close(ends[1]);
        pid_t storm = pester(mover);
        IN_CHILD(trickle(ends[0], !way->is_reading); CHECK(way->is_reading || !memcmp(sent, received, LONG)));
        await_zombie(mover);
        KILL(storm);
        REAP(mover);
    }
}

TEST(a_transfer_that_is_short_for_another_reason_stays_short) {
    int ends[2];
    signal(SIGPIPE, SIG_IGN);
    OK(pipe(ends));
    pid_t writer = BLOCK(close(ends[0]); long count = by_write(ends[1]); CHECK(0 < count && count < LONG));
    close(ends[0]);
    REAP(writer);

    OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    pid_t reader = SPAWN(REPEAT(i, 300) ASSERT(recv(ends[0], received, 100, MSG_WAITALL) == 1));
    REPEAT(i, 300) ASSERT(write(ends[1], "x", 1) == 1 && !kill(reader, SIGWINCH));
    REAP(reader);
}

TEST(a_child_whose_pidfd_is_readable_can_be_reaped) {
    REPEAT(round, 60) {
        pid_t child = SPAWN(if (round % 2) linger(); usleep(500));
        struct pollfd ended = {syscall(SYS_pidfd_open, child, 0), POLLIN, 0};
        if (round % 2) kill(asleep(child), SIGKILL);
        EQUAL(poll(&ended, 1, -1), 1);
        EQUAL(waitpid(child, NULL, WNOHANG), child);
        close(ended.fd);
    }
}

enum { CROWD = 200, BUSY = 6 };

static void *stay_idle(void *unused) { for (;;) pause(); return unused; }

static void *post_many(void *set) {
    REPEAT(i, 200) ASSERT(change((long)set, 0, 1, 0) == 0);
    return NULL;
}

/* The kernel merges the notices of stops that come together. */
TEST(busy_threads_are_all_served_beside_many_idle_ones) {
    long set = new_set(1);
    pthread_t busy[BUSY];
    REPEAT(i, CROWD) start_thread(stay_idle, NULL);
    EACH(thread, busy) *thread = start_thread(post_many, (void *)set);
    EACH(thread, busy) join(*thread);
    EQUAL(value_of(set, 0), BUSY * 200);
}

/* Closes its output, and goes on until its input ends. */
ROLE(close_output_and_go_on) {
    new_queue();
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    getchar();
}

/* Waits twice, and has printed a line before each time. */
ROLE(wait_for_a_message_and_a_post) {
    int queue = new_queue(), set = new_set(1);
    puts("receiving");
    FAILS(receive(queue, 0, 0), EIDRM);
    puts("taking");
    FAILS(semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &(struct timespec){0, 300000000}), EAGAIN);
}

/* Leaves a daemon behind, which is waiting when its starter ends. */
ROLE(leave_a_waiting_daemon) {
    int set = new_set(1);
    BLOCK(int result = change(set, 0, -1, 0); puts(result ? errno_name(errno) : "taken"));
    UNTIL(semctl(set, 0, GETNCNT) == 1);
}
