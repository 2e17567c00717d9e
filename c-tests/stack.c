/* Prints how many bytes of stack each call and each wrapped function takes, one to a line.
 * Run it with LD_BIND_NOW, or the loader's own use is counted. */
#include "check.h"
#include <dlfcn.h>
#include <sched.h>
#include <spawn.h>

enum { PAINTED = 1 << 16, PAINT = 0xa5 };

static volatile unsigned char *painted;

/* The area is read after its frame has gone, which is the point. */
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wdangling-pointer"

__attribute__((noinline)) static void paint(void) {
    volatile unsigned char area[PAINTED];
    REPEAT(i, PAINTED) area[i] = PAINT;
    painted = area;
}

__attribute__((always_inline)) static inline long depth(void) {
    long untouched = 0;
    while (painted[untouched] == PAINT) untouched++;
    return PAINTED - untouched;
}

static int queue, full, set, segment, file;
static char *memory;

/* Measures `expression`, which must be true, in a child that has run the other statements. */
#define MEASURE(expression, ...) IN_CHILD(      \
    __VA_ARGS__;                                \
    paint();                                    \
    bool held_ = (expression);                  \
    long depth_ = depth();                      \
    JUDGE(held_, "false: %s", #expression);     \
    printf("%ld %s%s%s\n", depth_, #expression, *#__VA_ARGS__ ? " after " : "", #__VA_ARGS__))

/* This process makes no call, so each child's is its first. */
#define MEASURE_FIRST_AND_LATER(expression) MEASURE(expression); MEASURE(expression, msgget(KEY, 0))

static struct { long type; char text[8192]; } message = {1, ""};
static struct sembuf many[500], post = {0, 1, SEM_UNDO}, take = {1, -1, 0}, pair[] = {{2, 1, 0}, {2, -9, 0}};
static unsigned short values[2000];
static union status status;
static struct stat details;
static char resolved[PATH_MAX];

static void create(void) {
    IN_CHILD(
        OK(msgget(KEY, CREATE)), OK(set_capacity(new_queue(), 0));
        OK(semget(KEY, LENGTH(values), CREATE)), OK(shmget(KEY, 4 * PAGE, CREATE)));
    full = 1;
}

/* Has another process run the statements once this one sleeps. */
#define SOON(...) ({ pid_t sleeper_ = getpid(); SPAWN(asleep(sleeper_); __VA_ARGS__); })

static int end_at_once(void *unused) { return unused != NULL; }

ROLE(creating) { MEASURE(msgget(KEY, CREATE) == 0); }
ROLE(isolated) {
    static char stack[1 << 16];
    MEASURE_FIRST_AND_LATER(unshare(CLONE_NEWIPC) == 0);
    MEASURE(clone(end_at_once, stack + sizeof stack, CLONE_NEWIPC, NULL) > 0);
    MEASURE(msgget(KEY, CREATE) == 0, unshare(CLONE_NEWIPC));
    MEASURE(seteuid(geteuid()) == 0, unshare(CLONE_NEWIPC));
    MEASURE(execl("/nonexistent", "", NULL) == -1, unshare(CLONE_NEWIPC));
}

/* This runs before the library's constructor. */
static long early_depth;

static void call_early(int count, char **words) {
    if (count < 2 || strcmp(words[1], "early")) return;
    paint();
    msgget(KEY, CREATE);
    early_depth = depth();
}

__attribute__((used, section(".preinit_array"))) static void (*const first)(int, char **) = call_early;

ROLE(early) {
    printf("%ld msgget before any constructor\n", early_depth);
    EQUAL(msgget(KEY, 0), 0);
}

ROLE(failing) { MEASURE(msgget(KEY, 0) == -1); }

ROLE(messages) {
    create();
    MEASURE_FIRST_AND_LATER(msgget(IPC_PRIVATE, 0600) > 0);
    MEASURE_FIRST_AND_LATER(msgsnd(queue, &message, sizeof message.text, 0) == 0);
    MEASURE_FIRST_AND_LATER(msgrcv(queue, &message, sizeof message.text, -5, 0) > 0);
    MEASURE(msgrcv(queue, &message, sizeof message.text, 0, 0) > 0, SOON(send_text(queue, 1, "x", 0)));
    MEASURE(msgsnd(queue, &message, 1, 0) == 0, BLOCK(receive(queue, 0, 0)));
    MEASURE(msgsnd(full, &message, 1, 0) == 0, SOON(set_capacity(full, 100)));
    MEASURE(msgrcv(queue, &message, 1, 700, 0) == 0, REPEAT(i, 900) send_text(queue, 1 + i, "", 0));
    MEASURE_FIRST_AND_LATER(msgctl(queue, IPC_STAT, &status.queue) == 0);
    MEASURE(msgctl(queue, IPC_SET, &status.queue) == 0, status.queue = queue_status(queue));
    MEASURE(msgctl(0, MSG_INFO, &status.queue) >= 0);
    MEASURE(syscall(SYS_msgctl, queue, IPC_RMID, NULL) == 0);
}

ROLE(semaphores) {
    create();
    MEASURE_FIRST_AND_LATER(semget(IPC_PRIVATE, 1000, 0600) > 0);
    MEASURE_FIRST_AND_LATER(semop(set, &post, 1) == 0);
    MEASURE_FIRST_AND_LATER(semop(set, many, LENGTH(many)) == 0);
    MEASURE(semop(set, &take, 1) == 0, SOON(change(set, 1, 1, 0)));
    MEASURE(semtimedop(set, &take, 1, &(struct timespec){0, 60000000}) == -1,
            pid_t self = getpid(); BLOCK(change(set, 1, 1, SEM_UNDO); change(set, 1, -1, 0); UNTIL(getppid() != self)));
    MEASURE(semtimedop(set, pair, 2, &(struct timespec){0, 60000000}) == -1,
            pid_t self = getpid(); BLOCK(change(set, 2, 1, SEM_UNDO); change(set, 2, -1, 0); UNTIL(getppid() != self)));
    MEASURE(semctl(set, 0, SETALL, values) == 0, BLOCK(change(set, 1, 1, 0); change(set, 1, 0, 0)));
    MEASURE_FIRST_AND_LATER(semctl(set, 0, GETALL, values) == 0);
    MEASURE(semctl(set, 0, GETVAL) == 0, IN_CHILD(change(set, 0, 1, SEM_UNDO)));
    MEASURE(semctl(set, 0, GETNCNT) == 0);
    MEASURE(semctl(set, 0, SETVAL, 1) == 0);
    MEASURE(semctl(set, 0, IPC_STAT, &status) == 0);
    MEASURE(execl("/nonexistent", "", NULL) == -1, semop(set, &post, 1));
    MEASURE(semctl(set, 0, IPC_RMID) == 0);
}

ROLE(segments) {
    create();
    MEASURE_FIRST_AND_LATER(shmget(IPC_PRIVATE, PAGE, 0600) > 0);
    MEASURE_FIRST_AND_LATER(shmat(segment, NULL, 0) != MAP_FAILED);
    MEASURE(shmdt(memory) == 0, memory = attach(segment));
    MEASURE(munmap(memory, PAGE) == 0, memory = attach(segment));
    MEASURE(mremap(memory, 4 * PAGE, PAGE, 0) == memory, memory = attach(segment));
    MEASURE(mmap(memory, PAGE, 0, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == memory, memory = attach(segment));
    MEASURE(fork() > 0 || (_exit(0), false), attach(segment));
    MEASURE(fork() == 0 || (wait(NULL), _exit(0), false), attach(segment));
    MEASURE(shmctl(segment, IPC_STAT, &status.segment) == 0, KILL(LINGER(attach(segment))));
    MEASURE(shmctl(0, SHM_INFO, &status.segment) >= 0);
    MEASURE(shmdt(memory) == 0, memory = attach(segment); shmctl(segment, IPC_RMID, NULL));
}

ROLE(proc_files) {
    static const char *const setting = "/proc/sys/kernel/msgmax";
    create();
    MEASURE_FIRST_AND_LATER(open("/proc/sysvipc/msg", O_RDONLY) >= 0);
    MEASURE(open("/proc/sysvipc/sem", O_RDONLY) >= 0);
    MEASURE(open("/proc/sysvipc/shm", O_RDONLY) >= 0, attach(segment));
    MEASURE(syscall(SYS_openat, AT_FDCWD, setting, O_RDWR) >= 0);
    MEASURE(fopen(setting, "w") != NULL);
    MEASURE(freopen(setting, "r", stdin) != NULL);
    MEASURE(write(file, "9000\n", 5) == 5, file = open(setting, O_WRONLY));
    MEASURE(lseek(file, 0, SEEK_SET) == 0, file = open("/proc/sysvipc/sem", O_RDONLY));
    MEASURE(fstat(file, &details) == 0, file = open(setting, O_RDONLY));
    MEASURE(stat("/nonexistent/msg", &details) == -1);
    MEASURE(access(setting, R_OK) == 0);
    MEASURE(realpath("/nonexistent/msg", resolved) == NULL);
}

static void *idle(void *unused) { linger(); return unused; }
static void ignore(int signal) { (void)signal; }

ROLE(other_hooks) {
    static char *large[1000], *const words[] = {"true", NULL};
    static pthread_t thread;
    static pid_t child;
    create();
    REPEAT(i, LENGTH(large) - 1) large[i] = "FILLER=1";
    MEASURE_FIRST_AND_LATER(seteuid(geteuid()) == 0);
    MEASURE(syscall(SYS_setgid, getgid()) == 0);
    MEASURE(signal(SIGUSR1, ignore) != SIG_ERR);
    MEASURE(msgrcv(queue, &message, 1, 0, 0) == -1, signal(SIGUSR1, ignore); SOON(kill(sleeper_, SIGUSR1)));
    MEASURE(pthread_cancel(thread) == 0, thread = start_thread(idle, NULL));
    MEASURE(dlopen(NULL, RTLD_NOW) != NULL);
    MEASURE(execve("/nonexistent", words, words) == -1);
    MEASURE(execve("/nonexistent", words, large) == -1);
    MEASURE(execlp("/nonexistent", "", NULL) == -1, clearenv());
    MEASURE(posix_spawn(&child, "/bin/true", NULL, NULL, words, words) == 0);
    MEASURE(system("") == 0, clearenv());
}
