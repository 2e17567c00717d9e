/* Who may do what. Every case needs several uids. */
#include "check.h"

enum { OWNER = 1001, MEMBER = 1002, STRANGER = 1003, GROUP = 2001, ELSEWHERE = 2002 };

static int give(const struct mechanism *kind, int id, uid_t user, gid_t group, int mode) {
    union status status = {.queue.msg_qbytes = kind->get == msgget ? 16384 : 0};
    status.permissions = (struct ipc_perm){.uid = user, .gid = group, .mode = mode};
    return kind->control(id, IPC_SET, &status);
}

/* One object of each mechanism, all with ID 0. */
static void create_all(int mode) {
    EACH(kind, mechanisms) {
        EQUAL(kind->get(KEY, CREATE), 0);
        OK(give(kind, 0, OWNER, GROUP, mode));
    }
}

/* The call fails with EACCES exactly when one of these mode bits is not granted. */
#define NEEDS(bits, call) ({                                                          \
    int error = (long)(call) == -1 ? errno : 0;                                       \
    bool allowed = (granted & (bits)) == (bits);                                      \
    JUDGE(allowed ? !error || error == ENOMSG || error == EAGAIN : error == EACCES,   \
          "%s with access %o gave %s", #call, granted, errno_name(error)); })

static void expect_access(int granted) {
    union status status;
    unsigned short values[] = {0};
    EACH(kind, mechanisms) {
        NEEDS(0, kind->get(KEY, 0));
        NEEDS(4, kind->get(KEY, 0004));
        NEEDS(6, kind->get(KEY, 0600));
        NEEDS(4, kind->control(0, IPC_STAT, &status));
        NEEDS(4, kind->control(0, kind->stat, &status));
        NEEDS(0, kind->control(0, kind->stat_any, &status));
    }
    NEEDS(2, send_text(0, 1, "", IPC_NOWAIT));
    NEEDS(4, receive(0, 0, IPC_NOWAIT));
    NEEDS(2, change(0, 0, 1, 0));
    NEEDS(4, change(0, 0, 0, IPC_NOWAIT));
    NEEDS(4, value_of(0, 0));
    NEEDS(4, semctl(0, 0, GETALL, values));
    NEEDS(2, semctl(0, 0, SETVAL, 0));
    NEEDS(2, semctl(0, 0, SETALL, values));
    NEEDS(4, shmat(0, NULL, SHM_RDONLY));
    NEEDS(6, shmat(0, NULL, 0));
    NEEDS(5, shmat(0, NULL, SHM_RDONLY | SHM_EXEC));
}

TEST(exactly_one_class_of_the_mode_applies) {
    static const int modes[] = {0000, 0642, 0426, 0264, 0057, 0705};
    NEEDS_REAL_ROOT();
    EACH(mode, modes) {
        create_all(*mode);
        IN_CHILD(become(OWNER, GROUP); expect_access(*mode >> 6));
        IN_CHILD(become(MEMBER, GROUP); expect_access(*mode >> 3 & 7));
        IN_CHILD(become(STRANGER, ELSEWHERE); expect_access(*mode & 7));
        expect_access(7);
    }
}

TEST(each_change_of_credentials_takes_effect_at_once) {
    NEEDS_REAL_ROOT();
    create_all(0640);
    OK(setgroups(0, NULL));
#define WITH(change, granted) \
    OK(change), OK(seteuid(STRANGER)), expect_access(granted), OK(seteuid(0)), expect_access(7)
    WITH(setegid(ELSEWHERE), 0);
    WITH(setregid(-1, GROUP), 4);
    WITH(setresgid(GROUP, ELSEWHERE, GROUP), 0);
    WITH(setgroups(2, (gid_t[]){ELSEWHERE, GROUP}), 4);
    WITH(initgroups("nobody", ELSEWHERE), 0);
    WITH(initgroups("nobody", GROUP), 4);
    OK(setreuid(-1, OWNER));
    expect_access(6);
    OK(syscall(SYS_setresuid, 0, 0, 0));
    expect_access(7);
    OK(setresuid(OWNER, MEMBER, OWNER));
    expect_access(4);
}

TEST(overrides_come_from_capabilities_not_from_uid_zero) {
    NEEDS_REAL_ROOT();
    EACH(kind, mechanisms) OK(kind->control(0, kind->info, &(union status){0}));
    IN_CHILD(become(OWNER, GROUP); EACH(kind, mechanisms) OK(kind->get(KEY, CREATE)));
    CHECK(set_capability(CAP_IPC_OWNER, false));
    expect_access(0);
    OK(seteuid(STRANGER));
    CHECK(set_capability(CAP_IPC_OWNER, true));
    expect_access(7);
    EACH(kind, mechanisms) FAILS(kind->control(0, IPC_RMID, NULL), EPERM);
    CHECK(set_capability(CAP_SYS_ADMIN, true));
    EACH(kind, mechanisms) OK(kind->control(0, IPC_RMID, NULL));
}

TEST(only_the_owner_or_creator_controls_an_object_whatever_its_mode) {
    NEEDS_REAL_ROOT();
    create_all(0666);
    IN_CHILD(become(MEMBER, GROUP); FAILS(shmctl(0, SHM_LOCK, NULL), EPERM); EACH(kind, mechanisms) {
        FAILS(give(kind, 0, MEMBER, GROUP, 0666), EPERM);
        FAILS(kind->control(0, IPC_RMID, NULL), EPERM);
    });
    IN_CHILD(become(OWNER, GROUP); EACH(kind, mechanisms) {
        int own = OK(kind->get(IPC_PRIVATE, 0));
        FAILS(give(kind, own, -1, GROUP, 0), EINVAL);
        OK(give(kind, own, STRANGER, ELSEWHERE, 0));
        OK(kind->control(own, IPC_RMID, NULL));
        OK(kind->control(0, IPC_RMID, NULL));
    });
}

TEST(a_get_checks_existence_then_size_then_access) {
    NEEDS_REAL_ROOT();
    create_all(0600);
    become(STRANGER, ELSEWHERE);
    FAILS(semget(KEY, 2, CREATE | IPC_EXCL), EEXIST);
    FAILS(semget(KEY, 2, CREATE), EINVAL);
    FAILS(semget(KEY, 1, CREATE), EACCES);
    FAILS(shmget(KEY, 2, CREATE), EINVAL);
}

TEST(a_blocked_receiver_loses_its_access_to_ipc_set) {
    NEEDS_REAL_ROOT();
    create_all(0666);
    pid_t receiver = BLOCK(become(STRANGER, ELSEWHERE); FAILS(receive(0, 0, 0), EACCES));
    OK(give(&mechanisms[0], 0, OWNER, GROUP, 0600));
    REAP(receiver);
}

TEST(a_blocked_sender_loses_its_access_only_once_there_is_room) {
    NEEDS_REAL_ROOT();
    create_all(0666);
    while (send_text(0, 1, "x", IPC_NOWAIT) == 0) {}
    pid_t sender = BLOCK(become(STRANGER, ELSEWHERE); FAILS(send_text(0, 1, "x", 0), EACCES));
    OK(give(&mechanisms[0], 0, OWNER, GROUP, 0600));
    usleep(700000);
    asleep(sender);
    OK(receive(0, 0, 0));
    REAP(sender);
}
