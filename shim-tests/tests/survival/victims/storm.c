/* Random kills under load.
 *
 *     storm KILLS SEED [HABITAT]
 *
 * Each worker arms a timer that kills it at a random moment, mostly while it runs, and is then
 * replaced. What the workers know lives in plain shared memory and changes by single stores, so it
 * survives them. A worker that sees something wrong exits, which ends the storm.
 *
 * A lane is one sender and one receiver of numbered messages. A message whose msgsnd returned is
 * acknowledged and must arrive, once, whole and in order. One whose sender died first may arrive or
 * not. As on Linux, a receiver that dies inside msgrcv may take with it one message: the next.
 *
 * In a HABITAT with "Pod" in its name, each worker is pid 2 of a container of its own. In one with
 * "Sandbox", a third of the lives have robust futexes, a third are refused them, and a third are
 * trapped for asking.
 */
#include "habitat.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>

/* An emulated worker needs longer to get anything done. */
#ifndef LONGEST_LIFE_NS
#define LONGEST_LIFE_NS 1500000
#endif

enum { LANES = 3, FUNDS = 100, ACCOUNTS = 8, LOCK = ACCOUNTS };
/* More than can be sent between two receipts. */
enum { WINDOW = 1 << 20 };

struct progress {
    uint64_t latest : 32;
    /* Calls begun since then. All but the current one ended in death. */
    uint64_t calls : 12;
    uint64_t taken_by_the_dead : 20;
};

struct lane {
    int queue;
    long type, wanted;
    _Atomic uint32_t sent, final;
    _Atomic bool acknowledged[WINDOW];
    _Atomic struct progress progress;
};

static struct {
    struct lane lanes[LANES];
    _Atomic int lock_holder;
    _Atomic long lives, kills;
    _Atomic uint64_t acknowledged, transfers, objects;
    _Atomic bool calm;
} *ledger;

static const char *habitat;
static int bank, segment;
static uint64_t seed;
static struct message message;

static uint64_t random_below(uint64_t bound)
{
    return (seed = scramble(seed)) % bound;
}

static size_t size_of(uint32_t number)
{
    return sizeof number + scramble(number) % (number % 16 ? 100 : 5000);
}

static void send_next(struct lane *lane)
{
    uint32_t number = lane->sent + 1;
    lane->acknowledged[number % WINDOW] = false;
    lane->sent = number;
    message.type = lane->type;
    memcpy(message.text, &number, sizeof number);
    fill(message.text + sizeof number, size_of(number) - sizeof number, number);
    REQUIRE(msgsnd(lane->queue, &message, size_of(number), 0) == 0);
    lane->acknowledged[number % WINDOW] = true;
    ledger->acknowledged++;
}

static uint32_t receive_next(struct lane *lane)
{
    struct progress progress = lane->progress;
    unsigned deaths = progress.calls++;
    lane->progress = progress;
    ssize_t size = msgrcv(lane->queue, &message, LONGEST_TEXT, lane->wanted, 0);
    REQUIRE(size >= 0);

    uint32_t number;
    memcpy(&number, message.text, sizeof number);
    REQUIRE(number > progress.latest && number <= lane->sent);
    REQUIRE(message.type == lane->type && (size_t)size == size_of(number));
    REQUIRE(is_filled(message.text + sizeof number, size - sizeof number, number));

    unsigned missing = 0;
    for (uint32_t skipped = progress.latest + 1; skipped < number; skipped++)
        missing += lane->acknowledged[skipped % WINDOW];
    REQUIRE(missing <= deaths);
    lane->progress = (struct progress){number, 0, progress.taken_by_the_dead + missing};
    return number;
}

static void sender(int index)
{
    struct lane *lane = &ledger->lanes[index];
    while (!ledger->calm)
        send_next(lane);
    lane->final = lane->sent + 1;
    send_next(lane);
}

static void receiver(int index)
{
    struct lane *lane = &ledger->lanes[index];
    while (receive_next(lane) != lane->final) {}
}

static void require_funds_intact(void)
{
    unsigned short values[ACCOUNTS + 1];
    REQUIRE(semctl(bank, 0, GETALL, values) == 0);
    int total = 0;
    for (int account = 0; account < ACCOUNTS; account++)
        total += values[account];
    REQUIRE(total == FUNDS && values[LOCK] <= 1);
}

/* Moves funds in atomic arrays, under a lock that death releases. */
static void teller(int index)
{
    while (!ledger->calm) {
        REQUIRE(semop(bank, &(struct sembuf){LOCK, -1, SEM_UNDO}, 1) == 0);
        ledger->lock_holder = index;
        struct sembuf transfer[] = {{random_below(ACCOUNTS), -1, IPC_NOWAIT},
                                    {random_below(ACCOUNTS), 1, 0}};
        REQUIRE(semop(bank, transfer, LENGTH(transfer)) == 0 || errno == EAGAIN);
        REQUIRE(ledger->lock_holder == index);
        REQUIRE(semop(bank, &(struct sembuf){LOCK, 1, SEM_UNDO}, 1) == 0);
        require_funds_intact();
        ledger->transfers++;
    }
}

static void create_and_remove(key_t key)
{
    int queue = msgget(key, IPC_CREAT | 0600), set = semget(key, key, IPC_CREAT | 0600);
    REQUIRE(queue >= 0 && msgget(key, 0) == queue && msgctl(queue, IPC_RMID, NULL) == 0);
    REQUIRE(set >= 0 && semop(set, &(struct sembuf){0, 1, SEM_UNDO}, 1) == 0);
    REQUIRE(semctl(set, 0, GETVAL) == 1 && semctl(set, 0, IPC_RMID) == 0);
    int doomed = shmget(key, 1, IPC_CREAT | 0600);
    void *address = shmat(doomed, NULL, 0);
    REQUIRE(address != (void *)-1 && shmctl(doomed, IPC_RMID, NULL) == 0 && shmdt(address) == 0);
}

/* Its successor picks up what it leaves under its key. */
static void builder(int index)
{
    REQUIRE(shmat(segment, NULL, 0) != (void *)-1);
    do {
        create_and_remove(1 + index);
        ledger->objects += 3;
    } while (!ledger->calm);
}

static const struct worker {
    void (*work)(int index);
    int index;
} workers[] = {
    {sender, 0}, {sender, 1}, {sender, 2}, {receiver, 0}, {receiver, 1}, {receiver, 2},
    {teller, 0}, {teller, 1}, {teller, 2}, {builder, 0},  {builder, 1},
};

static void doom_self(void)
{
    struct sigevent kill = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec once = {.it_value.tv_nsec = 1 + random_below(LONGEST_LIFE_NS)};
    timer_t timer;
    REQUIRE(timer_create(CLOCK_MONOTONIC, &kill, &timer) == 0);
    REQUIRE(timer_settime(timer, 0, &once, NULL) == 0);
}

static void choose_sandbox(void)
{
    unsigned action = (unsigned[]){0, FAIL, TRAP}[random_below(3)];
    if (action != 0)
        deny_robust_futexes(action);
    if (action == TRAP)
        deny(SYS_futex_waitv, TRAP);
}

/* Runs the worker once, and returns its status. */
static int live(const struct worker *worker)
{
    seed = scramble(seed + 1);
    if (strstr(habitat, "Pod"))
        rewind_pids();
    int status, child = fork();
    if (child == 0) {
        if (strstr(habitat, "Sandbox"))
            choose_sandbox();
        if (!ledger->calm)
            doom_self();
        worker->work(worker->index);
        _exit(0);
    }
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

/* Replaces the worker until there have been enough kills. In the calm it runs once, to its end. */
static void keep(const struct worker *worker, long kills)
{
    if (strstr(habitat, "Pod"))
        contain();
    if (ledger->calm)
        _exit(live(worker) != 0);
    for (; ledger->lives++ < kills; ledger->kills++) {
        int status = live(worker);
        REQUIRE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    }
    _exit(0);
}

static void run_workers(long kills)
{
    for (size_t at = 0; at < LENGTH(workers); at++) {
        seed = scramble(seed + 2);
        pid_t keeper = fork();
        REQUIRE(keeper >= 0);
        if (keeper == 0)
            keep(&workers[at], kills);
    }
    for (int status; wait(&status) > 0;)
        REQUIRE(status == 0);
}

/* The first lane has a queue to itself. The others share one, and receive by type. */
static void set_up(void)
{
    ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(ledger != MAP_FAILED);
    int own = msgget(IPC_PRIVATE, 0600), shared = msgget(IPC_PRIVATE, 0600);
    for (int index = 0; index < LANES; index++) {
        struct lane *lane = &ledger->lanes[index];
        lane->queue = index ? shared : own;
        lane->type = 1 + index;
        lane->wanted = index ? lane->type : 0;
    }
    bank = semget(IPC_PRIVATE, ACCOUNTS + 1, 0600);
    REQUIRE(semctl(bank, 0, SETVAL, FUNDS) == 0 && semctl(bank, LOCK, SETVAL, 1) == 0);
    segment = shmget(IPC_PRIVATE, 1, 0600);
}

static void require_nothing_left_over(void)
{
    struct msginfo queues;
    struct seminfo sets;
    struct shm_info segments;
    struct shmid_ds status;
    REQUIRE(msgctl(0, MSG_INFO, (void *)&queues) >= 0);
    REQUIRE(queues.msgpool == 2 && queues.msgmap == 0 && queues.msgtql == 0);
    REQUIRE(semctl(0, 0, SEM_INFO, &sets) >= 0 && sets.semusz == 1);
    REQUIRE(semctl(bank, LOCK, GETVAL) == 1 && semctl(bank, LOCK, GETNCNT) == 0);
    require_funds_intact();
    REQUIRE(shmctl(0, SHM_INFO, (void *)&segments) >= 0 && segments.used_ids == 1);
    REQUIRE(shmctl(segment, IPC_STAT, &status) == 0 && status.shm_nattch == 0);
}

int main(int count, char **argv)
{
    REQUIRE(count == 3 || count == 4);
    seed = atol(argv[2]);
    habitat = count == 4 ? argv[3] : "Host";
    set_up();
    run_workers(atol(argv[1]));
    ledger->calm = true;
    run_workers(0);
    require_nothing_left_over();

    unsigned long taken = 0;
    for (int index = 0; index < LANES; index++)
        taken += ((struct progress)ledger->lanes[index].progress).taken_by_the_dead;
    printf("%ld kills\n%lu messages acknowledged\n%lu taken by dying receivers\n",
           ledger->kills, ledger->acknowledged, taken);
    printf("%lu transfers\n%lu objects\n", ledger->transfers, ledger->objects);
}
