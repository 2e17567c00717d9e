/* Calls that do not go through the program's own symbols, or that come before or after main.
 * The variable PLUGIN names plugin.c, built as a shared object. */
#include "check.h"
#include <dlfcn.h>

TEST(syscall_reaches_the_same_objects) {
    struct message message = {1, "raw"};
    int queue = OK(syscall(SYS_msgget, KEY, CREATE)), set = OK(syscall(SYS_semget, KEY, 1, CREATE));
    int segment = OK(syscall(SYS_shmget, KEY, PAGE, CREATE));
    EACH(kind, mechanisms) OK(kind->get(KEY, 0));

    OK(syscall(SYS_msgsnd, queue, &message, 3L, 0));
    RECEIVES(queue, 0, 0, "raw");
    OK(send_text(queue, 1, "cooked", 0));
    EQUAL(syscall(SYS_msgrcv, queue, &message, sizeof message.text, 0L, 0), 6);
    OK(syscall(SYS_msgctl, queue, IPC_RMID, NULL));
    FAILS(syscall(SYS_msgctl, queue, IPC_RMID, NULL), EINVAL);

    OK(syscall(SYS_semctl, set, 0, SETVAL, 1));
    OK(syscall(SYS_semop, set, &(struct sembuf){0, 2, 0}, 1));
    FAILS(syscall(SYS_semtimedop, set, &(struct sembuf){0, 0, 0}, 1, &(struct timespec){0, 1}), EAGAIN);
    EQUAL(value_of(set, 0), 3);

    long memory = OK(syscall(SYS_shmat, segment, NULL, 0));
    EQUAL(attachments(segment), 1);
    OK(syscall(SYS_shmdt, memory));
    OK(syscall(SYS_munmap, attach(segment), PAGE));
    EQUAL(attachments(segment), 0);
    OK(syscall(SYS_shmctl, segment, IPC_RMID, NULL));
}

TEST(syscall_passes_other_numbers_on_with_all_their_arguments) {
    int file = OK(memfd_create("file", 0));
    OK(pwrite(file, "x", 1, PAGE));
    EQUAL(*(char *)OK(syscall(SYS_mmap, NULL, PAGE, PROT_READ, MAP_SHARED, file, PAGE)), 'x');
    FAILS(syscall(SYS_close, -1), EBADF);
    FAILS(syscall(100000), ENOSYS);
}

static void *load(const char *path, int flags) {
    void *library = dlopen(path, RTLD_NOW | flags);
    ASSERT(path && library);
    return library;
}

static const int bindings[] = {
    0,
#ifdef RTLD_DEEPBIND
    RTLD_DEEPBIND,
#endif
};

TEST(a_plugin_reaches_the_same_objects_and_binds_as_it_asked) {
    int queue = new_queue(), set = new_set(1), segment = new_segment(1);
    EACH(deep, bindings) IN_CHILD(
        void *plugin = load(getenv("PLUGIN"), *deep);
        int (*use_objects)(int, int, int) = dlsym(plugin, "plugin_use_objects");
        long (*host_id)(void) = dlsym(plugin, "plugin_host_id");
        EQUAL(use_objects(queue, set, segment), 0);
        RECEIVES(queue, 0, IPC_NOWAIT, "plugin");
        CHECK(value_of(set, 0) == 2 && *attach(segment) == 'p');
        EQUAL(host_id(), *deep ? 4242 : gethostid()));
}

TEST(every_function_found_in_libc_reaches_the_same_objects) {
    void *libc = load("libc.so.6", RTLD_NOLOAD);
#define FOUND(function) ((typeof(&function))dlsym(libc, #function))
    struct message message = {1, "found"};
    struct sembuf post = {0, 1, 0};
    OK(FOUND(msgsnd)(FOUND(msgget)(KEY, CREATE), &message, 5, 0));
    EQUAL(queue_status(msgget(KEY, 0)).msg_qnum, 1);
    EQUAL(FOUND(msgrcv)(0, &message, 5, 0, 0), 5);
    OK(FOUND(msgctl)(0, IPC_RMID, NULL));
    OK(FOUND(semop)(FOUND(semget)(KEY, 1, CREATE), &post, 1));
    OK(FOUND(semtimedop)(semget(KEY, 0, 0), &post, 1, NULL));
    EQUAL(FOUND(semctl)(0, 0, GETVAL), 2);
    void *memory = OK(FOUND(shmat)(FOUND(shmget)(KEY, 1, CREATE), NULL, 0));
    EQUAL(attachments(shmget(KEY, 0, 0)), 1);
    OK(FOUND(shmdt)(memory));
    OK(FOUND(shmctl)(0, IPC_RMID, NULL));
    EQUAL(FOUND(syscall)(SYS_semget, KEY, 0, 0), 0);
    EQUAL(((typeof(&semget))dlsym(RTLD_NEXT, "semget"))(KEY, 0, 0), 0);
}

static void report_late(void) { ASSERT(send_text(msgget(KEY, 0), 1, "", 0) == 0); }

ROLE(report_at_exit) {
    atexit(report_late);
    EQUAL(receive(msgget(KEY, 0), 1, IPC_NOWAIT), 0);
}

/* The last of several preloads is initialised first and finalised last. */
TEST(constructors_and_destructors_of_other_libraries_may_call) {
    int queue = OK(msgget(KEY, CREATE));
    setenv("PLUGIN_REPORTS_TO", text("%d", KEY), true);
    setenv("LD_PRELOAD", text("%s %s", getenv("LD_PRELOAD") ?: "", getenv("PLUGIN")), true);
    IN_CHILD(exec_role("report_at_exit", 0, 0));
    OK(receive(queue, 1, IPC_NOWAIT));
    OK(receive(queue, 2, IPC_NOWAIT));
}

#ifdef __GLIBC__ /* musl runs no such function. */
static int found_early = -1;

static void look_up_early(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "expect_an_early_look_up")) found_early = msgget(KEY, 0);
}

__attribute__((section(".preinit_array"), used)) static void (*const earliest)(int, char **) = look_up_early;

ROLE(expect_an_early_look_up) { EQUAL(found_early, arguments[0]); }

TEST(a_call_may_come_before_every_constructor) {
    int queue = OK(msgget(KEY, CREATE));
    IN_CHILD(exec_role("expect_an_early_look_up", queue, 0));
}
#endif

static void use_at_thread_exit(void *unused) { (void)unused; use_every_mechanism(); }

static void *exit_with_a_destructor(void *unused) {
    pthread_key_t key;
    use_every_mechanism();
    pthread_key_create(&key, use_at_thread_exit);
    pthread_setspecific(key, "set");
    return unused;
}

TEST(a_threads_destructor_may_call) { join(start_thread(exit_with_a_destructor, NULL)); }
