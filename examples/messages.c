/* Sends numbered messages to a child through a System V queue, and prints their rate.
 * It is plain C that knows nothing of the shim. `make demo` runs it under `sysvshim run`. */
#include <err.h>
#include <stdio.h>
#include <sys/msg.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MESSAGES = 5000000 };

static struct {
    long type;
    struct { long number; char padding[56]; } text;
} message = {.type = 1};

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Removing the queue also ends the other process's wait. */
static _Noreturn void fail(int queue, const char *what) {
    warn("%s", what);
    msgctl(queue, IPC_RMID, NULL);
    _exit(1);
}

static void send_all(int queue) {
    for (message.text.number = 0; message.text.number < MESSAGES; message.text.number++)
        if (msgsnd(queue, &message, sizeof message.text, 0) < 0) fail(queue, "msgsnd");
}

/* Returns how many messages came out of order. */
static long receive_all(int queue) {
    long misplaced = 0;
    for (long number = 0; number < MESSAGES; number++) {
        if (msgrcv(queue, &message, sizeof message.text, 0, 0) < 0) fail(queue, "msgrcv");
        misplaced += message.text.number != number;
    }
    return misplaced;
}

int main(void) {
    int queue = msgget(IPC_PRIVATE, 0600), status;
    if (queue < 0) err(1, "msgget");

    double start = seconds();
    pid_t receiver = fork();
    if (receiver < 0) fail(queue, "fork");
    if (receiver == 0) return receive_all(queue) != 0;
    send_all(queue);
    if (wait(&status) < 0) fail(queue, "wait");
    double elapsed = seconds() - start;

    msgctl(queue, IPC_RMID, NULL);
    if (status != 0) errx(1, "the receiver did not get every message in order");
    printf("Process %d sent %d messages of %zu bytes to process %d, which got them all in order.\n",
           getpid(), MESSAGES, sizeof message.text, receiver);
    printf("That took %.2f s: %.0f messages a second.\n", elapsed, MESSAGES / elapsed);
}
