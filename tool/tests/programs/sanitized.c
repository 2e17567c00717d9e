/* For AddressSanitizer: uses a queue and a segment, and then overruns a block if it has an
   argument. It has options of its own, as large projects do. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/msg.h>
#include <sys/shm.h>

const char *__asan_default_options(void)
{
    return "detect_leaks=0:exitcode=41";
}

int main(int argc, char **argv)
{
    struct shmid_ds status;
    int segment = shmget(IPC_PRIVATE, 4096, 0600);
    char *shared = shmat(segment, NULL, 0);
    *shared = 1;
    if (shmctl(segment, IPC_STAT, &status) || shmdt(shared) || msgget(IPC_PRIVATE, 0600) < 0)
        return 1;
    printf("%d attached\n", (int)status.shm_nattch);
    fflush(stdout);
    if (argc > 1)
        ((volatile char *)malloc(1))[atoi(argv[1])] = 0;
}
