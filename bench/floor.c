/* A preload that does only what no implementation in user space can leave out. Its times are a
 * floor for the shim's.
 *
 * A call makes one atomic operation, stamps the time, and copies its text. There are no permissions,
 * limits, undo, EFAULT, order among waiters or recovery, and a queue's messages all have one size.
 * The objects lie in the file FLOOR_FILE. FLOOR_WAY says how to wait. With "careful-" before it, the
 * preload also makes the system calls that the shim's guarantees need, and ignores their answers. */
#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, OBJECTS = 32768, QUEUES = 128, QUEUE_BYTES = 16384 };
enum { BATCH_SPINS = 2000, RELAY_NS = 8000 };

/* A number that others wait on, with the rest of an object, in cache lines of its own. */
struct word {
    _Alignas(128) atomic_int value;
    atomic_int sleepers;
    key_t key;
    time_t time;
};

/* One end of a queue. `known` is an old copy of the other end's count. */
struct end {
    _Alignas(128) atomic_int lock;
    int known, place;
    pid_t pid;
    time_t time;
    struct word count;
};

struct queue {
    struct end tail, head;
    size_t size;
    _Alignas(128) char ring[3 * QUEUE_BYTES];
};

static struct {
    atomic_int made;
    int buckets[2 * OBJECTS];
    struct word objects[OBJECTS];
    struct queue queues[QUEUES];
} *shared;

/* The last two sleep. RELAY first keeps its CPU from going idle for a moment. */
static enum { SPIN, BATCH, YIELD, SLEEP, RELAY } way;
static bool is_careful;
static pid_t own_pid;

static void note_pid(void) { own_pid = getpid(); }

static void *map_file(size_t length, int protection) {
    int file = open(getenv("FLOOR_FILE"), O_RDWR);
    void *start = mmap(NULL, length, protection, MAP_SHARED, file, 0);
    if (start == MAP_FAILED) abort();
    if (is_careful) flock(file, LOCK_SH);
    close(file);
    return start;
}

/* For permissions, and to tell pids of different containers apart. */
static void learn_identity(void) {
    enum { GET_PID_NAMESPACE = _IO(0xff, 5) };
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct capabilities[2];
    gid_t groups[32];
    struct stat status;
    geteuid();
    getegid();
    syscall(SYS_getgroups, 32, groups);
    syscall(SYS_capget, &header, capabilities);
    int process = syscall(SYS_pidfd_open, own_pid, 0), space = ioctl(process, GET_PID_NAMESPACE, 0);
    fstat(space, &status);
    close(space);
    close(process);
}

/* So that others notice this process's death: a lock that ends with it, and a robust mutex. */
static void show_life(void) {
    static pthread_mutex_t mutex;
    pthread_mutexattr_t attributes;
    madvise(map_file(PAGE, PROT_NONE), PAGE, MADV_DONTFORK);
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &attributes);
    pthread_mutex_trylock(&mutex);
}

/* So that it notices a bad pointer, and a fork that runs no handlers. */
static void watch_program(void) {
    static _Alignas(PAGE) char wiped[PAGE];
    const struct sigaction action = {.sa_handler = _exit};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGBUS, &action, NULL);
    wiped[0] = 1;
    madvise(wiped, PAGE, MADV_WIPEONFORK);
}

__attribute__((constructor)) static void begin(void) {
    static const char *const ways[] = {"spin", "batch", "yield", "sleep"};
    while (way < RELAY && !strstr(getenv("FLOOR_WAY"), ways[way])) way++;
    is_careful = strstr(getenv("FLOOR_WAY"), "careful-");
    shared = map_file(sizeof *shared, PROT_READ | PROT_WRITE);
    note_pid();
    pthread_atfork(NULL, NULL, note_pid);
    if (!is_careful) return;
    learn_identity();
    show_life();
    watch_program();
}

/* Leaves the other end's cache line alone for a while. */
static void let_a_batch_form(void) {
    for (volatile int spins = 0; way == BATCH && spins < BATCH_SPINS; spins++) continue;
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void await_change(struct word *word, int old) {
    /* The waker may be killed. */
    const struct timespec limit = {.tv_sec = 1};
    if (way == RELAY)
        for (long end = now() + RELAY_NS; word->value == old && now() < end;) sched_yield();
    while (word->value == old) {
        let_a_batch_form();
        if (way == YIELD) sched_yield();
        if (way < SLEEP) continue;
        word->sleepers++;
        syscall(SYS_futex, &word->value, FUTEX_WAIT, old, is_careful ? &limit : NULL);
        word->sleepers--;
    }
}

static void wake(struct word *word) {
    if (way < SLEEP) return;
    atomic_thread_fence(memory_order_seq_cst);
    if (!word->sleepers) return;
    /* A sleeper may have been stopped. */
    if (is_careful)
        syscall(SYS_futex, &word->value, FUTEX_CMP_REQUEUE, 0, 1L, &word->value, word->value);
    syscall(SYS_futex, &word->value, FUTEX_WAKE, OBJECTS);
}

int semget(key_t key, int count, int flags) {
    int *bucket = &shared->buckets[(unsigned)key % (2 * OBJECTS)];
    if (key != IPC_PRIVATE && *bucket && shared->objects[*bucket - 1].key == key) return *bucket - 1;
    if (key != IPC_PRIVATE && !(flags & IPC_CREAT)) return errno = ENOENT, -1;
    int id = atomic_fetch_add(&shared->made, count);
    shared->objects[id].key = key;
    shared->objects[id].time = time(NULL);
    *bucket = id + 1;
    return id;
}

int semop(int id, struct sembuf *operation, size_t count) {
    (void)count;
    struct word *word = &shared->objects[id + operation->sem_num];
    for (int old = word->value;; old = word->value) {
        if (old + operation->sem_op < 0) await_change(word, old);
        else if (atomic_compare_exchange_strong(&word->value, &old, old + operation->sem_op)) break;
    }
    word->time = time(NULL);
    wake(word);
    return 0;
}

int semctl(int id, int number, int command, ...) {
    va_list rest;
    va_start(rest, command);
    if (command == SETVAL) shared->objects[id + number].value = va_arg(rest, int);
    va_end(rest);
    return command == GETVAL ? shared->objects[id + number].value : 0;
}

int msgget(key_t key, int flags) { return semget(key, 1, flags); }

int msgctl(int id, int command, struct msqid_ds *status) {
    struct queue *queue = &shared->queues[id];
    if (command != IPC_STAT) return 0;
    status->msg_qnum = queue->tail.count.value - queue->head.count.value;
    status->msg_lrpid = queue->head.pid;
    return 0;
}

static void lock(struct end *end) {
    while (atomic_exchange(&end->lock, 1)) sched_yield();
}

static void unlock(struct end *end) { atomic_store_explicit(&end->lock, 0, memory_order_release); }

static long *record_at(struct queue *queue, struct end *end) {
    return (long *)&queue->ring[end->place * (sizeof(long) + queue->size)];
}

static void advance(struct queue *queue, struct end *end) {
    end->place = (end->place + 1) * queue->size < QUEUE_BYTES ? end->place + 1 : 0;
    end->time = time(NULL);
    end->pid = own_pid;
    atomic_store_explicit(&end->count.value, end->count.value + 1, memory_order_release);
    unlock(end);
    wake(&end->count);
}

int msgsnd(int id, const void *message, size_t size, int flags) {
    (void)flags;
    struct queue *queue = &shared->queues[id];
    struct end *tail = &queue->tail;
    lock(tail);
    if (queue->size != size) queue->size = size;
    while ((tail->count.value - tail->known + 1) * size > QUEUE_BYTES) {
        let_a_batch_form();
        await_change(&queue->head.count, tail->known);
        tail->known = queue->head.count.value;
    }
    memcpy(record_at(queue, tail), message, sizeof(long) + size);
    advance(queue, tail);
    return 0;
}

/* It looks only at the oldest message, which suits a request and its reply. */
ssize_t msgrcv(int id, void *message, size_t room, long type, int flags) {
    (void)room, (void)flags;
    struct queue *queue = &shared->queues[id];
    struct end *head = &queue->head;
    for (;;) {
        lock(head);
        if (head->count.value == head->known) {
            let_a_batch_form();
            head->known = queue->tail.count.value;
        }
        int sent = head->known;
        if (head->count.value != sent && (type == 0 || *record_at(queue, head) == type)) break;
        unlock(head);
        await_change(&queue->tail.count, sent);
    }
    memcpy(message, record_at(queue, head), sizeof(long) + queue->size);
    advance(queue, head);
    return queue->size;
}
