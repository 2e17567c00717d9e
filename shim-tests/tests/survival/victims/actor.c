/* A process that makes the calls that a test asks for.
 *
 *     actor SOCKET
 *
 * It connects to SOCKET and answers each line with one line: the result, or the errno's name.
 * A line is a command and its arguments, which are numbers or names of flags.
 *
 *     traced COMMAND    stops with SIGSTOP just before the call and just after it
 *     repeat N COMMAND  runs it N times, or until it fails, with the argument # counting from 1
 */
#include "habitat.h"
#include "survey.h"

#include "../../../../c-tests/instruction.h"

#include <grp.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { MOST_WORDS = 64, MOST_OPERATIONS = 500, MOST_SEMAPHORES = 32000 };
enum { MODE = 0666, PAGE = 4096, HANG_SECONDS = 300 };

enum { BARE = 1 };

static struct sockaddr_un test = {.sun_family = AF_UNIX};
static pid_t self;
static bool traced;
static char *attachment;

static char **word;
static long argument[MOST_WORDS];
static int arguments;

static void mark(void)
{
    if (traced)
        kill(self, SIGSTOP);
}

#define CALL(call) ({ mark(); long result = (long)(call); mark(); result; })

static void connect_to_test(void)
{
    int channel = socket(AF_UNIX, SOCK_STREAM, 0);
    REQUIRE(connect(channel, (void *)&test, sizeof test) == 0);
    dup2(channel, STDIN_FILENO);
    dup2(channel, STDOUT_FILENO);
    close(channel);
    self = getpid();
}

/* KEY FLAGS */
static long do_msgget(void) { return CALL(msgget(argument[0], argument[1] | MODE)); }
/* KEY COUNT FLAGS */
static long do_semget(void) { return CALL(semget(argument[0], argument[1], argument[2] | MODE)); }
/* KEY SIZE FLAGS */
static long do_shmget(void) { return CALL(shmget(argument[0], argument[1], argument[2] | MODE)); }
/* ID */
static long do_msgrm(void) { return CALL(msgctl(argument[0], IPC_RMID, NULL)); }
static long do_semrm(void) { return CALL(semctl(argument[0], 0, IPC_RMID)); }
static long do_shmrm(void) { return CALL(shmctl(argument[0], IPC_RMID, NULL)); }
static long do_shmlock(void) { return CALL(shmctl(argument[0], SHM_LOCK, NULL)); }

/* ID TYPE SIZE FLAGS */
static long do_msgsnd(void)
{
    compose(argument[1], argument[2]);
    return CALL(msgsnd(argument[0], &message, argument[2], argument[3]));
}

/* ID TYPE SIZE FLAGS */
static long do_msgrcv(void)
{
    return CALL(msgrcv(argument[0], &message, argument[2], argument[1], argument[3]));
}

/* ID: the number of messages */
static long do_msgstat(void)
{
    struct msqid_ds queue;
    return CALL(msgctl(argument[0], IPC_STAT, &queue)) < 0 ? -1 : (long)queue.msg_qnum;
}

static struct ipc_perm mine(mode_t mode)
{
    return (struct ipc_perm){.uid = geteuid(), .gid = getegid(), .mode = mode};
}

/* ID MODE BYTES */
static long do_msgset(void)
{
    struct msqid_ds queue = {.msg_perm = mine(argument[1]), .msg_qbytes = argument[2]};
    return CALL(msgctl(argument[0], IPC_SET, &queue));
}

/* ID MODE */
static long do_semset(void)
{
    struct semid_ds set = {.sem_perm = mine(argument[1])};
    return CALL(semctl(argument[0], 0, IPC_SET, &set));
}

/* ID MODE */
static long do_shmset(void)
{
    struct shmid_ds segment = {.shm_perm = mine(argument[1])};
    return CALL(shmctl(argument[0], IPC_SET, &segment));
}

/* ID, then NUMBER CHANGE FLAGS for each operation */
static long do_semop(void)
{
    struct sembuf operations[MOST_WORDS];
    size_t count = 0;
    for (int at = 1; at < arguments; at += 3)
        operations[count++] = (struct sembuf){argument[at], argument[at + 1], argument[at + 2]};
    return CALL(semop(argument[0], operations, count));
}

/* ID COUNT CHANGE FLAGS: one array that changes each of the first COUNT semaphores */
static long do_semspan(void)
{
    struct sembuf operations[MOST_OPERATIONS];
    for (int number = 0; number < argument[1]; number++)
        operations[number] = (struct sembuf){number, argument[2], argument[3]};
    return CALL(semop(argument[0], operations, argument[1]));
}

/* ID: takes 1 from the first semaphore, and at once gives it back. */
static long do_pulse(void)
{
    int id = argument[0];
    return semop(id, &(struct sembuf){0, -1, 0}, 1) ?: semop(id, &(struct sembuf){0, 1, 0}, 1);
}

static void *operate_and_stay(void *operation)
{
    REQUIRE(semop(0, operation, 1) == 0);
    for (;;)
        pause();
}

/* NUMBER CHANGE FLAGS: a new thread does that to set 0, and then stays. */
static long do_aside(void)
{
    struct sembuf *operation = malloc(sizeof *operation);
    *operation = (struct sembuf){argument[0], argument[1], argument[2]};
    return -pthread_create(&(pthread_t){0}, NULL, operate_and_stay, operation);
}

static void *operate_and_end(void *operation)
{
    REQUIRE(semop(0, operation, 1) == 0);
    return NULL;
}

/* NUMBER CHANGE FLAGS: a new thread does that to set 0, and has ended when this answers. */
static long do_errand(void)
{
    pthread_t thread;
    struct sembuf operation = {argument[0], argument[1], argument[2]};
    REQUIRE(pthread_create(&thread, NULL, operate_and_end, &operation) == 0);
    return -pthread_join(thread, NULL);
}

/* ID NUMBER CHANGE MILLISECONDS */
static long do_semtimedop(void)
{
    struct sembuf operation = {argument[1], argument[2], 0};
    struct timespec timeout = {argument[3] / 1000, argument[3] % 1000 * 1000000};
    return CALL(semtimedop(argument[0], &operation, 1, &timeout));
}

/* ID NUMBER */
static long do_getval(void) { return CALL(semctl(argument[0], argument[1], GETVAL)); }
static long do_getncnt(void) { return CALL(semctl(argument[0], argument[1], GETNCNT)); }
/* ID NUMBER VALUE */
static long do_setval(void)
{
    return CALL(semctl(argument[0], argument[1], SETVAL, (int)argument[2]));
}

/* ID VALUE: of the first 500. Any others become zero. */
static long do_setall(void)
{
    static unsigned short values[MOST_SEMAPHORES];
    for (size_t number = 0; number < MOST_OPERATIONS; number++)
        values[number] = argument[1];
    return CALL(semctl(argument[0], 0, SETALL, values));
}

/* ID. The next four commands use the latest attachment. */
static long do_shmat(void)
{
    attachment = (char *)CALL(shmat(argument[0], NULL, 0));
    return attachment == (void *)-1 ? -1 : 0;
}

static long do_shmdt(void) { return CALL(shmdt(attachment)); }
static long do_munmap(void) { return CALL(munmap(attachment, PAGE)); }
static long do_peek(void) { return *attachment; }
/* VALUE */
static long do_poke(void) { return *attachment = argument[0]; }

/* NAME VALUE... */
static long do_sysctl(void)
{
    char text[256] = "";
    for (int at = 1; at < arguments; at++)
        sprintf(text + strlen(text), "%ld%c", argument[at], at + 1 < arguments ? ' ' : '\n');
    return CALL(write_setting(word[0], text));
}

/* Makes another actor, which answers in place of this one, on a connection of its own. */
static long do_fork(void)
{
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        connect_to_test();
    }
    return child;
}

/* Like fork, in a container. The new actor gets pid 2. */
static long do_namesake(void)
{
    rewind_pids();
    return do_fork();
}

/* Like fork. The new actor is the first process of a container. */
static long do_contain(void)
{
    pid_t child = fork();
    if (child == 0) {
        contain();
        connect_to_test();
    }
    return child;
}

/* ACTION CALL... */
static long do_deny(void)
{
    for (int at = 1; at < arguments; at++)
        deny(argument[at], argument[0]);
    return 0;
}

/* Makes a child that says that it lives, and then does so until the test hangs up. */
static long do_beget(void)
{
    mark();
    if (fork() == 0) {
        char ignored;
        REQUIRE(write(STDOUT_FILENO, "born\n", 5) == 5);
        _exit(read(STDIN_FILENO, &ignored, 1));
    }
    mark();
    return 0;
}

/* UNSHARE-FLAGS: makes a child that answers from now on, first with its pid, and waits for it. */
static long do_descend(void)
{
    if (argument[0])
        REQUIRE(unshare(argument[0]) == 0);
    if (fork() > 0)
        _exit(wait(NULL) < 0);
    return getpid();
}

/* Starts this program again, which answers once it runs. With BARE it is not preloaded. */
static long do_exec(void)
{
    if (argument[0] == BARE)
        REQUIRE(unsetenv("LD_PRELOAD") == 0 && setenv("SYSVSHIM_TICKET", "", 1) == 0);
    return execl("/proc/thread-self/exe", "actor", test.sun_path, "again", NULL);
}

static void *serve(void *predecessor);

/* Ends this thread. A new one answers, once that has happened. */
static long do_retire(void)
{
    static pthread_t old;
    old = pthread_self();
    REQUIRE(pthread_create(&(pthread_t){0}, NULL, serve, &old) == 0);
    pthread_exit(NULL);
}

/* Moves into a directory that has neither /proc nor the namespace's files. */
static long do_jail(void) { return chroot("/usr/include") ?: chdir("/"); }

/* Closes every descriptor but the standard ones, as a daemon does. */
static long do_closeall(void)
{
    for (int file = STDERR_FILENO + 1; file < 1024; file++)
        close(file);
    return 0;
}

/* Like descend, into a time namespace whose boot was a day earlier. */
static long do_timeshift(void)
{
    enum { NEW_TIME_NAMESPACE = 0x80 };
    if (unshare(NEW_TIME_NAMESPACE))
        return -1;
    int offsets = open("/proc/self/timens_offsets", O_WRONLY);
    REQUIRE(dprintf(offsets, "boottime 86400 0\n") > 0 && close(offsets) == 0);
    argument[0] = 0;
    return do_descend();
}

/* COUNT: takes that many robust mutexes. They become the attachment, for munmap to break the list. */
static long do_hoard(void)
{
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_t *mutexes = mmap(NULL, argument[0] * sizeof *mutexes, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    attachment = (char *)mutexes;
    for (long at = 0; at < argument[0]; at++)
        REQUIRE(!pthread_mutex_init(&mutexes[at], &robust) && !pthread_mutex_lock(&mutexes[at]));
    return 0;
}

static int pid_in_listing(const char *path, int column)
{
    char header[256], text[32];
    FILE *listing = fopen(path, "r");
    REQUIRE(listing && fgets(header, sizeof header, listing));
    for (; column >= 0; column--)
        REQUIRE(fscanf(listing, "%31s", text) == 1);
    fclose(listing);
    return atoi(text);
}

/* The pid that queue 0, set 0 and segment 0 record, which must be the same wherever it shows. */
static long do_whodunit(void)
{
    struct msqid_ds queue;
    struct shmid_ds segment;
    int pid = semctl(0, 0, GETPID);
    REQUIRE(msgctl(0, IPC_STAT, &queue) == 0 && shmctl(0, IPC_STAT, &segment) == 0);
    REQUIRE(queue.msg_lspid == pid && queue.msg_lrpid == pid);
    REQUIRE(segment.shm_cpid == pid && segment.shm_lpid == pid);
    for (int next = 0; next < 2; next++) {
        REQUIRE(pid_in_listing("/proc/sysvipc/msg", 5 + next) == pid);
        REQUIRE(pid_in_listing("/proc/sysvipc/shm", 4 + next) == pid);
    }
    return pid;
}

/* RESOURCE SOFT-LIMIT */
static long do_rlimit(void)
{
    struct rlimit limit;
    getrlimit(argument[0], &limit);
    limit.rlim_cur = argument[1];
    return setrlimit(argument[0], &limit);
}

/* Locks all that is mapped from now on, and gives up the right to exceed RLIMIT_MEMLOCK. */
static long do_mlockall(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    REQUIRE(mlockall(MCL_FUTURE) == 0 && syscall(SYS_capget, &header, sets) == 0);
    sets->effective &= ~(1u << CAP_IPC_LOCK);
    return syscall(SYS_capset, &header, sets);
}

/* UID SUPPLEMENTARY-GID: like fork, but the new actor keeps nothing of what root could reach. */
static long do_login(void)
{
    gid_t extra = argument[1];
    pid_t child = fork();
    if (child == 0) {
        /* If the library saw these, it would keep the child on root's namespace. */
        REQUIRE(by_instruction(SYS_setgroups, 1, (long)&extra, 0) == 0);
        REQUIRE(by_instruction(SYS_setgid, argument[0], 0, 0) == 0);
        REQUIRE(by_instruction(SYS_setuid, argument[0], 0, 0) == 0);
        REQUIRE(execl("/proc/self/exe", "actor", test.sun_path, NULL) == 0);
    }
    return child;
}

/* VICTIM-PID */
static long do_survey(void)
{
    victim = argument[0];
    survey();
    return 0;
}

static long do_windup(void)
{
    wind_up();
    return 0;
}

#define COMMAND(name) {#name, do_##name}
static const struct command {
    const char *name;
    long (*run)(void);
} commands[] = {
    COMMAND(msgget), COMMAND(msgsnd),  COMMAND(msgrcv),  COMMAND(msgstat),    COMMAND(msgset),
    COMMAND(msgrm),  COMMAND(semget),  COMMAND(semop),   COMMAND(semtimedop), COMMAND(semspan),
    COMMAND(getval), COMMAND(setval),  COMMAND(setall),  COMMAND(semset),     COMMAND(semrm),
    COMMAND(shmget), COMMAND(shmat),   COMMAND(shmdt),   COMMAND(munmap),     COMMAND(peek),
    COMMAND(poke),   COMMAND(shmlock), COMMAND(shmset),  COMMAND(shmrm),      COMMAND(sysctl),
    COMMAND(fork),   COMMAND(beget),   COMMAND(rlimit),  COMMAND(login),      COMMAND(survey),
    COMMAND(windup), COMMAND(contain), COMMAND(deny),    COMMAND(namesake),   COMMAND(aside),
    COMMAND(exec),   COMMAND(descend), COMMAND(retire),  COMMAND(whodunit),   COMMAND(getncnt),
    COMMAND(hoard),  COMMAND(pulse),   COMMAND(mlockall), COMMAND(errand),    COMMAND(jail),
    COMMAND(closeall), COMMAND(timeshift),
};

#define CONSTANT(name) {#name, name}
static const struct {
    const char *name;
    long value;
} constants[] = {
    CONSTANT(IPC_CREAT), CONSTANT(IPC_NOWAIT), CONSTANT(MSG_EXCEPT), CONSTANT(MSG_NOERROR),
    CONSTANT(SEM_UNDO),  CONSTANT(RLIMIT_AS),  CONSTANT(RLIMIT_FSIZE), CONSTANT(FAIL),
    CONSTANT(TRAP),      CONSTANT(SYS_futex_waitv), CONSTANT(SYS_get_robust_list),
    CONSTANT(BARE),      CONSTANT(CLONE_NEWPID),    CONSTANT(CLONE_NEWUSER),
    CONSTANT(RLIMIT_NOFILE), CONSTANT(SYS_pidfd_open), CONSTANT(SYS_unlinkat),
    CONSTANT(SYS_set_robust_list),
};

static long value_of(const char *text, long round)
{
    for (size_t at = 0; at < LENGTH(constants); at++)
        if (strcmp(text, constants[at].name) == 0)
            return constants[at].value;
    return *text == '#' ? round : strtol(text, NULL, 0);
}

static bool take(const char *prefix)
{
    bool matches = strcmp(*word, prefix) == 0;
    word += matches;
    return matches;
}

static long run(const struct command *command, long round)
{
    memset(argument, 0, sizeof argument);
    for (arguments = 0; word[arguments]; arguments++)
        argument[arguments] = value_of(word[arguments], round);
    return command->run();
}

static bool makes_an_actor(const struct command *command)
{
    return command->run == do_fork || command->run == do_namesake || command->run == do_contain ||
           command->run == do_login;
}

static void obey(char *line)
{
    char *words[MOST_WORDS] = {0};
    for (int at = 0; (words[at] = strtok(at ? NULL : line, " \n")); at++)
        REQUIRE(at + 1 < MOST_WORDS);
    word = words;

    traced = take("traced");
    alarm(traced ? HANG_SECONDS : 0);
    bool repeated = take("repeat");
    long rounds = repeated ? atol(*word++) : 1;
    const struct command *command = commands;
    while (!take(command->name))
        REQUIRE(++command < commands + LENGTH(commands));

    long result = 0, done = 0;
    while (done < rounds && (result = run(command, done + 1)) >= 0)
        done++;

    if (result < 0 && repeated)
        printf("%s after %ld", outcome(result), done);
    else if (result < 0)
        printf("%s", outcome(result));
    else if (command->run == do_msgrcv)
        describe_message(result);
    else if (makes_an_actor(command))
        return;
    else
        printf("%ld", result);
    putchar('\n');
    fflush(stdout);
}

static void interrupt(int signal)
{
    (void)signal;
}

static void greet(void)
{
    REQUIRE(write(STDOUT_FILENO, "0\n", 2) == 2);
}

static void *serve(void *predecessor)
{
    if (predecessor) {
        REQUIRE(pthread_join(*(pthread_t *)predecessor, NULL) == 0);
        greet();
    }
    for (char line[1024]; fgets(line, sizeof line, stdin);)
        obey(line);
    exit(0);
}

int main(int count, char **argv)
{
    REQUIRE(count >= 2 && strlen(argv[1]) < sizeof test.sun_path);
    strcpy(test.sun_path, argv[1]);
    signal(SIGCHLD, SIG_IGN);
    signal(SIGUSR1, interrupt);
    self = getpid();
    if (count == 2)
        connect_to_test();
    else
        greet();
    serve(NULL);
}
