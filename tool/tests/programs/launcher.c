/* Starts its arguments, as gosu and tini do, and makes no System V call. With -DRAW it makes one by
 * number instead. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
#ifdef RAW
    if (argc == 1)
        return printf("%ld\n", syscall(SYS_msgget, 7, 0)) < 0;
#endif
    /* These sizes are also the numbers of System V calls. */
    if (argc > 1 && printf("%.0s%.0s", (char *)calloc(1, 64), (char *)calloc(68, 1)) == 0)
        execvp(argv[1], argv + 1);
    return 2;
}
