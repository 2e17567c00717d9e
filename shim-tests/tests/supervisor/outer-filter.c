/* outer-filter errno|trap|kill|android PROGRAM...: runs a program as a sandbox without System V IPC
 * would. Unlike seccompiler's filters, this one lets 32-bit programs run. Android traps a few more calls. */
#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ANSWER(number, verdict) BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 1), BPF_STMT(BPF_RET, verdict)
#define REFUSE(number) ANSWER(number, action)
#define ALLOW BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    unsigned action = !strcmp(argv[1], "errno")  ? SECCOMP_RET_ERRNO | ENOSYS
                      : !strcmp(argv[1], "kill") ? SECCOMP_RET_KILL_PROCESS
                                                 : SECCOMP_RET_TRAP;
    unsigned others = !strcmp(argv[1], "android") ? SECCOMP_RET_TRAP : SECCOMP_RET_ALLOW;
    struct sock_filter filter[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ, AUDIT_ARCH_I386, 0, 9),
        LOAD(nr),
        REFUSE(117), /* ipc */
        REFUSE(420), /* semtimedop_time64 */
        BPF_JUMP(BPF_JMP | BPF_JGE, 393, 0, 2), /* semget */
        BPF_JUMP(BPF_JMP | BPF_JGT, 402, 1, 0), /* msgctl */
        BPF_STMT(BPF_RET, action),
        ALLOW,

        LOAD(nr),
        REFUSE(SYS_msgget), REFUSE(SYS_msgsnd), REFUSE(SYS_msgrcv), REFUSE(SYS_msgctl),
        REFUSE(SYS_semget), REFUSE(SYS_semop), REFUSE(SYS_semtimedop), REFUSE(SYS_semctl),
        REFUSE(SYS_shmget), REFUSE(SYS_shmat), REFUSE(SYS_shmdt), REFUSE(SYS_shmctl),
        ANSWER(SYS_set_robust_list, others), ANSWER(SYS_get_robust_list, others), ANSWER(SYS_rseq, others),
        ALLOW,
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        execvp(argv[2], argv + 2);
    perror("outer-filter");
    return 2;
}
