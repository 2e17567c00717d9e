/* Threads, fork, exec, cancellation, signals, attaching and detaching, all at once in one process.
 *
 *     mixture mix SEED ROUNDS
 *
 * In each round the workers take steps at random, under a rain of signals whose handlers make calls
 * too. Then all is quiet, and every count must be exact. Then they start again, and one of them
 * replaces the process, which begins the next round. The first process only watches. */
#include "check.h"
#include <spawn.h>

enum { WORKERS = 4, STEPS = 150, HELD = 3, SEGMENT_PAGES = 7, STUCK_TICKS = 3000 };
/* The semaphores: a lock, one that nobody posts to, the handlers' count, and the rounds' count. */
enum { LOCK, NEVER, HANDLED, ROUNDS, SEMAPHORES };

/* What all the processes share. It is a segment, so that it outlasts an exec. */
static struct board {
    int set, mail, silence, segment;
    pid_t holder;
    atomic_long sent, received, handled, witnessed;
    struct { atomic_long steps; char doing[32]; } workers[WORKERS];
} *board;

static struct worker {
    pthread_t thread;
    unsigned seed;
    char *held[HELD];
    pid_t witness;
} workers[WORKERS];

static long seed, rounds_left;
static atomic_int working;
static atomic_bool is_raining;
static int census[2];

static int draw(struct worker *self, int bound) { return rand_r(&self->seed) % bound; }

#define RETRY(call) ({ long outcome_; while ((outcome_ = (call)) == -1 && errno == EINTR) {} outcome_; })
#define SUCCEEDS(child) ASSERT(status_of(child) == 0)

static char *attach_surely(int segment) {
    char *memory = shmat(segment, NULL, 0);
    ASSERT(memory != MAP_FAILED);
    return memory;
}

static void touch_segment(void) {
    char *memory = attach_surely(board->segment);
    ASSERT(*memory == 'S' && shmdt(memory) == 0);
}

static void on_signal(int signal) {
    int saved = errno;
    if (signal == SIGUSR1) touch_segment();
    ASSERT(RETRY(change(board->set, HANDLED, 1, 0)) == 0);
    board->handled++;
    errno = saved;
}

/* ---- The steps ---- */

static void lock(void) {
    ASSERT(RETRY(change(board->set, LOCK, -1, SEM_UNDO)) == 0);
    ASSERT(board->holder == 0);
    board->holder = gettid();
    sched_yield();
    ASSERT(board->holder == gettid());
    board->holder = 0;
}

static void lock_and_unlock(struct worker *self) {
    (void)self;
    lock();
    ASSERT(change(board->set, LOCK, 1, SEM_UNDO) == 0);
}

/* Each receiver has sent first, so none waits for ever. */
static void pass_a_message(struct worker *self) {
    struct message message = {.type = 1 + draw(self, 1000)};
    board->sent += message.type;
    ASSERT(RETRY(msgsnd(board->mail, &message, draw(self, sizeof message.text), 0)) == 0);
    ASSERT(RETRY(msgrcv(board->mail, &message, sizeof message.text, 0, 0)) >= 0);
    board->received += message.type;
}

static void attach_or_detach(struct worker *self) {
    char **memory = &self->held[draw(self, HELD)];
    if (!*memory) {
        *memory = attach_surely(board->segment);
        return;
    }
    ASSERT(**memory == 'S');
    ASSERT((draw(self, 2) ? shmdt(*memory) : munmap(*memory, SEGMENT_PAGES * PAGE)) == 0);
    *memory = NULL;
}

static void use_a_removed_segment(struct worker *self) {
    int segment = shmget(IPC_PRIVATE, (1 + draw(self, 4)) * PAGE, 0600);
    char *first = attach_surely(segment);
    ASSERT(*first == 0 && shmctl(segment, IPC_RMID, NULL) == 0);
    *first = 1;
    char *second = attach_surely(segment);
    ASSERT(attachments(segment) >= 2 && shmdt(first) == 0 && *second == 1 && shmdt(second) == 0);
}

/* This gives the handlers an allocator to interrupt. */
static void allocate(struct worker *self) {
    REPEAT(i, 100) {
        char *volatile block = malloc(1 + draw(self, 1 << 18));
        free(block);
    }
}

/* Each child ends with the lock, in a way of its own. */
static void fork_a_holder(struct worker *self) {
    int way = draw(self, 4);
    pid_t child = SPAWN(
        EACH(memory, self->held) ASSERT(!*memory || (**memory == 'S' && shmdt(*memory) == 0));
        if (way == 0) SUCCEEDS(SPAWN(lock()));
        lock();
        if (way == 1) raise(SIGKILL);
        if (way == 2) execl("/bin/true", "true", NULL));
    ASSERT(status_of(child) == (way == 1 ? SIGKILL : 0));
}

static void start_a_program(struct worker *self) {
    char *const words[] = {"true", NULL};
    pid_t child;
    ASSERT(execv("/nonexistent", words) == -1 && errno == ENOENT);
    if (draw(self, 2)) ASSERT(posix_spawn(&child, "/bin/true", NULL, NULL, words, environ) == 0);
    else if ((child = vfork()) == 0) _exit(execv("/bin/true", words));
    SUCCEEDS(child);
}

static void *wait_for_a_message(void *unused) {
    for (;;) ASSERT(receive(board->silence, 0, 0) == -1 && errno == EINTR);
    return unused;
}

static void *wait_for_a_post(void *unused) {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    for (;;) ASSERT(change(board->set, NEVER, -1, 0) == -1 && errno == EINTR);
    return unused;
}

static void cancel_a_sleeper(struct worker *self) {
    pthread_t sleeper;
    /* Linux starts no thread while another is in the middle of an exec. */
    int error = pthread_create(&sleeper, NULL, draw(self, 2) ? wait_for_a_message : wait_for_a_post, NULL);
    if (error == EAGAIN) return;
    ASSERT(error == 0);
    usleep(draw(self, 500));
    ASSERT(pthread_cancel(sleeper) == 0 && join(sleeper) == PTHREAD_CANCELED);
}

static int count_own_mappings(void) {
    char *maps = read_file("/proc/self/maps"), access[8];
    int count = 0;
    for (char *line = strtok(maps, "\n"); line; line = strtok(NULL, "\n")) {
        unsigned long start, end;
        ASSERT(sscanf(line, "%lx-%lx %4s", &start, &end, access) == 3);
        count += end - start == SEGMENT_PAGES * PAGE && !strcmp(access, "rw-s");
    }
    return count;
}

/* A child that keeps whatever it inherited until the census, and reports how much that was. */
static void leave_a_witness(struct worker *self) {
    if (self->witness) KILL(self->witness);
    self->witness = SPAWN(
        char cue;
        ASSERT(read(census[0], &cue, 1) == 1);
        board->witnessed += 1000000 + count_own_mappings();
        linger());
}

#define STEP(name) {#name, name}
static const struct { const char *name; void (*take)(struct worker *); } steps[] = {
    STEP(lock_and_unlock), STEP(pass_a_message), STEP(attach_or_detach), STEP(attach_or_detach),
    STEP(use_a_removed_segment), STEP(allocate), STEP(fork_a_holder), STEP(start_a_program),
    STEP(cancel_a_sleeper), STEP(leave_a_witness),
};

static void take_step(struct worker *self, int step) {
    strcpy(board->workers[self - workers].doing, steps[step].name);
    steps[step].take(self);
    board->workers[self - workers].steps++;
}

/* ---- A round ---- */

static void stay_for_the_rain(void) {
    working--;
    while (is_raining) usleep(1000);
}

static void *work(void *worker) {
    REPEAT(i, STEPS) take_step(worker, draw(worker, LENGTH(steps)));
    stay_for_the_rain();
    return NULL;
}

/* These steps leave nothing that the next round must know of, wherever the exec cuts them off. */
static void *work_until_the_exec(void *worker) {
    struct worker *self = worker;
    for (int left = draw(self, 30); self != workers || left-- > 0;)
        (draw(self, 4) ? attach_or_detach : cancel_a_sleeper)(self);
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    exec_role("play_round", seed, rounds_left - 1);
}

static void run_workers(void *(*run)(void *)) {
    const int signals[] = {SIGUSR1, SIGUSR2, SIGRTMIN};
    struct worker rain = {.seed = seed + rounds_left};
    working = WORKERS;
    is_raining = true;
    EACH(it, workers) while (pthread_create(&it->thread, NULL, run, it) == EAGAIN) usleep(100);
    for (int drops = 0; working; usleep(draw(&rain, 600))) {
        /* A semaphore counts the handlers, and cannot go much higher. */
        if (drops++ < 15000) pthread_kill(workers[draw(&rain, WORKERS)].thread, signals[draw(&rain, 3)]);
    }
    is_raining = false;
    EACH(it, workers) join(it->thread);
}

static void take_census(void) {
    long witnesses = 0;
    EACH(it, workers) witnesses += it->witness && write(census[1], "", 1) == 1;
    UNTIL(board->witnessed / 1000000 == witnesses);
    EQUAL(attachments(board->segment), count_own_mappings() + board->witnessed % 1000000);
    EACH(it, workers) if (it->witness) KILL(it->witness);
    EQUAL(attachments(board->segment), count_own_mappings());

    struct shm_info totals;
    OK(shmctl(0, SHM_INFO, (struct shmid_ds *)&totals));
    EQUAL(totals.used_ids, 2);
    EQUAL(board->received, board->sent);
    EQUAL(value_of(board->set, LOCK), 1);
    EQUAL(value_of(board->set, HANDLED), board->handled);
}

/* A cancelled sleeper that was left behind would take these. */
static void expect_no_sleeper(void) {
    EQUAL(semctl(board->set, NEVER, GETNCNT), 0);
    OK(change(board->set, NEVER, 1, 0));
    OK(change(board->set, NEVER, -1, IPC_NOWAIT));
    OK(send_text(board->silence, 1, "", 0));
    OK(receive(board->silence, 0, IPC_NOWAIT));
}

ROLE(play_round) {
    sigset_t none;
    seed = arguments[0], rounds_left = arguments[1];
    board = (struct board *)attach(shmget(KEY, 0, 0));
    EQUAL(attachments(board->segment), 0);
    EQUAL(value_of(board->set, ROUNDS), rounds_left);
    expect_no_sleeper();
    if (rounds_left == 0 || tally->failures) return;

    OK(change(board->set, ROUNDS, -1, SEM_UNDO));
    OK(pipe2(census, O_CLOEXEC));
    handle(SIGUSR1, on_signal, 0), handle(SIGUSR2, on_signal, SA_RESTART), handle(SIGRTMIN, on_signal, 0);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    OK(semctl(board->set, HANDLED, SETVAL, 0));
    board->handled = board->witnessed = 0;
    pthread_atfork(touch_segment, touch_segment, touch_segment);
    EACH(it, workers) it->seed = (seed * 1009 + rounds_left) * WORKERS + (it - workers);

    run_workers(work);
    take_census();
    expect_no_sleeper();
    if (!tally->failures) run_workers(work_until_the_exec);
}

/* ---- The watchdog ---- */

static long progress(void) {
    long total = 0;
    EACH(it, board->workers) total += it->steps;
    return total;
}

/* It counts its own naps rather than read a clock, so a machine that pauses does not alarm it. */
static int watch(pid_t player) {
    int status, idle = 0;
    for (long seen = -1; waitpid(player, &status, WNOHANG) == 0; usleep(10000)) {
        idle = progress() == seen ? idle + 1 : 0;
        seen = progress();
        if (idle < STUCK_TICKS) continue;
        EACH(it, board->workers) JUDGE(false, "stuck after %ld steps, in %s", (long)it->steps, it->doing);
        kill(player, SIGKILL);
    }
    return status;
}

ROLE(mix) {
    board = (struct board *)attach(OK(shmget(KEY, sizeof *board, CREATE)));
    *board = (struct board){
        .set = new_set(SEMAPHORES), .mail = new_queue(), .silence = new_queue(),
        .segment = new_segment(SEGMENT_PAGES * PAGE)};
    IN_CHILD(*attach(board->segment) = 'S');
    OK(SEMOP(board->set, {LOCK, 1, 0}, {ROUNDS, arguments[1], 0}));

    EQUAL(watch(SPAWN(exec_role("play_round", arguments[0], arguments[1]))), 0);
    /* Its adjustment has come through every exec, and is undone only now. */
    EQUAL(value_of(board->set, ROUNDS), arguments[1]);
    printf("%ld steps\n", progress());
}
