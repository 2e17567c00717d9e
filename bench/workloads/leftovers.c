/* Calls made after a busy past, which should have left nothing that they pay for. */
#include "workloads.h"

#include <sys/msg.h>
#include <sys/sem.h>

/* This process has used SEM_UNDO on every semaphore of a set, and holds none. One operation is one
 * call: it takes a semaphore, gives it back, and reads it. */
void after_undo(char **arguments) {
    long semaphores = number(arguments[0]), rounds = divide_up(number(arguments[1]), 3);
    int set = new_set(semaphores);
    for (long at = 0; at < semaphores; at++) {
        change(set, at, +1, SEM_UNDO);
        change(set, at, -1, SEM_UNDO);
    }

    struct cost start = start_clocks();
    for (long round = 0; round < rounds; round++) {
        change(set, 0, +1, SEM_UNDO);
        change(set, 0, -1, SEM_UNDO);
        CHECK(semctl(set, 0, GETVAL) == 0);
    }
    report_cost(stop_clocks(start), 3 * rounds);
}

enum { WANTED = 1, UNWANTED = 2, FIRST_OTHER = 3 };

/* A queue once held many messages, each of its own type, and one that nobody wants still lies at its
 * head. One operation sends a message and receives it, by the lowest type or by MSG_EXCEPT. */
void after_depth(char **arguments) {
    bool is_except = choice(arguments[0], "lowest", "except");
    long depth = number(arguments[1]), messages = number(arguments[2]);
    set_kernel_number("msgmnb", (depth + 2) * sizeof(long));
    int queue = *new_queues(1);
    send_message(queue, UNWANTED, 0, sizeof(long));
    for (long at = 0; at < depth; at++) send_message(queue, FIRST_OTHER + at, at, sizeof(long));
    if (depth > 0) expect_message(queue, FIRST_OTHER + depth - 1, depth - 1, sizeof(long));
    for (long at = 0; at < depth - 1; at++) expect_message(queue, FIRST_OTHER + at, at, sizeof(long));

    long type = is_except ? UNWANTED : -UNWANTED, received[2];
    struct cost start = start_clocks();
    for (long serial = 0; serial < messages; serial++) {
        send_message(queue, WANTED, serial, sizeof(long));
        CHECK(msgrcv(queue, received, sizeof(long), type, is_except ? MSG_EXCEPT : 0) > 0);
        CHECK(received[0] == WANTED && received[1] == serial);
    }
    report_cost(stop_clocks(start), messages);
    expect_message(queue, 0, 0, sizeof(long));
}
