/* A child shares its parent's objects however it is started, and whatever environment it is given. */
#include "check.h"
#include <spawn.h>

static char self[PATH_MAX];
static char *const words[] = {self, "report", NULL}, *const bare[] = {"GIVEN=yes", NULL};

ROLE(report) { OK(send_text(msgget(KEY, 0), 1, getenv("GIVEN") ?: "nothing", 0)); }

static void prepare(void) {
    OK(readlink("/proc/self/exe", self, sizeof self - 1));
    OK(msgget(KEY, IPC_CREAT | 0666));
    clearenv();
}

#define REPORTED(given) RECEIVES(msgget(KEY, 0), 0, IPC_NOWAIT, given)
#define EXEC_REPORTS(call, given) IN_CHILD(call; _exit(127)); REPORTED(given)

TEST(exec_with_an_environment_of_its_own) {
    prepare();
    EXEC_REPORTS(execve(self, words, bare), "yes");
    EXEC_REPORTS(execve(self, words, NULL), "nothing");
    EXEC_REPORTS(execvpe(self, words, bare), "yes");
    EXEC_REPORTS(execle(self, self, "report", "1", "2", "3", "4", "5", "6", "7", NULL, bare), "yes");
    EXEC_REPORTS(fexecve(open(self, O_RDONLY), words, bare), "yes");
#if GLIBC_SINCE(34)
    EXEC_REPORTS(execveat(AT_FDCWD, self, words, bare, 0), "yes");
#endif
    EXEC_REPORTS(execve(self, words, (char *[]){"LD_PRELOAD=libm.so.6", "GIVEN=yes", NULL}), "yes");
    FAILS(execve("/nonexistent", words, bare), ENOENT);
}

TEST(exec_after_clearenv) {
    prepare();
    EXEC_REPORTS(execv(self, words), "nothing");
    EXEC_REPORTS(execl(self, self, "report", NULL), "nothing");
    setenv("GIVEN", "yes", true);
    EXEC_REPORTS(execvp(self, words), "yes");
    EXEC_REPORTS(execlp("env", "env", "-i", "GIVEN=by env", self, "report", NULL), "by env");
    FAILS(execlp("nonexistent", "nonexistent", NULL), ENOENT);
    EQUAL(getenv("LD_PRELOAD"), NULL);
}

TEST(exec_with_a_large_environment) {
    static char *large[20000];
    prepare();
    REPEAT(i, LENGTH(large) - 1) large[i] = "FILLER=1";
    large[LENGTH(large) - 2] = "GIVEN=last";
    EXEC_REPORTS(execve(self, words, large), "last");
}

TEST(spawning_without_fork) {
    pid_t child;
    prepare();
    REPEAT(search, 2) {
        EQUAL((search ? posix_spawnp : posix_spawn)(&child, self, NULL, NULL, words, bare), 0);
        REAP(child);
        REPORTED("yes");
    }
    if (!(child = vfork())) execve(self, words, bare), _exit(127);
    REAP(child);
    REPORTED("yes");
}

TEST(system_and_popen) {
    prepare();
    setenv("SELF", self, true);
    EQUAL(system("GIVEN=system \"$SELF\" report"), 0);
    REPORTED("system");
    FILE *output = popen("GIVEN=popen \"$SELF\" report", "r");
    SAME_TEXT(read_rest(fileno(output), 4096), "1 checks\n");
    EQUAL(pclose(output), 0);
    REPORTED("popen");
}

ROLE(work_as_nobody) {
    use_every_mechanism();
    FAILS(send_text(arguments[0], 1, "", 0), EACCES);
    report();
}

TEST(exec_after_dropping_root) {
    NEEDS_REAL_ROOT();
    prepare();
    int private = new_queue();
    EXEC_REPORTS(become(NOBODY, NOBODY); exec_role("work_as_nobody", private, 0), "nothing");
}

TEST(dropping_root_before_the_first_call) {
    NEEDS_REAL_ROOT();
    IN_CHILD(become(NOBODY, NOBODY); OK(msgget(KEY, CREATE)); use_every_mechanism());
    EQUAL(queue_status(msgget(KEY, 0)).msg_perm.cuid, NOBODY);
}
