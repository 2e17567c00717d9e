/* What the C tests share. They know nothing of the shim, and pass on Linux itself.
 *
 * With no argument a program lists its cases; with a name it runs that one. A case expects an empty
 * IPC namespace with default limits, and may change them:
 *
 *     cc -pthread -o msg c-tests/msg.c
 *     unshare --ipc --map-root-user ./msg a_negative_type_takes_the_lowest_first
 *
 * Standard output must be the same on every run and on every implementation. It ends with the number
 * of checks made, so code that runs a varying number of times uses ASSERT, which is not counted. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "instruction.h"
#include "portable.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define EACH(item, array) for (typeof(&(array)[0]) item = (array); item < (array) + LENGTH(array); item++)
#define REPEAT(counter, times) for (long counter = 0; counter < (long)(times); counter++)
#define PAGE ((size_t)getpagesize())
#define MIB (1L << 20)

enum { KEY = 0x5eed, CREATE = IPC_CREAT | 0600, NOBODY = 65534 };

/* ---- Cases ---- */

static struct { const char *name; void (*run)(void); bool listed; } cases[64];
static size_t case_count;
static long arguments[2];

#define CASE(name, listed)                                                \
    static void name(void);                                               \
    __attribute__((constructor)) static void register_##name(void) {      \
        cases[case_count++] = (typeof(*cases)){#name, name, listed};      \
    }                                                                     \
    static void name(void)
#define TEST(name) CASE(name, true)
/* Not listed: a part that another case executes, or that needs a setting from its driver. */
#define ROLE(name) CASE(name, false)

#define SKIP_UNLESS(condition, reason) \
    do { if (!(condition)) { puts("skipped: " reason); return; } } while (0)

/* ---- Checks ---- */

/* Shared with every forked child. */
static struct { atomic_long checks, failures; } *tally;

__attribute__((format(printf, 3, 4)))
static inline void report_failure(const char *file, int line, const char *format, ...) {
    char text[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    const char *slash = strrchr(file, '/');
    dprintf(STDERR_FILENO, "%s:%d: %s\n", slash ? slash + 1 : file, line, text);
    if (++tally->failures > 20) _exit(1);
}

static inline const char *errno_name(int error) { return strerrorname_np(error) ?: "?"; }

/* A check is counted before its call is made. Whoever sees the call's effect may then kill the
 * caller at once, and the total is the same. */
#define COUNTED(...) ({ tally->checks++; __VA_ARGS__; })
/* A check that passes calls nothing, and so is safe in a signal handler. */
#define VERDICT(passed, ...) ((passed) ? (void)0 : report_failure(__FILE__, __LINE__, __VA_ARGS__))

#define JUDGE(passed, ...) COUNTED(VERDICT(passed, __VA_ARGS__))
#define CHECK(condition) JUDGE(condition, "false: %s", #condition)
#define EQUAL(actual, expected) COUNTED(                                                  \
    long actual_ = (long)(actual), expected_ = (long)(expected);                          \
    VERDICT(actual_ == expected_, "%s is %ld, not %ld (errno %s)", #actual, actual_,      \
            expected_, errno_name(errno)))
#define SAME_TEXT(actual, expected) COUNTED(                                              \
    const char *actual_ = (actual), *expected_ = (expected);                              \
    VERDICT(!strcmp(actual_, expected_), "%s is\n%s\nnot\n%s", #actual, actual_, expected_))
/* Yields the call's result. */
#define OK(call) COUNTED(                                                                 \
    __auto_type result_ = (call);                                                         \
    VERDICT((long)result_ != -1, "%s failed with %s", #call, errno_name(errno));          \
    result_)
#define FAILS(call, error) COUNTED(                                                       \
    errno = 0;                                                                            \
    long result_ = (long)(call);                                                          \
    VERDICT(result_ == -1 && errno == (error), "%s gave %ld (%s), not %s", #call,         \
            result_, errno_name(errno), errno_name(error)))
#define ASSERT(condition) ({                                                              \
    if (!(condition)) {                                                                   \
        JUDGE(false, "false: %s (errno %s)", #condition, errno_name(errno));              \
        _exit(1);                                                                         \
    } })
/* The driver's time-out ends a wait that is never satisfied. */
#define UNTIL(condition) ({ while (!(condition)) { if (tally->failures) _exit(1); usleep(200); } })

/* ---- Files ---- */

/* The result lasts for the next few calls. */
__attribute__((format(printf, 1, 2)))
static inline char *text(const char *format, ...) {
    static __thread char buffers[4][512];
    static __thread unsigned turn;
    char *buffer = buffers[turn++ % LENGTH(buffers)];
    va_list values;
    va_start(values, format);
    vsnprintf(buffer, sizeof *buffers, format, values);
    va_end(values);
    return buffer;
}

/* The rest of a file, read `chunk` bytes at a time. The result lasts until the next call. */
static inline char *read_rest(int file, size_t chunk) {
    static char *contents;
    for (size_t length = 0;;) {
        contents = realloc(contents, length + chunk + 1);
        ssize_t count = read(file, contents + length, chunk);
        ASSERT(count >= 0);
        contents[length += count] = 0;
        if (count == 0) return contents;
    }
}

static inline char *read_and_close(int file) {
    char *contents = read_rest(file, 4096);
    close(file);
    return contents;
}

static inline char *read_file(const char *path) { return read_and_close(open(path, O_RDONLY)); }
static inline char *sysctl_path(const char *name) { return text("/proc/sys/kernel/%s", name); }
static inline char *get_sysctl(const char *name) { return read_file(sysctl_path(name)); }

static inline long set_sysctl(const char *name, const char *value) {
    int file = open(sysctl_path(name), O_WRONLY);
    ASSERT(file >= 0);
    long written = write(file, value, strlen(value));
    int error = errno;
    close(file);
    errno = error;
    return written;
}

/* ---- Processes ---- */

static inline void *map(size_t size, int protection, int flags) {
    void *memory = mmap(NULL, size, protection, flags | MAP_ANONYMOUS, -1, 0);
    ASSERT(memory != MAP_FAILED);
    return memory;
}

static inline void *shared_page(void) { return map(PAGE, PROT_READ | PROT_WRITE, MAP_SHARED); }

/* A task's file in /proc, which cannot be read just while a thread that execs takes over its pid. */
static inline char *read_about(pid_t task, const char *name) {
    static char line[1024];
    for (;;) {
        int file = open(text("/proc/%d/%s", task, name), O_RDONLY);
        ssize_t count = read(file, line, sizeof line - 1);
        ASSERT(count >= 0 || errno == ESRCH);
        close(file);
        if (count >= 0) return line[count] = 0, line;
    }
}

static inline char state_of(pid_t task) { return strrchr(read_about(task, "stat"), ')')[2]; }

static inline pid_t asleep(pid_t task) {
    for (char state; (state = state_of(task)) != 'S'; usleep(100)) ASSERT(state != 'Z');
    return task;
}

/* State Z says too little: an emulator's own thread can keep the process alive a moment longer. */
static inline void await_zombie(pid_t child) {
    while (waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT) < 0) ASSERT(errno == EINTR);
}

static inline int status_of(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) < 0) ASSERT(errno == EINTR);
    return status;
}

/* Each of these runs its statements in a child. */
#define SPAWN(...) ({                         \
    pid_t child_ = fork();                    \
    ASSERT(child_ >= 0);                      \
    if (!child_) { __VA_ARGS__; _exit(0); }   \
    child_; })
#define IN_CHILD(...) REAP(SPAWN(__VA_ARGS__))
/* Returns once the child sleeps in its statements. */
#define BLOCK(...) asleep(SPAWN(__VA_ARGS__))
/* Returns once the child has run its statements. It then lives until it is killed. */
#define LINGER(...) ({                                             \
    atomic_bool *done_ = shared_page();                            \
    pid_t lingering_ = SPAWN(__VA_ARGS__; *done_ = true; linger()); \
    UNTIL(*done_);                                                 \
    munmap(done_, PAGE);                                           \
    lingering_; })

#define DIES_OF(child, signal) ({                                                                  \
    int status_ = status_of(child);                                                                \
    JUDGE((status_ & ~WCOREFLAG) == (signal), "a child ended with status %#x", status_); })
#define REAP(child) DIES_OF(child, 0)
#define KILL(child) ({ pid_t victim_ = (child); kill(victim_, SIGKILL); DIES_OF(victim_, SIGKILL); })

_Noreturn static inline void linger(void) { for (;;) pause(); }

_Noreturn static inline void exec_role(const char *role, long first, long second) {
    execl("/proc/self/exe", "role", role, text("%ld", first), text("%ld", second), NULL);
    _exit(127);
}

/* Becomes a program that has nothing preloaded and lives until it is killed. */
_Noreturn static inline void exec_sleep(void) {
    execle("/bin/sleep", "sleep", "1000", NULL, (char *[]){NULL});
    _exit(127);
}

static inline pid_t running_sleep(pid_t child) {
    UNTIL(!strcmp(read_about(child, "comm"), "sleep\n"));
    return asleep(child);
}

static inline pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    ASSERT(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

static inline void *join(pthread_t thread) {
    void *result;
    ASSERT(pthread_join(thread, &result) == 0);
    return result;
}

static inline void handle(int signal, void (*handler)(int), int flags) {
    ASSERT(!sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
}

static inline void set_rlimit(int resource, rlim_t limit) {
    ASSERT(setrlimit(resource, &(struct rlimit){limit, limit}) == 0);
}

/* ---- Credentials ---- */

#define NEEDS_REAL_ROOT() SKIP_UNLESS(is_real_root(), "needs root outside a user namespace")

static inline bool is_real_root(void) {
    return geteuid() == 0 && strstr(read_file("/proc/self/uid_map"), "4294967295");
}

static inline void become(uid_t user, gid_t group) {
    ASSERT(setgroups(0, NULL) == 0 && setgid(group) == 0 && setuid(user) == 0);
}

/* Raises or lowers an effective capability, if it is permitted. */
static inline bool set_capability(int capability, bool effective) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    ASSERT(syscall(SYS_capget, &header, sets) == 0);
    sets->effective = (sets->effective & ~(1u << capability)) | (unsigned)effective << capability;
    return syscall(SYS_capset, &header, sets) == 0;
}

/* ---- System V shorthand ---- */

struct message { long type; char text[64]; };

static inline int new_queue(void) { return OK(msgget(IPC_PRIVATE, 0600)); }
static inline int new_set(int count) { return OK(semget(IPC_PRIVATE, count, 0600)); }
static inline int new_segment(size_t size) { return OK(shmget(IPC_PRIVATE, size, 0600)); }
static inline char *attach(int segment) { return OK(shmat(segment, NULL, 0)); }

#define STATUS(type, control, ...) \
    ({ struct type status = {0}; ASSERT(control(__VA_ARGS__, IPC_STAT, &status) == 0); status; })
static inline struct msqid_ds queue_status(int id) { return STATUS(msqid_ds, msgctl, id); }
static inline struct semid_ds set_status(int id) { return STATUS(semid_ds, semctl, id, 0); }
static inline struct shmid_ds segment_status(int id) { return STATUS(shmid_ds, shmctl, id); }
static inline long attachments(int segment) { return segment_status(segment).shm_nattch; }
static inline int value_of(int set, int number) { return semctl(set, number, GETVAL); }
static inline bool is_recent(time_t moment) { return labs(time(NULL) - moment) < 1000; }

static inline int set_capacity(int queue, size_t bytes) {
    struct msqid_ds status = queue_status(queue);
    status.msg_qbytes = bytes;
    return msgctl(queue, IPC_SET, &status);
}

static inline int send_text(int queue, long type, const char *content, int flags) {
    struct message message = {.type = type};
    strcpy(message.text, content);
    return msgsnd(queue, &message, strlen(content), flags);
}

static inline long receive(int queue, long type, int flags) {
    struct message message;
    return msgrcv(queue, &message, sizeof message.text, type, flags);
}

#define RECEIVES(queue, type, flags, expected) ({                           \
    struct message message_ = {0};                                          \
    OK(msgrcv(queue, &message_, sizeof message_.text - 1, type, flags));    \
    SAME_TEXT(message_.text, expected); })

static inline int change(int set, int number, int delta, int flags) {
    return semop(set, &(struct sembuf){number, delta, flags}, 1);
}

/* One atomic array of {number, delta, flags}. */
#define SEMOP(set, ...) \
    semop(set, (struct sembuf[]){__VA_ARGS__}, LENGTH(((struct sembuf[]){__VA_ARGS__})))

/* The three mechanisms behind one interface, for the rules that they share. */
union status {
    struct ipc_perm permissions;
    struct msqid_ds queue;
    struct semid_ds set;
    struct shmid_ds segment;
};

static inline int get_set(key_t key, int flags) { return semget(key, 1, flags); }
static inline int get_segment(key_t key, int flags) { return shmget(key, 1, flags); }
static inline int control_queue(int id, int command, void *data) { return msgctl(id, command, data); }
static inline int control_set(int id, int command, void *data) { return semctl(id, 0, command, data); }
static inline int control_segment(int id, int command, void *data) { return shmctl(id, command, data); }

static const struct mechanism {
    const char *name;
    int (*get)(key_t, int flags);
    int (*control)(int id, int command, void *data);
    int info, stat, stat_any;
} mechanisms[] __attribute__((unused)) = {
    {"msg", msgget, control_queue, MSG_INFO, MSG_STAT, MSG_STAT_ANY},
    {"sem", get_set, control_set, SEM_INFO, SEM_STAT, SEM_STAT_ANY},
    {"shm", get_segment, control_segment, SHM_INFO, SHM_STAT, SHM_STAT_ANY},
};

static inline void use_every_mechanism(void) {
    int queue = new_queue(), set = new_set(1), segment = new_segment(PAGE);
    char *memory = attach(segment);
    IN_CHILD(strcpy(memory, "shared"); OK(send_text(queue, 1, "sent", 0)); OK(change(set, 0, 1, SEM_UNDO)));
    RECEIVES(queue, 0, 0, "sent");
    SAME_TEXT(memory, "shared");
    EQUAL(value_of(set, 0), 0);
    EQUAL(attachments(segment), 1);
    OK(shmdt(memory));
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REPEAT(i, LENGTH(arguments)) arguments[i] = i + 2 < argc ? atol(argv[i + 2]) : 0;
    REPEAT(i, case_count) {
        if (argc == 1 && cases[i].listed) puts(cases[i].name);
        if (argc == 1 || strcmp(argv[1], cases[i].name)) continue;
        cases[i].run();
        printf("%ld checks\n", (long)tally->checks);
        return tally->failures != 0;
    }
    if (argc > 1) fprintf(stderr, "no case is named %s\n", argv[1]);
    return argc > 1;
}
