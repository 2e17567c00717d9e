/* Makes uncontended calls, and dies if one of them makes a system call.
 *
 *     quiet ROUNDS
 *
 * It prints "unguarded" where it cannot install the filter that sees to that. */
#include "habitat.h"

#include <time.h>

static void make_calls(int queue, int set)
{
    static struct message message = {.type = 1};
    REQUIRE(msgsnd(queue, &message, 64, 0) == 0 && msgrcv(queue, &message, 64, 0, 0) == 64);
    REQUIRE(semop(set, &(struct sembuf){0, 1, SEM_UNDO}, 1) == 0);
    REQUIRE(semop(set, &(struct sembuf){0, -1, SEM_UNDO}, 1) == 0);
}

static bool allow_only_writing_and_exiting(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_write, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_exit_group, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {LENGTH(filter), filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

/* For about its first second, gVisor's vDSO asks the kernel for the time. */
static bool is_the_clock_quiet(void)
{
    int status;
    if (fork() == 0) {
        allow_only_writing_and_exiting();
        _exit(clock_gettime(CLOCK_REALTIME_COARSE, &(struct timespec){0}));
    }
    return wait(&status) > 0 && status == 0;
}

int main(int count, char **argv)
{
    REQUIRE(count == 2);
    while (!is_the_clock_quiet())
        usleep(200000);
    int queue = msgget(IPC_PRIVATE, 0600), set = semget(IPC_PRIVATE, 1, 0600);
    make_calls(queue, set);
    const char *verdict = allow_only_writing_and_exiting() ? "quiet\n" : "unguarded\n";
    for (long round = atol(argv[1]); round > 0; round--)
        make_calls(queue, set);
    _exit(write(STDOUT_FILENO, verdict, strlen(verdict)) < 0);
}
