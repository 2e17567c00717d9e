/* A preload that does only what no implementation in user space can leave out. Its times are a
 * floor for the shim's.
 *
 * A call makes one atomic operation, stamps the time, and copies its text. There are no permissions,
 * limits, undo, EFAULT, order among waiters or recovery, and a queue's messages all have one size.
 * The objects lie in a file that it inherits as descriptor 9. FLOOR_WAY says how to wait. */
#define _GNU_SOURCE

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { DESCRIPTOR = 9, OBJECTS = 32768, QUEUES = 128, QUEUE_BYTES = 16384 };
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

/* The last three sleep. RELAY first keeps its CPU from going idle for a moment. CAREFUL_RELAY also
 * times its sleep, in case the waker is killed, and asks whether a sleeper has been stopped. */
static enum { SPIN, BATCH, YIELD, SLEEP, RELAY, CAREFUL_RELAY } way;
static pid_t own_pid;

static void note_pid(void) { own_pid = getpid(); }

__attribute__((constructor)) static void begin(void) {
    static const char *const ways[] = {"spin", "batch", "yield", "sleep", "relay"};
    while (way < CAREFUL_RELAY && strcmp(getenv("FLOOR_WAY"), ways[way])) way++;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, DESCRIPTOR, 0);
    if (shared == MAP_FAILED) abort();
    note_pid();
    pthread_atfork(NULL, NULL, note_pid);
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
    const struct timespec limit = {.tv_sec = 1};
    if (way >= RELAY)
        for (long end = now() + RELAY_NS; word->value == old && now() < end;) sched_yield();
    while (word->value == old) {
        let_a_batch_form();
        if (way == YIELD) sched_yield();
        if (way < SLEEP) continue;
        word->sleepers++;
        syscall(SYS_futex, &word->value, FUTEX_WAIT, old, way == CAREFUL_RELAY ? &limit : NULL);
        word->sleepers--;
    }
}

static void wake(struct word *word) {
    if (way < SLEEP) return;
    atomic_thread_fence(memory_order_seq_cst);
    if (!word->sleepers) return;
    if (way == CAREFUL_RELAY)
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
