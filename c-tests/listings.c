/* /proc/sysvipc. The expected text is built from IPC_STAT, so passing on Linux proves its format. */
#include "check.h"

int __open_2(const char *, int), __open64_2(const char *, int);
int __openat_2(int, const char *, int), __openat64_2(int, const char *, int);

static const char *const headings[] = {
    "       key      msqid perms      cbytes       qnum lspid lrpid   uid   gid  cuid  cgid"
    "      stime      rtime      ctime\n",
    "       key      semid perms      nsems   uid   gid  cuid  cgid      otime      ctime\n",
    "       key      shmid perms                  size  cpid  lpid nattch   uid   gid  cuid  cgid"
    "      atime      dtime      ctime                   rss                  swap\n",
};

/* Only the segment with this key is ever touched, and then in one page. */
enum { TOUCHED = KEY };

static void print_row(FILE *out, const struct mechanism *kind, int id, union status *status) {
    struct ipc_perm *who = &status->permissions;
    struct msqid_ds *queue = &status->queue;
    struct shmid_ds *segment = &status->segment;
    char *owners = text("%5u %5u %5u %5u", who->uid, who->gid, who->cuid, who->cgid);
    fprintf(out, "%10d %10d  %4o ", who->__key, id, who->mode);
    if (kind->get == msgget)
        fprintf(out, " %10lu %10lu %5u %5u %s %10ld %10ld %10ld\n", queue->msg_cbytes, queue->msg_qnum,
                queue->msg_lspid, queue->msg_lrpid, owners, queue->msg_stime, queue->msg_rtime,
                queue->msg_ctime);
    else if (kind->get == get_set)
        fprintf(out, "%10lu %s %10ld %10ld\n", (unsigned long)status->set.sem_nsems, owners,
                status->set.sem_otime, status->set.sem_ctime);
    else
        fprintf(out, "%21zu %5u %5u  %5lu %s %10ld %10ld %10ld %21zu %21d\n", segment->shm_segsz,
                segment->shm_cpid, segment->shm_lpid, segment->shm_nattch, owners, segment->shm_atime,
                segment->shm_dtime, segment->shm_ctime, who->__key == TOUCHED ? PAGE : 0, 0);
}

static char *expected_listing(const struct mechanism *kind) {
    char *listing;
    size_t size;
    union status status;
    FILE *out = open_memstream(&listing, &size);
    fputs(headings[kind - mechanisms], out);
    for (int index = 0, highest = kind->control(0, kind->info, &status); index <= highest; index++) {
        int id = kind->control(index, kind->stat_any, &status);
        if (id >= 0) print_row(out, kind, id, &status);
    }
    fclose(out);
    return listing;
}

static char *path_of(const struct mechanism *kind) { return text("/proc/sysvipc/%s", kind->name); }

static void populate(int count) {
    EACH(kind, mechanisms) {
        REPEAT(i, count) OK(kind->get(i % 2 ? INT_MIN + i : i, IPC_CREAT | i % 01000));
        OK(kind->control(1, IPC_RMID, NULL));
        OK(set_sysctl(text("%s_next_id", kind->name), "2147483647"));
        OK(kind->get(KEY, CREATE));
    }
    OK(send_text(INT_MAX, 1, "first", 0));
    OK(send_text(INT_MAX, 1, "second", 0));
    IN_CHILD(OK(receive(INT_MAX, 0, 0)); OK(change(INT_MAX, 0, 1, 0)));
    *attach(INT_MAX) = 1;
    int removed = OK(shmget(IPC_PRIVATE, 8192 * MIB, 0600 | SHM_NORESERVE));
    attach(removed), attach(removed);
    OK(shmctl(removed, IPC_RMID, NULL));
}

static char *read_stream(FILE *stream) {
    static char *contents;
    static size_t size;
    ASSERT(stream && getdelim(&contents, &size, 0, stream) > 0 && fclose(stream) == 0);
    return contents;
}

TEST(an_empty_namespace_lists_only_headings) {
    EACH(kind, mechanisms) SAME_TEXT(read_file(path_of(kind)), headings[kind - mechanisms]);
}

TEST(every_way_of_opening_gives_the_same_bytes) {
    populate(5);
    EACH(kind, mechanisms) {
        char *path = strdup(path_of(kind)), *expected = expected_listing(kind);
        int files[] = {
            open(path, O_RDONLY), open64(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW),
            openat(AT_FDCWD, path, O_RDONLY), openat64(-1, path, O_RDONLY),
#ifdef __GLIBC__
            __open_2(path, O_RDONLY), __open64_2(path, O_RDONLY),
            __openat_2(AT_FDCWD, path, O_RDONLY), __openat64_2(AT_FDCWD, path, O_RDONLY),
#endif
        };
        EACH(file, files) SAME_TEXT(read_and_close(*file), expected);
        SAME_TEXT(read_stream(fopen(path, "r")), expected);
        SAME_TEXT(read_stream(fopen64(path, "re")), expected);
        OK(access(path, R_OK));
        OK(faccessat(AT_FDCWD, path, F_OK, 0));
        FAILS(access(path, X_OK), EACCES);
    }
}

TEST(other_spellings_of_the_path_give_the_same_bytes) {
    populate(5);
    char *expected = expected_listing(mechanisms);
    SAME_TEXT(read_file("/proc//sysvipc/./msg"), expected);
    SAME_TEXT(read_and_close(openat(open("/proc", O_PATH), "sysvipc/msg", O_RDONLY)), expected);
    OK(chdir("/proc/sysvipc"));
    SAME_TEXT(read_file("msg"), expected);
    SAME_TEXT(read_stream(freopen("/proc/sysvipc/msg", "r", stdin)), expected);
}

TEST(a_listing_is_an_ordinary_read_only_descriptor) {
    int lowest = OK(dup(STDERR_FILENO));
    close(lowest);
    EQUAL(open("/proc/sysvipc/msg", O_RDONLY), lowest);
    EQUAL(fcntl(lowest, F_GETFD), 0);
    EQUAL(fcntl(open("/proc/sysvipc/msg", O_RDONLY | O_CLOEXEC), F_GETFD), FD_CLOEXEC);
    FAILS(write(lowest, "x", 1), EBADF);
    FAILS(open("/proc/sysvipc/msgs", O_RDONLY), ENOENT);
    FAILS(open("/proc/sysvipc/msg", O_RDONLY | O_DIRECTORY), ENOTDIR);
}

TEST(any_read_size_and_any_seek_work) {
    static const size_t chunks[] = {1, 97, 4096, MIB};
    populate(300);
    EACH(kind, mechanisms) {
        char *expected = expected_listing(kind), piece[11] = {0};
        int file = OK(open(path_of(kind), O_RDONLY));
        EACH(chunk, chunks) {
            EQUAL(lseek(file, 0, SEEK_SET), 0);
            SAME_TEXT(read_rest(file, *chunk), expected);
        }
        EQUAL(lseek(file, 0, SEEK_CUR), strlen(expected));
        EQUAL(lseek(file, 12345, SEEK_SET), 12345);
        SAME_TEXT(read_rest(file, 4096), expected + 12345);
        CHECK(pread(file, piece, 10, 777) == 10 && !strncmp(piece, expected + 777, 10));
    }
}

TEST(rereading_from_the_start_shows_the_present) {
    EACH(kind, mechanisms) {
        int file = OK(open(path_of(kind), O_RDONLY));
        FILE *stream = fopen(path_of(kind), "r");
        read_rest(file, 4096);
        while (fgetc(stream) != EOF) {}
        OK(kind->get(IPC_PRIVATE, 0600));
        EQUAL(lseek(file, 0, SEEK_SET), 0);
        SAME_TEXT(read_rest(file, 4096), expected_listing(kind));
        rewind(stream);
        SAME_TEXT(read_stream(stream), expected_listing(kind));
    }
}

TEST(any_number_of_open_listings_can_be_reread_under_any_descriptor) {
    int files[60];
    REPEAT(i, LENGTH(files)) read_rest(files[i] = OK(open(path_of(&mechanisms[i % 3]), O_RDONLY)), 4096);
    files[0] = OK(dup(files[0]));
    EACH(kind, mechanisms) OK(kind->get(IPC_PRIVATE, 0600));
    REPEAT(i, LENGTH(files)) {
        EQUAL(lseek(files[i], 0, SEEK_SET), 0);
        SAME_TEXT(read_and_close(files[i]), expected_listing(&mechanisms[i % 3]));
    }
}

/* Every object's mode is derived from its key, so a row made of two objects would show. */
static int create_marked(const struct mechanism *kind, key_t key) {
    return kind->get(key, IPC_CREAT | key % 01000);
}

TEST(a_listing_during_churn_has_no_torn_or_repeated_row) {
    enum { STEADY = 100 };
    EACH(kind, mechanisms) {
        REPEAT(i, STEADY) OK(create_marked(kind, 1 + i));
        int ids[50];
        REPEAT(i, LENGTH(ids)) ids[i] = OK(create_marked(kind, 1000 + i));
        pid_t churner = SPAWN(for (key_t key = 2000;; key++) {
            int *id = &ids[random() % LENGTH(ids)];
            ASSERT(kind->control(*id, IPC_RMID, NULL) == 0 && (*id = create_marked(kind, key)) >= 0);
        });
        REPEAT(round, 200) {
            int file = OK(open(path_of(kind), O_RDONLY)), steady = 0, last_index = -1;
            char *rest = read_rest(file, 333) + strlen(headings[kind - mechanisms]);
            for (size_t width = strcspn(rest, "\n"); *rest;) {
                char *row = strsep(&rest, "\n");
                unsigned key, id, mode;
                ASSERT(rest && strlen(row) == width && sscanf(row, "%u %u %o", &key, &id, &mode) == 3);
                ASSERT(mode == key % 01000 && (int)id % 32768 > last_index);
                last_index = id % 32768;
                steady += key <= STEADY;
            }
            EQUAL(steady, STEADY);
            close(file);
        }
        KILL(churner);
    }
}
