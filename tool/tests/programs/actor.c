/* Makes objects, and gets into the state that its argument names. A second argument renames it. */
#define _GNU_SOURCE
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <unistd.h>

static struct {
    long type;
    char text[8000];
} message = {.type = 1};

static int must(int result)
{
    if (result < 0)
        err(1, "a call failed");
    return result;
}

static int new_queue(void)
{
    return must(msgget(IPC_PRIVATE, 0600));
}

/* Its values are 0 and 5. */
static int new_set(void)
{
    int set = must(semget(0x5e7, 2, IPC_CREAT | 0640));
    must(semctl(set, 1, SETVAL, 5));
    return set;
}

static void change(int set, unsigned short semaphore, short amount, short flags)
{
    must(semop(set, &(struct sembuf){semaphore, amount, flags}, 1));
}

static void hold(void)
{
    change(new_set(), 1, -2, SEM_UNDO);
    int segment = must(shmget(IPC_PRIVATE, 1 << 20, 0600));
    *(char *)shmat(segment, NULL, 0) = 1;
    must(shmctl(segment, IPC_RMID, NULL));
    must(write(STDOUT_FILENO, "holding\n", 8));
    pause();
}

/* Spends most of its time inside a call that holds a lock. */
static void toil(void)
{
    static unsigned short values[30000];
    for (int set = must(semget(IPC_PRIVATE, 30000, 0600));; values[0] ^= 1)
        must(semctl(set, 0, SETALL, values));
}

int main(int argc, char **argv)
{
    const char *role = argc > 1 ? argv[1] : "";
    if (argc > 2)
        prctl(PR_SET_NAME, argv[2]);

    if (!strcmp(role, "create"))
        printf("%d\n", new_queue());
    else if (!strcmp(role, "receive"))
        must(msgrcv(new_queue(), &message, sizeof message.text, 7, 0));
    else if (!strcmp(role, "send"))
        for (int queue = new_queue();;)
            must(msgsnd(queue, &message, sizeof message.text, 0));
    else if (!strcmp(role, "decrease"))
        change(new_set(), 0, -1, 0);
    else if (!strcmp(role, "zero"))
        change(new_set(), 1, 0, 0);
    else if (!strcmp(role, "hold"))
        hold();
    else if (!strcmp(role, "toil"))
        toil();
    else
        errx(2, "no such role");
}
