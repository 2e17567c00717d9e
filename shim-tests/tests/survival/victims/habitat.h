/* Ways for a victim to put itself where it is harder to see. */
#pragma once
#include "common.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/mount.h>
#include <sys/prctl.h>

enum { FAIL = SECCOMP_RET_ERRNO | ENOSYS, TRAP = SECCOMP_RET_TRAP };

/* Returns in a child that is the first process of a new PID namespace, and has a /proc of its own.
 * The caller waits for it and passes on whether it succeeded. */
static inline void contain(void)
{
    REQUIRE(unshare(CLONE_NEWPID | CLONE_NEWNS) == 0);
    pid_t init = fork();
    REQUIRE(init >= 0);
    if (init > 0) {
        int status = 0;
        waitpid(init, &status, 0);
        _exit(status != 0);
    }
    REQUIRE(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    REQUIRE(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0);
}

/* In a container, has the next child take pid 2, as its namesakes in the others do. */
static inline void rewind_pids(void)
{
    REQUIRE(write_setting("ns_last_pid", "1") == 0);
}

/* Answers a system call with `action` from now on. The C library registers a robust list in every
 * new thread and child, and would die of a trap there, so that one use only fails. */
static inline void deny(long call, unsigned action)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, call, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 1, 0),
        BPF_STMT(BPF_RET, call == SYS_set_robust_list ? FAIL : action),
        BPF_STMT(BPF_RET, action),
    };
    struct sock_fprog program = {LENGTH(filter), filter};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static inline void deny_robust_futexes(unsigned action)
{
    deny(SYS_set_robust_list, action);
    deny(SYS_get_robust_list, action);
}
