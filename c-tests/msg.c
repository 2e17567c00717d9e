/* Message queues, as far as nobody has to wait. */
#include "check.h"

/* Each word is one message, whose type is its first digit. */
static int queue_of(const char *words) {
    int queue = new_queue();
    for (char *rest = text("%s", words), *word; (word = strsep(&rest, " "));)
        OK(send_text(queue, *word - '0', word, 0));
    return queue;
}

TEST(type_zero_takes_the_oldest) {
    int queue = queue_of("3a 1b 2c");
    struct message message;
    EQUAL(msgrcv(queue, &message, sizeof message.text, 0, 0), 2);
    EQUAL(message.type, 3);
    RECEIVES(queue, 0, 0, "1b");
    RECEIVES(queue, 0, 0, "2c");
    FAILS(receive(queue, 0, IPC_NOWAIT), ENOMSG);
}

TEST(a_positive_type_takes_its_oldest_and_leaves_the_rest_in_order) {
    int queue = queue_of("1a 2b 3c 2d");
    RECEIVES(queue, 2, 0, "2b");
    RECEIVES(queue, 2, 0, "2d");
    FAILS(receive(queue, 2, IPC_NOWAIT), ENOMSG);
    OK(send_text(queue, LONG_MAX, "last", 0));
    RECEIVES(queue, LONG_MAX, 0, "last");
    RECEIVES(queue, 0, 0, "1a");
    RECEIVES(queue, 0, 0, "3c");
}

TEST(a_negative_type_takes_the_lowest_first) {
    int queue = queue_of("5a 3b 2c 3d 2e 9f");
    FAILS(receive(queue, -1, IPC_NOWAIT), ENOMSG);
    RECEIVES(queue, -5, 0, "2c");
    RECEIVES(queue, -2, 0, "2e");
    RECEIVES(queue, LONG_MIN, 0, "3b");
    RECEIVES(queue, -5, MSG_EXCEPT, "3d");
    RECEIVES(queue, -5, 0, "5a");
    FAILS(receive(queue, -8, IPC_NOWAIT), ENOMSG);
}

TEST(msg_except_skips_one_positive_type) {
    int queue = queue_of("1a 1b 3c 2d");
    RECEIVES(queue, 1, MSG_EXCEPT, "3c");
    RECEIVES(queue, 1, MSG_EXCEPT, "2d");
    FAILS(receive(queue, 1, MSG_EXCEPT | IPC_NOWAIT), ENOMSG);
    RECEIVES(queue, 0, MSG_EXCEPT, "1a");
}

TEST(a_short_buffer_leaves_the_message_unless_told_to_truncate) {
    int queue = queue_of("1abcdef 1g");
    struct message message = {.text = "......."};
    FAILS(msgrcv(queue, &message, 6, 0, 0), E2BIG);
    SAME_TEXT(message.text, ".......");
    EQUAL(msgrcv(queue, &message, 3, 0, MSG_NOERROR), 3);
    SAME_TEXT(message.text, "1ab....");
    EQUAL(queue_status(queue).msg_cbytes, 2);
    EQUAL(msgrcv(queue, &message, sizeof message.text, 0, 0), 2);
    SAME_TEXT(message.text, "1gb....");
}

TEST(msg_copy_reads_by_position_and_changes_nothing) {
    int queue = queue_of("7a 8b 9c"), copy = MSG_COPY | IPC_NOWAIT;
    struct message message = {0};
    RECEIVES(queue, 2, copy, "9c");
    RECEIVES(queue, 0, copy, "7a");
    FAILS(receive(queue, 3, copy), ENOMSG);
    FAILS(receive(queue, -1, copy), ENOMSG);
    FAILS(receive(queue, 0, MSG_COPY), EINVAL);
    FAILS(receive(queue, 0, copy | MSG_EXCEPT), EINVAL);
    FAILS(msgrcv(queue, &message, 1, 0, copy), E2BIG);
    FAILS(msgrcv(queue, &message, 1, 0, copy | MSG_NOERROR), EINVAL);
    EQUAL(queue_status(queue).msg_qnum, 3);
    EQUAL(queue_status(queue).msg_lrpid, 0);
    RECEIVES(queue, 8, 0, "8b");
    RECEIVES(queue, 1, copy, "9c");
}

TEST(every_size_up_to_msgmax_arrives_whole) {
    static struct { long type; char text[8193]; } sent = {.type = 1}, received;
    int queue = queue_of("2stays");
    REPEAT(size, 8193) {
        REPEAT(i, size) sent.text[i] = i * 7 + size;
        received.text[size] = '!';
        OK(msgsnd(queue, &sent, size, IPC_NOWAIT));
        EQUAL(msgrcv(queue, &received, 8192, 1, IPC_NOWAIT), size);
        CHECK(!memcmp(sent.text, received.text, size) && received.text[size] == '!');
    }
    FAILS(msgsnd(queue, &sent, 8193, 0), EINVAL);
    RECEIVES(queue, 0, 0, "2stays");
}

TEST(random_typed_traffic_is_delivered_in_one_order) {
    int queue = new_queue();
    unsigned long digest = 0;
    srandom(1);
    REPEAT(step, 200000) {
        struct { long type; char text[300]; } message = {.type = 1 + random() % 9};
        size_t size = sprintf(message.text, "%ld", step) + random() % 200;
        long type = random() % 19 - 9, result;
        int flags = IPC_NOWAIT | (random() % 8 ? 0 : MSG_EXCEPT);
        bool filling = step / 1000 % 2;
        if (random() % 3 < 1 + filling) result = msgsnd(queue, &message, size, IPC_NOWAIT);
        else result = msgrcv(queue, &message, sizeof message.text, type, flags);
        digest = digest * 31 + (result < 0 ? errno : result + atol(message.text));
        if (step % 10000 == 0) printf("%lx with %lu queued\n", digest, queue_status(queue).msg_qnum);
    }
}

/* Long runs of unwanted and of taken messages lie ahead of the wanted ones, all round the ring. */
TEST(a_search_behind_a_long_backlog_finds_the_oldest_or_lowest) {
    int queue = new_queue();
    REPEAT(i, 40) OK(send_text(queue, 9, "unwanted", 0));
    REPEAT(i, 1000) OK(send_text(queue, 10 + i, "", 0));
    REPEAT(i, 1000) RECEIVES(queue, 1009 - i, 0, "");
    REPEAT(round, 20000) {
        REPEAT(i, 3) OK(send_text(queue, 1 + (round + i) % 3, i ? "later" : "first", 0));
        RECEIVES(queue, 9, MSG_EXCEPT, "first");
        struct message message;
        EQUAL(msgrcv(queue, &message, sizeof message.text, -8, 0), 5);
        EQUAL(message.type, round % 3 ? 1 : 2);
        RECEIVES(queue, 9, MSG_EXCEPT, "later");
    }
    FAILS(receive(queue, 9, MSG_EXCEPT | IPC_NOWAIT), ENOMSG);
    EQUAL(queue_status(queue).msg_qnum, 40);
}

TEST(qbytes_caps_both_bytes_and_messages) {
    int queue = new_queue();
    REPEAT(i, 16384) OK(send_text(queue, 1, "", IPC_NOWAIT));
    FAILS(send_text(queue, 1, "", IPC_NOWAIT), EAGAIN);
    EQUAL(queue_status(queue).msg_qnum, 16384);

    queue = new_queue();
    OK(set_capacity(queue, 4));
    FAILS(send_text(queue, 1, "12345", IPC_NOWAIT), EAGAIN);
    OK(send_text(queue, 1, "1234", IPC_NOWAIT));
    FAILS(send_text(queue, 1, "5", IPC_NOWAIT), EAGAIN);
    OK(send_text(queue, 1, "", IPC_NOWAIT));
    OK(set_capacity(queue, 1));
    RECEIVES(queue, 0, 0, "1234");
}

TEST(bad_arguments_are_refused) {
    int queue = new_queue();
    struct message message = {.type = 1};
    struct msqid_ds status;
    FAILS(send_text(queue, 0, "", 0), EINVAL);
    FAILS(send_text(queue, -1, "", 0), EINVAL);
    FAILS(send_text(-1, 1, "", 0), EINVAL);
    FAILS(send_text(queue + 1, 1, "", 0), EINVAL);
    FAILS(msgsnd(queue, &message, -1, 0), EINVAL);
    FAILS(msgrcv(queue, &message, -1, 0, IPC_NOWAIT), EINVAL);
    FAILS(receive(-1, 0, 0), EINVAL);
    FAILS(msgctl(queue, -1, &status), EINVAL);
    FAILS(msgctl(queue, 99, &status), EINVAL);
    OK(msgctl(queue, IPC_RMID, NULL));
    FAILS(send_text(queue, 1, "", 0), EINVAL);
    FAILS(receive(queue, 0, 0), EINVAL);
}

TEST(ipc_stat_follows_the_traffic) {
    int queue = new_queue();
    struct msqid_ds status = queue_status(queue);
    EQUAL(status.msg_qbytes, 16384);
    CHECK(!status.msg_qnum && !status.msg_cbytes && !status.msg_lspid && !status.msg_lrpid);
    CHECK(!status.msg_stime && !status.msg_rtime && is_recent(status.msg_ctime));

    pid_t sender = SPAWN(OK(send_text(queue, 1, "abc", 0)); OK(send_text(queue, 1, "de", 0)));
    REAP(sender);
    status = queue_status(queue);
    CHECK(status.msg_qnum == 2 && status.msg_cbytes == 5 && status.msg_lspid == sender);
    CHECK(is_recent(status.msg_stime) && !status.msg_rtime);

    OK(receive(queue, 0, 0));
    status = queue_status(queue);
    CHECK(status.msg_qnum == 1 && status.msg_cbytes == 2 && status.msg_lrpid == getpid());
    CHECK(is_recent(status.msg_rtime));
}

TEST(only_cap_sys_resource_raises_qbytes_past_msgmnb) {
    int queue = new_queue();
    set_capability(CAP_SYS_RESOURCE, false);
    OK(set_capacity(queue, 1));
    OK(set_capacity(queue, 16384));
    FAILS(set_capacity(queue, 16385), EPERM);
    SKIP_UNLESS(is_real_root() && set_capability(CAP_SYS_RESOURCE, true), "needs CAP_SYS_RESOURCE");
    OK(set_capacity(queue, MIB));
    EQUAL(queue_status(queue).msg_qbytes, MIB);
}

static struct msginfo information(int command) {
    struct msginfo info;
    OK(msgctl(0, command, (void *)&info));
    return info;
}

static void print_information(int command) {
    struct msginfo info = information(command);
    printf("pool %d map %d max %d mnb %d mni %d ssz %d tql %d seg %d\n", info.msgpool, info.msgmap,
           info.msgmax, info.msgmnb, info.msgmni, info.msgssz, info.msgtql, info.msgseg);
}

TEST(msg_info_totals_the_traffic_of_every_process) {
    int first = new_queue(), second = new_queue();
    REPEAT(i, 20) IN_CHILD(OK(send_text(i % 2 ? first : second, 1, "12345", 0)));
    OK(receive(first, 0, 0));
    struct msginfo info = information(MSG_INFO);
    CHECK(info.msgpool == 2 && info.msgmap == 19 && info.msgtql == 95);
    OK(msgctl(second, IPC_RMID, NULL));
    info = information(MSG_INFO);
    CHECK(info.msgpool == 1 && info.msgmap == 9 && info.msgtql == 45);
    print_information(MSG_INFO);
    print_information(IPC_INFO);
}

enum { LARGE = 16 * MIB };
static struct { long type; unsigned char text[LARGE]; } large = {.type = 1};

static void allow_large_messages(long per_queue) {
    OK(set_sysctl("msgmax", text("%d", LARGE)));
    OK(set_sysctl("msgmnb", text("%ld", per_queue * LARGE)));
}

TEST(a_16_mib_message_passes_once_the_limits_allow) {
    allow_large_messages(1);
    int queue = new_queue();
    pid_t receiver = BLOCK(
        EQUAL(msgrcv(queue, &large, LARGE, 0, 0), LARGE);
        REPEAT(i, LARGE) ASSERT(large.text[i] == i % 251));
    REPEAT(i, LARGE) large.text[i] = i % 251;
    OK(msgsnd(queue, &large, LARGE, 0));
    REAP(receiver);
}

/* Needs over 2 GiB of memory. */
ROLE(msg_info_clamps_its_byte_total) {
    enum { PER_QUEUE = 15 };
    int queues[9];
    allow_large_messages(PER_QUEUE);
    EACH(queue, queues) {
        EQUAL(information(MSG_INFO).msgtql, (queue - queues) * PER_QUEUE * LARGE);
        *queue = new_queue();
        REPEAT(i, PER_QUEUE) OK(msgsnd(*queue, &large, LARGE, IPC_NOWAIT));
    }
    EQUAL(information(MSG_INFO).msgtql, INT_MAX);
    EQUAL(information(MSG_INFO).msgmap, LENGTH(queues) * PER_QUEUE);
    EACH(queue, queues) {
        OK(msgctl(*queue, IPC_RMID, NULL));
        EQUAL(information(MSG_INFO).msgtql, (8 - (queue - queues)) * PER_QUEUE * LARGE);
    }
}
