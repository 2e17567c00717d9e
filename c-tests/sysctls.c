/* The limits under /proc/sys/kernel. */
#include "check.h"

static const char *const numbers[] = {
    "msgmax", "msgmnb", "msgmni", "shmmax", "shmall", "shmmni", "shm_rmid_forced",
    "msg_next_id", "sem_next_id", "shm_next_id",
};

static int msgmax(void) {
    struct msginfo info;
    OK(msgctl(0, IPC_INFO, (void *)&info));
    return info.msgmax;
}

/* Prints what a write did. Linux may apply part of a bad `sem`, so that is not shown. */
static void try_writing(const char *name, const char *before, const char *value) {
    OK(set_sysctl(name, before));
    printf("%s <- \"", name);
    for (const char *letter = value; *letter; letter++) printf(*letter < ' ' ? "\\%o" : "%c", *letter);
    if (set_sysctl(name, value) >= 0) printf("\": %s", get_sysctl(name));
    else printf("\": %s, %s", errno_name(errno), strcmp(name, "sem") ? get_sysctl(name) : "\n");
}

TEST(the_defaults_are_linuxs) {
    EACH(name, numbers) printf("%s %s", *name, get_sysctl(*name));
    SAME_TEXT(get_sysctl("sem"), "32000\t1024000000\t500\t32000\n");
}

TEST(a_number_is_parsed_and_bounded_as_linux_does) {
    static const char *const values[] = {
        "0", "1", "2", "77\n", " \t77 \t\n", "\n77", "77\n\n", "0x1f", "0X1F", "017", "08", "0x", "-0",
        "-1", "-2", "+1", "-", "", " ", "\n", "x", "7x", "7.5", "7,8", "7 8", "7 x", "32768", "32769",
        "2147483647", "2147483648", "4294967297", "18446744073709551615", "18446744073709551616",
        "00000000000000000007", "0000000000000000000000007",
    };
    EACH(name, numbers) EACH(value, values) try_writing(*name, "1", *value);
}

TEST(sem_takes_up_to_four_numbers) {
    static const char *const values[] = {
        "1 2 3 4", "1\t2\t3\t4\n", "  1   2 \t 3\n4 ", "0x10 020 3 4", "1", "1 2\n", "1 2 3 4 5",
        "0 0 0 0", "-1 -2 -3 4", "1 2 3 -1", "1 2 3 32768", "1 2 3 32769", "1 x 3 4", "1,2,3,4", "\n",
        "2147483647 2147483647 2147483647 4", "2147483648 2 3 4",
    };
    EACH(value, values) try_writing("sem", "11 22 33 44", *value);
}

TEST(each_limit_governs_the_calls) {
    int old = new_queue();
    EQUAL(set_sysctl("msgmax", "3\n"), 2);
    FAILS(send_text(old, 1, "four", 0), EINVAL);
    OK(set_sysctl("msgmnb", "99"));
    CHECK(queue_status(new_queue()).msg_qbytes == 99 && queue_status(old).msg_qbytes == 16384);

    OK(set_sysctl("sem", "4 6 2 100"));
    FAILS(semget(IPC_PRIVATE, 5, 0600), EINVAL);
    int set = new_set(4);
    FAILS(semget(IPC_PRIVATE, 3, 0600), ENOSPC);
    FAILS(SEMOP(set, {0, 1, 0}, {1, 1, 0}, {2, 1, 0}), E2BIG);

    OK(set_sysctl("shmmax", text("%zu", 2 * PAGE)));
    OK(set_sysctl("shmall", "3"));
    FAILS(shmget(IPC_PRIVATE, 2 * PAGE + 1, 0600), EINVAL);
    new_segment(2 * PAGE);
    FAILS(shmget(IPC_PRIVATE, PAGE + 1, 0600), ENOSPC);
    new_segment(1);
}

TEST(a_raised_semopm_allows_a_longer_array) {
    static struct sembuf operations[5000];
    OK(set_sysctl("sem", "32000 1024000000 5000 32000"));
    int set = new_set(LENGTH(operations));
    REPEAT(i, LENGTH(operations)) operations[i] = (struct sembuf){i, -1, SEM_UNDO};
    pid_t sleeper = BLOCK(OK(semop(set, operations, LENGTH(operations))));
    REPEAT(i, LENGTH(operations)) OK(change(set, i, 1, 0));
    REAP(sleeper);
    EQUAL(value_of(set, LENGTH(operations) - 1), 1);
}

TEST(a_write_takes_effect_for_everyone_before_the_file_is_closed) {
    int file = OK(open(sysctl_path("msgmax"), O_RDWR));
    SAME_TEXT(read_rest(file, 4096), "8192\n");
    OK(lseek(file, 0, SEEK_SET));
    EQUAL(write(file, "100", 3), 3);
    IN_CHILD(EQUAL(msgmax(), 100));
    OK(lseek(file, 0, SEEK_SET));
    SAME_TEXT(read_rest(file, 4096), "100\n");
    OK(lseek(file, 0, SEEK_SET));
    FAILS(write(file, "bad", 3), EINVAL);
    OK(close(file));
    FAILS(write(open(sysctl_path("msgmax"), O_RDONLY), "1", 1), EBADF);
    EQUAL(msgmax(), 100);
}

TEST(a_write_takes_effect_although_a_chrooted_process_calls_while_the_file_is_open) {
    char jail[] = "/tmp/jail-XXXXXX";
    ASSERT(mkdtemp(jail));
    atomic_int *stage = shared_page();
    new_queue();
    pid_t prisoner = SPAWN(OK(chroot(jail)); *stage = 1; UNTIL(*stage == 2); msgmax());
    UNTIL(*stage == 1);
    int file = OK(open(sysctl_path("msgmax"), O_WRONLY));
    *stage = 2;
    REAP(prisoner);
    EQUAL(write(file, "65536\n", 6), 6);
    OK(close(file));
    EQUAL(msgmax(), 65536);
    OK(rmdir(jail));
}

TEST(a_write_through_a_link_of_another_name_sets_the_same_limit) {
    char directory[] = "/tmp/links-XXXXXX";
    ASSERT(mkdtemp(directory) && !chdir(directory) && !symlink(sysctl_path("msgmax"), "limit"));
    EQUAL(write(OK(open("limit", O_WRONLY | O_CREAT | O_TRUNC, 0644)), "101", 3), 3);
    EQUAL(msgmax(), 101);
    FILE *stream = fopen("limit", "w");
    CHECK(stream && fputs("102", stream) >= 0 && fclose(stream) == 0);
    EQUAL(msgmax(), 102);
    stream = freopen("limit", "w", fopen("/dev/null", "w"));
    CHECK(stream && fputs("103", stream) >= 0 && fclose(stream) == 0);
    EQUAL(msgmax(), 103);
    int handle = OK(open("limit", O_PATH));
    EQUAL(write(OK(open(text("/proc/self/fd/%d", handle), O_WRONLY)), "104", 3), 3);
    EQUAL(msgmax(), 104);
    ASSERT(!unlink("limit") && !rmdir(directory));
}

TEST(a_descriptor_that_is_reused_is_an_ordinary_file_again) {
    int ends[2], file = OK(open(sysctl_path("msgmax"), O_WRONLY | O_CREAT | O_TRUNC, 0644));
    OK(pipe(ends));
    OK(dup2(ends[1], file));
    EQUAL(write(file, "5", 1), 1);
    close(file), close(ends[1]);
    SAME_TEXT(read_and_close(ends[0]), "5");
    EQUAL(msgmax(), 8192);
}

TEST(a_stream_applies_or_refuses_a_value_when_flushed) {
    FILE *stream = fopen(sysctl_path("msgmax"), "w");
    CHECK(stream && fprintf(stream, "%d", 12) == 2 && fputs("34\n", stream) >= 0 && fflush(stream) == 0);
    EQUAL(msgmax(), 1234);
    OK(fclose(stream));

    stream = fopen64(sysctl_path("msgmax"), "w");
    fputs("-5\n", stream);
    FAILS(fclose(stream), EINVAL);

    int value = 0;
    stream = fopen(sysctl_path("msgmax"), "r+");
    CHECK(fscanf(stream, "%d", &value) == 1 && value == 1234);
    rewind(stream);
    fputs("99\n", stream);
    OK(fclose(stream));
    EQUAL(msgmax(), 99);

    stream = fdopen(open(sysctl_path("msgmax"), O_WRONLY), "w");
    fputs("55\n", stream);
    OK(fclose(stream));
    EQUAL(msgmax(), 55);
    OK(access(sysctl_path("msgmax"), R_OK | W_OK));
}

TEST(shells_and_tools_set_and_read_limits) {
    static const char *const commands[] = {
        "dash -c 'echo $VALUE >$FILE'",
        "bash -c 'echo $VALUE >$FILE'",
        "bash -c 'printf %s $VALUE >>$FILE; read -r now <$FILE; [ $now = $VALUE ]'",
        "bash -c 'exec 3>$FILE; echo $VALUE >&3; [ $(cat $FILE) = $VALUE ]'",
        "/bin/echo $VALUE >$FILE",
        "echo $VALUE | cat >$FILE",
        "echo $VALUE | tee $FILE",
        "/sbin/sysctl -w kernel.msgmax=$VALUE && /sbin/sysctl kernel.msgmax kernel.sem",
    };
    setenv("FILE", sysctl_path("msgmax"), true);
    EACH(command, commands) {
        long value = 100 + (command - commands);
        setenv("VALUE", text("%ld", value), true);
        JUDGE(system(*command) == 0 && msgmax() == value, "no effect: %s", *command);
    }
    CHECK(system("dash -c 'echo bad >$FILE' 2>/dev/null") != 0);
    EQUAL(msgmax(), 100 + LENGTH(commands) - 1);
}
