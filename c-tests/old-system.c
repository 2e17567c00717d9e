/* old-system linux-3.10|android [-u UID] PROGRAM...: runs a program under a seccomp filter that
 * stands in for an old kernel without System V IPC.
 *
 * linux-3.10  Newer system calls fail with ENOSYS, and newer requests to old calls fail as they did
 *             then. A System V call kills the process.
 * android     The same, but newer calls, System V calls and robust lists raise SIGSYS, as they do in
 *             an app. The five calls that a C library makes by itself only fail, because glibc could
 *             not survive a trap there, and the tests also run its programs. */
#define _GNU_SOURCE
#include <errno.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(verdict) BPF_STMT(BPF_RET, verdict)
#define UNLESS(test, value, skipped) BPF_JUMP(BPF_JMP | test, value, 0, skipped)
#define ANSWER(call, verdict) UNLESS(BPF_JEQ, call, 1), RETURN(verdict)
/* Gives the verdict if one of the call's arguments passes the test. */
#define ANSWER_IF(call, argument, test, value, verdict) \
    UNLESS(BPF_JEQ, call, 4), LOAD(args[argument]), UNLESS(test, value, 1), RETURN(verdict), LOAD(nr)
#define FAIL(error) (SECCOMP_RET_ERRNO | error)

enum { NEWEST_CALL = SYS_finit_module, ROBUST_HEAD_SIZE = 24, TMPFILE = 020000000 };

int main(int count, char **words) {
    if (count < 3) return 2;
    bool is_android = !strcmp(words[1], "android");
    unsigned system_v = is_android ? SECCOMP_RET_TRAP : SECCOMP_RET_KILL_PROCESS;
    unsigned robust = is_android ? SECCOMP_RET_TRAP : SECCOMP_RET_ALLOW;
    struct sock_filter filter[] = {
        LOAD(nr),
        ANSWER(SYS_msgget, system_v), ANSWER(SYS_msgctl, system_v),
        ANSWER(SYS_msgsnd, system_v), ANSWER(SYS_msgrcv, system_v),
        ANSWER(SYS_semget, system_v), ANSWER(SYS_semctl, system_v),
        ANSWER(SYS_semop, system_v), ANSWER(SYS_semtimedop, system_v),
        ANSWER(SYS_shmget, system_v), ANSWER(SYS_shmctl, system_v),
        ANSWER(SYS_shmat, system_v), ANSWER(SYS_shmdt, system_v),

        ANSWER(SYS_getrandom, FAIL(ENOSYS)),
        ANSWER(SYS_rseq, FAIL(ENOSYS)),
        ANSWER(SYS_clone3, FAIL(ENOSYS)),
        ANSWER(SYS_execveat, FAIL(ENOSYS)),
        ANSWER_IF(SYS_set_robust_list, 1, BPF_JEQ, ROBUST_HEAD_SIZE, is_android ? FAIL(ENOSYS) : robust),
        ANSWER(SYS_set_robust_list, robust), ANSWER(SYS_get_robust_list, robust),

        /* Advice after MADV_DODUMP, open file description locks, and O_TMPFILE. */
        ANSWER_IF(SYS_madvise, 2, BPF_JGT, 17, FAIL(EINVAL)),
        ANSWER_IF(SYS_fcntl, 1, BPF_JEQ, 36, FAIL(EINVAL)),
        ANSWER_IF(SYS_fcntl, 1, BPF_JEQ, 37, FAIL(EINVAL)),
        ANSWER_IF(SYS_fcntl, 1, BPF_JEQ, 38, FAIL(EINVAL)),
        ANSWER_IF(SYS_openat, 2, BPF_JSET, TMPFILE, FAIL(EISDIR)),
        /* SELinux forbids an app to make hard links. */
        ANSWER(SYS_linkat, is_android ? FAIL(EACCES) : SECCOMP_RET_ALLOW),

        UNLESS(BPF_JGT, NEWEST_CALL, 1), RETURN(is_android ? SECCOMP_RET_TRAP : FAIL(ENOSYS)),
        RETURN(SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    bool failed = false;
    if (count > 4 && !strcmp(words[2], "-u")) {
        failed = setgroups(0, NULL) || setgid(atoi(words[3])) || setuid(atoi(words[3]));
        words += 2;
    }
    if (!failed && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        execvp(words[2], words + 2);
    perror("old-system");
    return 2;
}
