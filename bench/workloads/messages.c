/* msgsnd and msgrcv. Every message carries its serial number at both ends of its text. */
#include "workloads.h"

#include <sys/msg.h>
#include <time.h>

enum { SMALL = 64, LARGEST = 8192, MOST_SENDERS = 16, ANY_TYPE = 0 };

static struct message {
    long type;
    long words[LARGEST / sizeof(long)];
} outgoing, incoming;

static long *last_word(struct message *message, size_t size) {
    return &message->words[size / sizeof(long) - 1];
}

static int new_queue(void) {
    int queue = msgget(IPC_PRIVATE, IPC_CREAT | 0600);
    CHECK(queue >= 0);
    return queue;
}

void send_message(int queue, long type, long serial, size_t size) {
    outgoing.type = type;
    outgoing.words[0] = *last_word(&outgoing, size) = serial;
    CHECK(msgsnd(queue, &outgoing, size, 0) == 0);
}

/* Returns the serial number, and leaves the type in `incoming`. */
static long receive_message(int queue, long type, size_t size) {
    CHECK(msgrcv(queue, &incoming, size, type, 0) == (ssize_t)size);
    CHECK(*last_word(&incoming, size) == incoming.words[0]);
    return incoming.words[0];
}

void expect_message(int queue, long type, long serial, size_t size) {
    CHECK(receive_message(queue, type, size) == serial);
}

static long queue_length(int queue) {
    struct msqid_ds status;
    CHECK(msgctl(queue, IPC_STAT, &status) == 0);
    return status.msg_qnum;
}

struct traffic {
    int *queues;
    int senders;
    size_t size;
    long messages_each;
};

int *new_queues(long count) {
    int *queues = shared_memory(count * sizeof *queues);
    for (long index = 0; index < count; index++) queues[index] = new_queue();
    return queues;
}

static void talk_to_self(int worker, void *context) {
    const struct traffic *traffic = context;
    int queue = traffic->queues[worker];
    for (long serial = 0; serial < traffic->messages_each; serial++) {
        send_message(queue, 1, serial, SMALL);
        expect_message(queue, ANY_TYPE, serial, SMALL);
    }
}

/* Each process sends to a queue of its own and receives from it. One operation is both calls. */
void message_alone(char **arguments) {
    long processes = number(arguments[0]);
    struct traffic traffic = {
        .queues = new_queues(processes),
        .messages_each = divide_up(number(arguments[1]), processes),
    };
    report_cost(run_workers(processes, talk_to_self, &traffic), processes * traffic.messages_each);
}

/* Each queue has one receiver and some senders, who sign with the message type. */
static void stream(int worker, void *context) {
    const struct traffic *traffic = context;
    int queue = traffic->queues[worker / (traffic->senders + 1)];
    int sender = worker % (traffic->senders + 1);
    if (sender != 0) {
        for (long serial = 0; serial < traffic->messages_each; serial++)
            send_message(queue, sender, serial, traffic->size);
        return;
    }
    long next[MOST_SENDERS + 1] = {0};
    for (long left = traffic->senders * traffic->messages_each; left > 0; left--) {
        long serial = receive_message(queue, ANY_TYPE, traffic->size);
        CHECK(incoming.type >= 1 && incoming.type <= traffic->senders);
        CHECK(serial == next[incoming.type]++);
    }
    CHECK(queue_length(queue) == 0);
}

/* One operation is one message, sent and received. */
void message_stream(char **arguments) {
    long queues = number(arguments[0]), senders = number(arguments[1]), size = number(arguments[2]);
    CHECK(senders <= MOST_SENDERS && size <= LARGEST && size % sizeof(long) == 0);
    struct traffic traffic = {
        .queues = new_queues(queues),
        .senders = senders,
        .size = size,
        .messages_each = divide_up(number(arguments[3]), queues * senders),
    };
    struct cost cost = run_workers(queues * (senders + 1), stream, &traffic);
    report_cost(cost, queues * senders * traffic.messages_each);
}

enum { QUESTION = 1, ANSWER = 2 };

static void ask(int queue, long serial) {
    send_message(queue, QUESTION, serial, SMALL);
    expect_message(queue, ANSWER, serial, SMALL);
}

static void answer(int queue, long serial) {
    expect_message(queue, QUESTION, serial, SMALL);
    send_message(queue, ANSWER, serial, SMALL);
}

/* Both directions share one queue. */
void message_round_trip(char **arguments) {
    struct round_trip trip = {.ask = ask, .answer = answer, .id = new_queue()};
    report_round_trips(trip, arguments[0], number(arguments[1]));
}

/* One operation sends a message and fetches it from behind others, each of a different type. */
void message_by_type(char **arguments) {
    long ahead = number(arguments[0]), messages = number(arguments[1]), wanted = ahead + 1;
    int queue = new_queue();
    for (long type = 1; type <= ahead; type++) send_message(queue, type, -type, sizeof(long));

    struct cost start = start_clocks();
    for (long serial = 0; serial < messages; serial++) {
        send_message(queue, wanted, serial, sizeof(long));
        expect_message(queue, wanted, serial, sizeof(long));
    }
    report_cost(stop_clocks(start), messages);
    for (long type = 1; type <= ahead; type++) expect_message(queue, ANY_TYPE, -type, sizeof(long));
}

enum { SECOND = 1000000000 };

struct pace {
    int queue;
    long interval, messages;
};

static void trickle(int worker, void *context) {
    const struct pace *pace = context;
    long due = now();
    for (long serial = 0; serial < pace->messages; serial++) {
        if (worker == 0) {
            expect_message(pace->queue, ANY_TYPE, serial, SMALL);
            continue;
        }
        due += pace->interval;
        struct timespec until = {.tv_sec = due / SECOND, .tv_nsec = due % SECOND};
        CHECK(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == 0);
        send_message(pace->queue, 1, serial, SMALL);
    }
}

/* A receiver that is mostly blocked, where any spinning shows as CPU time. */
void message_paced(char **arguments) {
    struct pace pace = {
        .queue = new_queue(),
        .interval = SECOND / number(arguments[0]),
        .messages = number(arguments[1]),
    };
    report_cost(run_workers(2, trickle, &pace), pace.messages);
}

struct relay {
    int queue;
    long turns_each;
};

static void pass_the_message_on(int worker, void *context) {
    (void)worker;
    const struct relay *relay = context;
    for (long turn = 0; turn < relay->turns_each; turn++)
        send_message(relay->queue, 1, receive_message(relay->queue, 0, 64) + 1, 64);
}

/* All the processes wait on one queue for one message, which counts its hops. */
void message_relay(char **arguments) {
    long processes = number(arguments[0]);
    struct relay relay = {new_queue(), divide_up(number(arguments[1]), processes)};
    long hops = processes * relay.turns_each;
    send_message(relay.queue, 1, 0, 64);
    report_cost(run_workers(processes, pass_the_message_on, &relay), hops);
    expect_message(relay.queue, 0, hops, 64);
}
