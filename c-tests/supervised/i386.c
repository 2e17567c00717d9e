/* What only a 32-bit x86 program can ask for: ipc(), and structures in its own layouts.
 *
 * The cases print every byte that they are given, so that the kernel's answer is the expected one. */
#include "../check.h"

enum { IPC = 117, DIRECT_SEMCTL = 394, DIRECT_SHMCTL = 396, DIRECT_SHMAT = 397, DIRECT_SHMDT = 398 };
enum { DIRECT_MSGSND = 400, DIRECT_MSGRCV = 401, DIRECT_MSGCTL = 402, SEMTIMEDOP_TIME64 = 420, OLD_MMAP = 90 };
enum { IPC_SEMCTL = 3, IPC_SEMTIMEDOP = 4, IPC_MSGSND = 11, IPC_MSGRCV = 12, IPC_MSGCTL = 14 };
enum { IPC_SHMAT = 21, IPC_SHMCTL = 24, VERSION_1 = 1 << 16, NEW_LAYOUT = 0x100 };

enum route { OLD, NEW, DIRECT, ROUTES };

static long control(const struct mechanism *mechanism, enum route route, int id, int command, void *data) {
    bool is_set = mechanism->get == get_set, is_queue = mechanism->get == msgget;
    if (route == DIRECT)
        return is_set ? syscall(DIRECT_SEMCTL, id, 0, command, data)
                      : syscall(is_queue ? DIRECT_MSGCTL : DIRECT_SHMCTL, id, command, data);
    command |= route == NEW ? NEW_LAYOUT : 0;
    return is_set ? syscall(IPC, IPC_SEMCTL, id, 0, command, &data)
                  : syscall(IPC, is_queue ? IPC_MSGCTL : IPC_SHMCTL, id, command, 0, data);
}

/* Times and pids differ from run to run, so they are shown by name. */
static void show(const uint16_t *halves, size_t count) {
    for (size_t at = 0; at < count; at++) {
        uint32_t word = at + 1 < count ? halves[at] | (uint32_t)halves[at + 1] << 16 : 0;
        if (at % 2 == 0 && is_recent(word)) printf(" time"), at++;
        else if (at % 2 == 0 && word == (uint32_t)getpid()) printf(" pid 0"), at++;
        else if (halves[at] == (uint16_t)getpid()) printf(" pid");
        else printf(" %x", halves[at]);
    }
    puts("");
}

/* No figure that is shown ends in this hexadecimal digit, so none is mistaken for the pid. */
static bool is_distinctive(pid_t pid) { return pid % 16 == 0xd; }

static void continue_under_a_distinctive_pid(void) {
    for (pid_t child; (child = fork());) {
        ASSERT(child > 0);
        int status = status_of(child);
        if (is_distinctive(child)) _exit(status != 0);
    }
    if (!is_distinctive(getpid())) _exit(0);
}

TEST(every_structure_is_the_kernels_byte_for_byte) {
    continue_under_a_distinctive_pid();
    EACH(mechanism, mechanisms) OK(mechanism->get(KEY + 1, CREATE));
    OK(send_text(0, 1, "text", 0));
    OK(send_text(0, 1, "longer text!", 0));
    OK(receive(0, 0, 0));
    OK(change(0, 0, 2, 0));
    OK(shmdt(attach(0)));
    attach(0);
    EACH(mechanism, mechanisms) REPEAT(route, ROUTES) {
        int commands[] = {IPC_STAT, IPC_INFO, mechanism->info, mechanism->stat, mechanism->stat_any};
        EACH(command, commands) {
            uint16_t answer[48];
            memset(answer, 0xaa, sizeof answer);
            printf("%s %ld %d: %ld", mechanism->name, route, *command, OK(control(mechanism, route, 0, *command, answer)));
            show(answer, LENGTH(answer));
        }
    }
}

TEST(ipc_set_reads_each_layout) {
    NEEDS_REAL_ROOT();
    EACH(mechanism, mechanisms) REPEAT(route, ROUTES) {
        int id = OK(mechanism->get(IPC_PRIVATE, 0600));
        uint16_t wish[48];
        union status status;
        REPEAT(at, LENGTH(wish)) wish[at] = route != OLD && at > 28 && at % 2 ? 0 : 0400 + at;
        OK(control(mechanism, route, id, IPC_SET, wish));
        OK(mechanism->control(id, IPC_STAT, &status));
        printf("%s %ld: %u %u %o", mechanism->name, route, status.permissions.uid, status.permissions.gid, status.permissions.mode);
        if (mechanism->get == msgget) printf(" %lu", status.queue.msg_qbytes);
        OK(control(mechanism, OLD, id, IPC_STAT, wish));
        printf(", in 16 bits %u\n", wish[2]);
    }
}

TEST(message_types_and_sizes_are_signed) {
    int queue = new_queue();
    struct message sent = {.type = 7, .text = "abc"}, received = {0};
    struct { struct message *buffer; long type; } old = {&received, -7};
    REPEAT(i, 3) OK(syscall(DIRECT_MSGSND, queue, &sent, 4, 0));
    EQUAL(syscall(DIRECT_MSGRCV, queue, &received, 64, -7, IPC_NOWAIT), 4);
    EQUAL(syscall(IPC, IPC_MSGRCV | VERSION_1, queue, 64, IPC_NOWAIT, &received, -7), 4);
    EQUAL(syscall(IPC, IPC_MSGRCV, queue, 64, IPC_NOWAIT, &old), 4);
    CHECK(!memcmp(&sent, &received, sizeof sent));
    FAILS(syscall(IPC, IPC_MSGRCV, queue, 64, IPC_NOWAIT, NULL), EINVAL);
    FAILS(syscall(IPC, IPC_MSGRCV, queue, 64, IPC_NOWAIT, 8), EFAULT);
    FAILS(syscall(DIRECT_MSGRCV, queue, &received, -1, 0, IPC_NOWAIT), EINVAL);
    FAILS(syscall(IPC, IPC_MSGSND, queue, -1, 0, &sent), EINVAL);
    sent.type = -7;
    FAILS(syscall(DIRECT_MSGSND, queue, &sent, 4, 0), EINVAL);
}

TEST(time_outs_come_in_two_widths) {
    int set = new_set(1);
    struct sembuf take = {0, -1, 0};
    FAILS(syscall(IPC, IPC_SEMTIMEDOP, set, 1, 0, &take, (int32_t[]){0, 5000000}), EAGAIN);
    FAILS(syscall(IPC, IPC_SEMTIMEDOP, set, 1, 0, &take, (int32_t[]){-1, 0}), EINVAL);
    FAILS(syscall(SEMTIMEDOP_TIME64, set, &take, 1, (int32_t[]){0, 0, 5000000, -1}), EAGAIN);
    FAILS(syscall(SEMTIMEDOP_TIME64, set, &take, 1, (int32_t[]){0, -1, 0, 0}), EINVAL);
    FAILS(syscall(SEMTIMEDOP_TIME64, set, &take, 1, 8), EFAULT);
    FAILS(syscall(IPC, IPC_SEMCTL, set, 0, GETVAL, NULL), EINVAL);
}

TEST(attachments_work_by_each_route) {
    int segment = new_segment(PAGE);
    char *first = NULL, *second = (char *)OK(syscall(DIRECT_SHMAT, segment, NULL, 0));
    EQUAL(syscall(IPC, IPC_SHMAT, segment, 0, &first, NULL), 0);
    *first = 5;
    EQUAL(*second, 5);
    FAILS(syscall(IPC, IPC_SHMAT | VERSION_1, segment, 0, &first, NULL), EINVAL);
    OK(syscall(DIRECT_SHMDT, second));
    EQUAL(attachments(segment), 1);
    OK(syscall(OLD_MMAP, (long[]){(long)first, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0}));
    EQUAL(attachments(segment), 0);
}
