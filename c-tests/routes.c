/* The functions that affect System V IPC do so however a program reaches them. */
#include "check.h"
#include <dlfcn.h>

static void *by_symbol(const char *name) { return dlsym(RTLD_DEFAULT, name); }
static void *by_handle(const char *name) { return dlsym(dlopen("libc.so.6", RTLD_NOW), name); }

/* The oldest version that glibc has on this processor. */
static void *by_version(const char *name) {
#ifdef __GLIBC__
    return dlvsym(RTLD_DEFAULT, name, "GLIBC_2.2.5") ?: dlvsym(RTLD_DEFAULT, name, "GLIBC_2.17");
#else
    return by_handle(name);
#endif
}

static void *(*const routes[])(const char *) = {by_symbol, by_handle, by_version};

/* Runs the statements once for each route, in a process that has made no look-up before. */
#define ON_EACH_ROUTE(...) EACH(route, routes) IN_CHILD(__VA_ARGS__)
#define FOUND(function) ((typeof(&function))(*route)(#function))

TEST(system_v_functions_reach_the_same_objects) {
    int queue = OK(msgget(KEY, CREATE));
    ON_EACH_ROUTE(EQUAL(FOUND(msgget)(KEY, 0), queue); EQUAL(FOUND(syscall)(SYS_msgget, KEY, 0), queue));
}

#define LOSES_ACCESS(change) ON_EACH_ROUTE(                      \
    OK(send_text(private, 1, "", 0));                            \
    OK(change);                                                  \
    FAILS(send_text(private, 1, "", 0), EACCES);                 \
    EQUAL(queue_status(new_queue()).msg_perm.uid, NOBODY))

TEST(a_change_of_user_counts_at_once) {
    NEEDS_REAL_ROOT();
    int private = new_queue();
    OK(msgctl(private, IPC_SET, &(struct msqid_ds){.msg_perm.mode = 0600, .msg_qbytes = 1000}));
    LOSES_ACCESS(FOUND(setuid)(NOBODY));
    LOSES_ACCESS(FOUND(seteuid)(NOBODY));
    LOSES_ACCESS(FOUND(setreuid)(-1, NOBODY));
    LOSES_ACCESS(FOUND(setresuid)(-1, NOBODY, -1));
    LOSES_ACCESS(FOUND(syscall)(SYS_setresuid, -1, NOBODY, -1));
}

#define CHANGES_GROUP(change) \
    ON_EACH_ROUTE(new_queue(); OK(change); EQUAL(queue_status(new_queue()).msg_perm.gid, NOBODY))

TEST(a_change_of_group_counts_at_once) {
    NEEDS_REAL_ROOT();
    CHANGES_GROUP(FOUND(setgid)(NOBODY));
    CHANGES_GROUP(FOUND(setegid)(NOBODY));
    CHANGES_GROUP(FOUND(setregid)(-1, NOBODY));
    CHANGES_GROUP(FOUND(setresgid)(-1, NOBODY, -1));
    CHANGES_GROUP(FOUND(syscall)(SYS_setgid, NOBODY));
}

TEST(unmapping_a_segment_detaches_it) {
    int segment = new_segment(PAGE);
    ON_EACH_ROUTE(OK(FOUND(munmap)(attach(segment), PAGE)); EQUAL(attachments(segment), 0));
}

static int queue;

static void expect_no_sleeper(int signal) {
    (void)signal;
    OK(send_text(queue, 1, "unclaimed", 0));
    RECEIVES(queue, 0, IPC_NOWAIT, "unclaimed");
}

TEST(a_handler_reads_back_as_itself_and_may_make_calls) {
    queue = new_queue();
    handle(SIGUSR1, expect_no_sleeper, 0);
    EACH(route, routes) {
        pid_t child = BLOCK(
            struct sigaction action;
            OK(FOUND(sigaction)(SIGUSR1, NULL, &action));
            EQUAL(action.sa_handler, expect_no_sleeper);
            OK(FOUND(sigaction)(SIGUSR2, &action, NULL));
            FAILS(receive(queue, 0, 0), EINTR));
        kill(child, SIGUSR2);
        REAP(child);
    }
}

static void expect_to_set_msgmax(int file, ssize_t (*write_to)(int, const void *, size_t)) {
    struct msginfo info;
    char *value = text("%d\n", getpid());
    EQUAL(write_to(file, value, strlen(value)), strlen(value));
    FAILS(write_to(OK(open(sysctl_path("msgmnb"), O_WRONLY)), "x", 1), EINVAL);
    OK(msgctl(0, IPC_INFO, (void *)&info));
    EQUAL(info.msgmax, getpid());
}

static ssize_t write_by_number(int file, const void *bytes, size_t count) {
    return syscall(SYS_write, file, bytes, count);
}

static int open_with_how(int directory, const char *path, uint64_t resolve) {
    struct open_how how = {.flags = O_WRONLY, .resolve = resolve};
    return syscall(SYS_openat2, directory, path, &how, sizeof how);
}

TEST(a_setting_governs_the_calls_however_it_is_opened) {
    const char *path = "/proc/sys/kernel/msgmax";
    ON_EACH_ROUTE(expect_to_set_msgmax(OK(FOUND(open)(path, O_WRONLY)), FOUND(write)));
    IN_CHILD(expect_to_set_msgmax(OK(syscall(SYS_openat, AT_FDCWD, path, O_WRONLY)), write_by_number));
    IN_CHILD(expect_to_set_msgmax(OK(open_with_how(AT_FDCWD, path, 0)), write));
    int proc = OK(open("/proc", O_PATH));
    IN_CHILD(expect_to_set_msgmax(OK(open_with_how(proc, "/sys/kernel/msgmax", RESOLVE_IN_ROOT)), write));
    FAILS(syscall(SYS_openat2, AT_FDCWD, path, NULL, sizeof(struct open_how)), EFAULT);
}

ROLE(open_after_dlopen) {
    ASSERT(by_handle("open"));
    fputs(get_sysctl("msgmax"), stdout);
}

static bool are_alike(struct stat *a, struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_mode == b->st_mode && a->st_size == b->st_size;
}

TEST(an_open_file_is_described_as_its_path_is) {
    static const struct { const char *path; int flags; } files[] = {
        {"/proc/sysvipc/msg", O_RDONLY}, {"/proc/sysvipc/shm", O_RDONLY},
        {"/proc/sys/kernel/sem", O_RDONLY}, {"/proc/sys/kernel/shmmax", O_RDWR},
    };
    ino_t previous = 0;
    EACH(file, files) {
        struct stat named, opened;
        int descriptor = OK(open(file->path, file->flags));
        OK(stat(file->path, &named));
        CHECK(named.st_ino != previous);
        previous = named.st_ino;
        CHECK(fstat(descriptor, &opened) == 0 && are_alike(&named, &opened));
        OK(lseek(descriptor, 0, SEEK_SET));
        CHECK(fstatat(descriptor, "", &opened, AT_EMPTY_PATH) == 0 && are_alike(&named, &opened));
        CHECK(syscall(SYS_fstat, descriptor, &opened) == 0 && are_alike(&named, &opened));
        OK(dup2(OK(open("/dev/null", O_RDONLY)), descriptor));
        CHECK(fstat(descriptor, &opened) == 0 && S_ISCHR(opened.st_mode));
    }
}

TEST(cp_copies_a_listing) {
    new_segment(PAGE);
    char *command = "d=$(mktemp -d) && cp /proc/sysvipc/shm $d && cmp /proc/sysvipc/shm $d/shm; s=$?; rm -rf $d; exit $s";
    EQUAL(system(command), 0);
}

static char *const report_words[] = {"self", "report", NULL}, *const nothing[] = {NULL};

ROLE(report) { OK(send_text(msgget(KEY, 0), 1, "started", 0)); }

static long mapped_pages(void) { return atol(read_file("/proc/self/statm")); }

static void start_by_vfork(char *const *variables) {
    pid_t child = vfork();
    if (!child) execve("/proc/self/exe", report_words, variables), _exit(127);
    REAP(child);
    RECEIVES(queue, 0, IPC_NOWAIT, "started");
}

/* An environment is put back only under the launcher. */
TEST(a_child_without_an_environment_shares_the_objects) {
    queue = OK(msgget(KEY, CREATE));
    ON_EACH_ROUTE(FOUND(execve)("/proc/self/exe", report_words, nothing); _exit(127));
    ON_EACH_ROUTE(FOUND(execle)("/proc/self/exe", "self", "report", NULL, nothing); _exit(127));
    ON_EACH_ROUTE(FOUND(syscall)(SYS_execve, "/proc/self/exe", report_words, nothing); _exit(127));
    EQUAL(queue_status(queue).msg_qnum, 3 * LENGTH(routes));
}

TEST(vfork_with_a_large_environment_does_not_grow_the_parent) {
    static char *large[5000];
    queue = OK(msgget(KEY, CREATE));
    REPEAT(i, LENGTH(large) - 1) large[i] = "FILLER=1";
    start_by_vfork(large);
    mapped_pages();
    long before = mapped_pages();
    REPEAT(round, 5) start_by_vfork(large);
    EQUAL(mapped_pages(), before);
}
