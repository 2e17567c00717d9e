/* keyed [STEP KEY]...: makes, finds or removes objects by key, and prints each result on one line.
 *
 * A step is `make`, `find` or `remove`, for a queue, or `set` or `segment`, which make one of those.
 * `print WORD` shows the program's name and the word,
 * `become UID` changes user, `owner KEY` gives a queue's uid and gid, and `run COMMAND` calls system(). */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <unistd.h>

static void show(int result)
{
    if (result >= 0)
        printf("%d\n", result);
    else
        puts(errno == ENOENT ? "ENOENT" : errno == EEXIST ? "EEXIST" : errno == EACCES ? "EACCES" : strerror(errno));
}

int main(int argc, char **argv)
{
    const int create = IPC_CREAT | IPC_EXCL | 0666;
    struct msqid_ds status;
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int at = 1; at + 1 < argc; at += 2) {
        const char *step = argv[at];
        int key = atoi(argv[at + 1]);
        if (!strcmp(step, "make"))
            show(msgget(key, create));
        else if (!strcmp(step, "find"))
            show(msgget(key, 0));
        else if (!strcmp(step, "remove"))
            show(msgctl(msgget(key, 0), IPC_RMID, NULL));
        else if (!strcmp(step, "set"))
            show(semget(key, 1, create));
        else if (!strcmp(step, "segment"))
            show(shmget(key, 4096, create));
        else if (!strcmp(step, "owner") && msgctl(msgget(key, 0), IPC_STAT, &status) == 0)
            printf("%u:%u\n", status.msg_perm.uid, status.msg_perm.gid);
        else if (!strcmp(step, "print"))
            printf("%s %s\n", argv[0], argv[at + 1]);
        else if (!strcmp(step, "become") && setgid(key) == 0 && setuid(key) == 0)
            continue;
        else if (!strcmp(step, "run") && system(argv[at + 1]) == 0)
            continue;
        else
            return perror(step), 1;
    }
}
