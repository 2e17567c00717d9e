/* Describes everything that System V calls can see, in terms that are the same from run to run:
 * a time as set or unset, a pid as the victim's or another's. A semicolon ends each line. */
#pragma once
#include "common.h"

enum { SPARE_TYPE = 99999, SPARE_KEY = 99999, MOST_SHOWN = 100 };

static struct message message;
static pid_t victim;

static const char *outcome(long result)
{
    return result < 0 ? strerrorname_np(errno) : "ok";
}

static const char *whose(pid_t pid)
{
    return pid == 0 ? "nobody" : pid == victim ? "victim" : "other";
}

/* A message's text follows from its type and size, so any reader can tell that it is whole. */
static void compose(long type, size_t size)
{
    message.type = type;
    fill(message.text, size, type * LONGEST_TEXT + size);
}

static void describe_message(long size)
{
    bool whole = is_filled(message.text, size, message.type * LONGEST_TEXT + size);
    printf("%ld bytes of type %ld%s", size, message.type, whole ? "" : " TORN");
}

static void describe_identity(const char *kind, int id, const struct ipc_perm *perm, int by_key)
{
    printf("%s %d: key %d finds %d, mode %o", kind, id, perm->__key, by_key, perm->mode);
}

static void survey_queues(void)
{
    struct msginfo info = {0};
    int highest = msgctl(0, MSG_INFO, (void *)&info);
    printf("%s: %d queues, %d messages, %d bytes, limits %d %d %d;", outcome(highest), info.msgpool,
           info.msgmap, info.msgtql, info.msgmax, info.msgmnb, info.msgmni);
    for (int index = 0; index <= highest; index++) {
        struct msqid_ds queue;
        int id = msgctl(index, MSG_STAT_ANY, &queue);
        if (id < 0)
            continue;
        key_t key = queue.msg_perm.__key;
        describe_identity("queue", id, &queue.msg_perm, key ? msgget(key, 0) : id);
        printf(", %lu messages, %lu of %lu bytes, sent %d by %s, received %d by %s;",
               queue.msg_qnum, queue.msg_cbytes, queue.msg_qbytes, queue.msg_stime != 0,
               whose(queue.msg_lspid), queue.msg_rtime != 0, whose(queue.msg_lrpid));
        long size, at = 0;
        while ((size = msgrcv(id, &message, LONGEST_TEXT, at++, MSG_COPY | IPC_NOWAIT)) >= 0) {
            describe_message(size);
            putchar(';');
        }
        printf("%s;", outcome(size));
    }
}

static void survey_sets(void)
{
    struct seminfo info = {0};
    int highest = semctl(0, 0, SEM_INFO, &info);
    printf("%s: %d sets, %d semaphores, limits %d %d %d %d;", outcome(highest), info.semusz,
           info.semaem, info.semmsl, info.semmns, info.semopm, info.semmni);
    for (int index = 0; index <= highest; index++) {
        struct semid_ds set;
        int id = semctl(index, 0, SEM_STAT_ANY, &set);
        if (id < 0)
            continue;
        key_t key = set.sem_perm.__key;
        describe_identity("set", id, &set.sem_perm, key ? semget(key, 0, 0) : id);
        printf(", %lu semaphores, used %d;", set.sem_nsems, set.sem_otime != 0);
        for (unsigned number = 0; number < set.sem_nsems && number < MOST_SHOWN; number++)
            printf("%d by %s, awaited by %d and %d;", semctl(id, number, GETVAL),
                   whose(semctl(id, number, GETPID)), semctl(id, number, GETNCNT),
                   semctl(id, number, GETZCNT));
    }
}

static void survey_segments(void)
{
    struct shm_info info = {0};
    int highest = shmctl(0, SHM_INFO, (void *)&info);
    printf("%s: %d segments, %lu pages;", outcome(highest), info.used_ids, info.shm_tot);
    for (int index = 0; index <= highest; index++) {
        struct shmid_ds segment;
        int id = shmctl(index, SHM_STAT_ANY, &segment);
        if (id < 0)
            continue;
        key_t key = segment.shm_perm.__key;
        describe_identity("segment", id, &segment.shm_perm, key ? shmget(key, 0, 0) : id);
        printf(", %zu bytes, %lu attached, ever %d, made by %s;", segment.shm_segsz,
               segment.shm_nattch, segment.shm_atime != 0, whose(segment.shm_cpid));
    }
}

/* Changes nothing. */
static void survey(void)
{
    survey_queues();
    survey_sets();
    survey_segments();
}

static void use_and_remove_queue(int id)
{
    compose(SPARE_TYPE, 0);
    printf("send %s;", outcome(msgsnd(id, &message, 0, IPC_NOWAIT)));
    printf("receive %s;", outcome(msgrcv(id, &message, 0, SPARE_TYPE, IPC_NOWAIT)));
    printf("remove queue %s;", outcome(msgctl(id, IPC_RMID, NULL)));
}

static void use_and_remove_set(int id)
{
    struct sembuf up_and_down[] = {{0, 1, SEM_UNDO}, {0, -1, SEM_UNDO}};
    printf("operate %s;", outcome(semop(id, up_and_down, LENGTH(up_and_down))));
    printf("remove set %s;", outcome(semctl(id, 0, IPC_RMID)));
}

static void use_and_remove_segment(int id)
{
    char *bytes = shmat(id, NULL, 0);
    printf("attach %s;", outcome((long)bytes));
    if (bytes != (void *)-1)
        printf("holds %d;", *bytes);
    printf("remove segment %s;", outcome(shmctl(id, IPC_RMID, NULL)));
    shmdt(bytes);
}

/* Shows the next IDs, and that every object still works. Removes them all. */
static void wind_up(void)
{
    union {
        struct msginfo queues;
        struct seminfo sets;
        struct shm_info segments;
        struct msqid_ds queue;
        struct semid_ds set;
        struct shmid_ds segment;
    } any;
    printf("next queue %d;", msgget(SPARE_KEY, IPC_CREAT | 0600));
    printf("next set %d;", semget(SPARE_KEY, 1, IPC_CREAT | 0600));
    printf("next segment %d;", shmget(SPARE_KEY, 1, IPC_CREAT | 0600));
    for (int id, index = msgctl(0, MSG_INFO, &any.queue); index >= 0; index--)
        if ((id = msgctl(index, MSG_STAT_ANY, &any.queue)) >= 0)
            use_and_remove_queue(id);
    for (int id, index = semctl(0, 0, SEM_INFO, &any.sets); index >= 0; index--)
        if ((id = semctl(index, 0, SEM_STAT_ANY, &any.set)) >= 0)
            use_and_remove_set(id);
    for (int id, index = shmctl(0, SHM_INFO, &any.segment); index >= 0; index--)
        if ((id = shmctl(index, SHM_STAT_ANY, &any.segment)) >= 0)
            use_and_remove_segment(id);
}
