/* shm_nattch and a segment's life follow the mappings, whether or not their process makes a call. */
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <spawn.h>

static int segment;

static char *create_and_attach(size_t size) { return attach(segment = new_segment(size)); }

#define ATTACHED(times) EQUAL(attachments(segment), times)
#define IS_GONE() FAILS(shmctl(segment, IPC_STAT, &(struct shmid_ds){0}), EINVAL)

TEST(a_child_counts_as_soon_as_fork_returns_and_until_it_is_reaped) {
    create_and_attach(PAGE);
    attach(segment);
    REPEAT(round, 200) {
        pid_t child = SPAWN(linger());
        ATTACHED(4);
        KILL(child);
        ATTACHED(2);
        IN_CHILD(ATTACHED(4); attach(segment); ATTACHED(5));
        ATTACHED(2);
    }
}

TEST(a_zombie_does_not_count) {
    create_and_attach(PAGE);
    pid_t child = SPAWN();
    await_zombie(child);
    ATTACHED(1);
    REAP(child);
}

TEST(a_grandchild_counts_after_its_parent_has_gone) {
    char *memory = create_and_attach(PAGE);
    pid_t *orphan = shared_page();
    IN_CHILD(*orphan = SPAWN(linger()));
    OK(shmdt(memory));
    ATTACHED(1);
    kill(*orphan, SIGKILL);
    UNTIL(attachments(segment) == 0);
}

TEST(a_child_counts_on_its_own_after_either_side_detaches) {
    char *memory = create_and_attach(PAGE);
    pid_t detached = LINGER(OK(shmdt(memory))), attached = SPAWN(linger());
    ATTACHED(2);
    OK(shmdt(memory));
    ATTACHED(1);
    KILL(detached);
    ATTACHED(1);
    KILL(attached);
    ATTACHED(0);
}

TEST(a_failed_fork_leaves_the_count_alone) {
    NEEDS_REAL_ROOT();
    create_and_attach(PAGE);
    IN_CHILD(set_rlimit(RLIMIT_NPROC, 0); OK(setresuid(NOBODY, 0, 0));
             set_capability(CAP_SYS_ADMIN, false); set_capability(CAP_SYS_RESOURCE, false);
             FAILS(fork(), EAGAIN); ATTACHED(2));
}

ROLE(count_attachments) { EQUAL(attachments(arguments[0]), arguments[1]); }

TEST(exec_detaches_and_a_failed_exec_does_not) {
    create_and_attach(PAGE);
    IN_CHILD(attach(segment); exec_role("count_attachments", segment, 1));
    pid_t child = running_sleep(SPAWN(exec_sleep()));
    ATTACHED(1);
    KILL(child);
    FAILS(execl("/nonexistent", "nonexistent", NULL), ENOENT);
    ATTACHED(1);
    EQUAL(posix_spawnp(&child, "sleep", NULL, NULL, (char *[]){"sleep", "1000", NULL}, environ), 0);
    running_sleep(child);
    ATTACHED(1);
    KILL(child);
}

static void *attach_from_thread(void *unused) { (void)unused; return attach(segment); }

TEST(an_attachment_outlives_its_thread) {
    segment = new_segment(PAGE);
    char *memory = join(start_thread(attach_from_thread, NULL));
    IN_CHILD(ATTACHED(2));
    OK(shmdt(memory));
    ATTACHED(0);
}

TEST(munmap_detaches_when_the_last_page_goes) {
    char *memory = create_and_attach(3 * PAGE);
    OK(munmap(memory + 2 * PAGE, PAGE));
    OK(munmap(memory, PAGE));
    FAILS(munmap(memory + PAGE + 1, PAGE), EINVAL);
    ATTACHED(1);
    OK(munmap(memory + PAGE, 1));
    ATTACHED(0);
    FAILS(shmdt(memory), EINVAL);
}

TEST(shmdt_spares_what_was_mapped_over_part_of_a_segment) {
    char *memory = create_and_attach(2 * PAGE);
    int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    OK(mmap(memory + PAGE, PAGE, PROT_READ | PROT_WRITE, fixed, -1, 0));
    OK(shmdt(memory));
    ATTACHED(0);
    OK(msync(memory + PAGE, PAGE, MS_ASYNC));

    memory = attach(segment);
    OK(mmap(memory, 2 * PAGE, PROT_READ, fixed, -1, 0));
    ATTACHED(0);
    FAILS(shmdt(memory), EINVAL);
    EQUAL(*memory, 0);
}

TEST(mremap_moves_an_attachment_or_replaces_one) {
    char *memory = create_and_attach(2 * PAGE), *target = map(2 * PAGE, PROT_NONE, MAP_PRIVATE);
    int move = MREMAP_MAYMOVE | MREMAP_FIXED;
    *memory = 7;
    EQUAL(mremap(memory, 2 * PAGE, 2 * PAGE, move, target), target);
    EQUAL(mremap(target, 2 * PAGE, PAGE, 0), target);
    ATTACHED(1);
    EQUAL(*target, 7);
    FAILS(shmdt(memory), EINVAL);
    OK(shmdt(target));
    ATTACHED(0);

    memory = attach(segment);
    OK(mremap(map(2 * PAGE, PROT_READ, MAP_PRIVATE), 2 * PAGE, 2 * PAGE, move, memory));
    ATTACHED(0);
}

TEST(a_removed_segment_lives_until_its_last_attachment_goes) {
    segment = OK(shmget(KEY, PAGE, CREATE));
    char *memory = attach(segment);
    *memory = 7;
    OK(shmctl(segment, IPC_RMID, NULL));
    OK(shmctl(segment, IPC_RMID, NULL));
    EQUAL(segment_status(segment).shm_perm.mode, SHM_DEST | 0600);
    EQUAL(segment_status(segment).shm_perm.__key, IPC_PRIVATE);
    FAILS(shmget(KEY, 0, 0), ENOENT);
    CHECK(OK(shmget(KEY, PAGE, CREATE | IPC_EXCL)) != segment);
    char *again = attach(segment);
    OK(shmdt(memory));
    EQUAL(*again, 7);
    OK(shmdt(again));
    IS_GONE();
}

TEST(munmap_exec_and_a_kill_each_finish_a_removed_segment) {
    char *memory = create_and_attach(PAGE);
    OK(shmctl(segment, IPC_RMID, NULL));
    OK(munmap(memory, PAGE));
    IS_GONE();

    segment = new_segment(PAGE);
    pid_t child = running_sleep(SPAWN(attach(segment); OK(shmctl(segment, IPC_RMID, NULL)); exec_sleep()));
    FAILS(shmat(segment, NULL, 0), EINVAL);
    KILL(child);

    segment = new_segment(PAGE);
    KILL(LINGER(attach(segment); OK(shmctl(segment, IPC_RMID, NULL))));
    struct shm_info info;
    OK(shmctl(0, SHM_INFO, (void *)&info));
    CHECK(info.used_ids == 0 && info.shm_tot == 0);
    IS_GONE();
}

TEST(shm_rmid_forced_removes_what_nobody_is_attached_to) {
    char *memory = create_and_attach(PAGE);
    OK(set_sysctl("shm_rmid_forced", "1"));
    ATTACHED(1);
    OK(shmdt(memory));
    IS_GONE();
    IN_CHILD(OK(shmget(KEY, PAGE, CREATE)));
    FAILS(shmget(KEY, 0, 0), ENOENT);
}

static atomic_bool stop;
static int queue, set, churned;

static void *make_calls(void *unused) {
    while (!stop) {
        ASSERT(send_text(queue, 1, "busy", 0) == 0 && receive(queue, 1, 0) == 4);
        ASSERT(change(set, 0, 1, SEM_UNDO) == 0 && change(set, 0, -1, SEM_UNDO) == 0);
        ASSERT(shmdt(shmat(churned, NULL, 0)) == 0);
    }
    return unused;
}

TEST(forking_is_safe_while_other_threads_are_inside_calls) {
    char *memory = create_and_attach(PAGE);
    queue = new_queue(), set = new_set(1), churned = new_segment(PAGE);
    pthread_t threads[] = {start_thread(make_calls, NULL), start_thread(make_calls, NULL)};
    REPEAT(round, 200) IN_CHILD(
        ATTACHED(2);
        OK(shmdt(memory));
        attach(churned);
        OK(send_text(queue, 2, "child", 0));
        RECEIVES(queue, 2, 0, "child");
        OK(change(set, 0, 1, SEM_UNDO)));
    stop = true;
    EACH(thread, threads) join(*thread);
    ATTACHED(1);
    CHECK(attachments(churned) == 0 && value_of(set, 0) == 0 && queue_status(queue).msg_qnum == 0);
}

TEST(a_crowd_of_attachers_is_counted_exactly) {
    pid_t crowd[40];
    segment = new_segment(PAGE);
    EACH(member, crowd) *member = LINGER(attach(segment));
    REPEAT(i, LENGTH(crowd)) {
        KILL(crowd[i]);
        OK(shmdt(attach(segment)));
        if (i % 7 == 0) ATTACHED(39 - i);
    }
    ATTACHED(0);
}

/* As in sshd's sandbox, files cannot be opened, and most other calls are fatal. */
static void enter_sandbox(void) {
#define ON(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, action)
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ON(openat, SECCOMP_RET_ERRNO | EACCES), ON(munmap, SECCOMP_RET_ALLOW),
#ifdef SYS_ipc
        ON(ipc, SECCOMP_RET_ALLOW),
#endif
#ifdef SYS_open
        ON(open, SECCOMP_RET_ERRNO | EACCES),
#endif
        ON(getpid, SECCOMP_RET_ALLOW), ON(shmdt, SECCOMP_RET_ALLOW), ON(exit_group, SECCOMP_RET_ALLOW),
        ON(clock_gettime, SECCOMP_RET_ALLOW), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    OK(setgid(getgid()));
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    /* An emulator refuses the filter. */
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(rules), rules});
}

TEST(the_last_user_can_detach_or_exit_in_a_strict_sandbox) {
    REPEAT(detaches, 2) {
        segment = new_segment(PAGE);
        IN_CHILD(char *memory = attach(segment); OK(shmctl(segment, IPC_RMID, NULL)); enter_sandbox();
                 _exit(detaches && shmdt(memory)));
        IS_GONE();
    }
}
