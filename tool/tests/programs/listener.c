/* Prints its pid, then a line for each signal that it is sent, and exits with 7 after SIGTERM. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    sigset_t heard;
    sigfillset(&heard);
    sigdelset(&heard, SIGTSTP);
    sigprocmask(SIG_SETMASK, &heard, NULL);
    signal(SIGTSTP, SIG_DFL);
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%d\n", getpid());

    for (siginfo_t got = {0}; got.si_signo != SIGTERM;)
        if (sigwaitinfo(&heard, &got) > 0)
            printf("%d from %s\n", got.si_signo,
                   got.si_code == SI_KERNEL ? "the kernel" : "a process");
    return 7;
}
