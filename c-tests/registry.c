/* Keys, IDs and indexes, which follow one set of rules for all three mechanisms. */
#include "check.h"

enum { INDEXES = 32768 };

static int create(const struct mechanism *kind) { return kind->get(IPC_PRIVATE, 0600); }
static int destroy(const struct mechanism *kind, int id) { return kind->control(id, IPC_RMID, NULL); }

static int highest_index(const struct mechanism *kind) {
    return kind->control(0, kind->info, &(union status){0});
}

static void set_next_id(const struct mechanism *kind, int id) {
    ASSERT(set_sysctl(text("%s_next_id", kind->name), text("%d", id)) > 0);
}

static int next_id(const struct mechanism *kind) { return atoi(get_sysctl(text("%s_next_id", kind->name))); }

static void limit_objects(const struct mechanism *kind, int count) {
    if (kind->get == get_set) OK(set_sysctl("sem", text("32000 1024000000 500 %d", count)));
    else OK(set_sysctl(text("%smni", kind->name), text("%d", count)));
}

TEST(a_key_names_one_object_of_each_mechanism) {
    static const key_t keys[] = {KEY, -1, INT_MIN, INT_MAX};
    EACH(key, keys) EACH(kind, mechanisms) {
        union status status;
        FAILS(kind->get(*key, 0600), ENOENT);
        FAILS(kind->get(*key, IPC_EXCL), ENOENT);
        int id = OK(kind->get(*key, IPC_CREAT | IPC_EXCL | 0640));
        EQUAL(kind->get(*key, IPC_EXCL), id);
        EQUAL(kind->get(*key, CREATE), id);
        FAILS(kind->get(*key, CREATE | IPC_EXCL), EEXIST);
        OK(kind->control(id, IPC_STAT, &status));
        CHECK(status.permissions.__key == *key && status.permissions.mode == 0640);
        CHECK(status.permissions.uid == geteuid() && status.permissions.cgid == getegid());
        OK(destroy(kind, id));
        FAILS(kind->get(*key, 0), ENOENT);
        FAILS(destroy(kind, id), EINVAL);
    }
}

TEST(ids_cycle_through_64_indexes_and_a_stale_one_is_refused) {
    EACH(kind, mechanisms) REPEAT(round, 200) {
        int id = create(kind);
        EQUAL(id, round / 64 * INDEXES + round % 64);
        FAILS(kind->control(id - INDEXES, IPC_STAT, &(union status){0}), EINVAL);
        FAILS(destroy(kind, id + INDEXES), EINVAL);
        OK(destroy(kind, id));
    }
}

static long rounds_until_the_first_id_returns(void) {
    const struct mechanism *kind = &mechanisms[1];
    int first = OK(create(kind)), id = first;
    long rounds = 0;
    unsigned long digest = 0;
    do {
        ASSERT(destroy(kind, id) == 0 && (id = create(kind)) >= 0);
        digest = digest * 31 + id;
    } while (++rounds < 5000000 && id != first);
    printf("digest of the IDs: %lx\n", digest);
    return rounds;
}

TEST(an_id_returns_after_a_full_wrap_of_the_sequence) { EQUAL(rounds_until_the_first_id_returns(), 4194240); }

/* These two need 24-bit indexes. */
ROLE(an_extended_id_returns_sooner) { EQUAL(rounds_until_the_first_id_returns(), 520192); }

ROLE(an_extended_table_holds_more_than_32768_objects) {
    EACH(kind, mechanisms) {
        limit_objects(kind, 33000);
        REPEAT(i, 33000) EQUAL(kind->get(1 + i, CREATE), i);
        FAILS(create(kind), ENOSPC);
        OK(destroy(kind, 0));
        set_next_id(kind, 16000000);
        EQUAL(create(kind), 16000000);
        EQUAL(highest_index(kind), 16000000);
        CHECK(strstr(read_file(text("/proc/sysvipc/%s", kind->name)), "  16000000  "));
    }
}

TEST(random_histories_give_one_series_of_ids) {
    static int live[3000];
    srandom(2);
    EACH(kind, mechanisms) {
        long count = 0;
        REPEAT(phase, 30) {
            long goal = 1 + random() % (phase % 3 ? 150 : (long)LENGTH(live) / 2);
            REPEAT(step, 1000) {
                bool grow = count == 0 || random() % 4 < (count < goal ? 3 : 1);
                if (grow && random() % 50 == 0) set_next_id(kind, random() % 100 * INDEXES + random() % 5000);
                if (grow) printf("%d ", live[count++] = OK(create(kind)));
                else {
                    int *victim = &live[random() % count];
                    OK(destroy(kind, *victim));
                    *victim = live[--count];
                }
                if (step % 20 == 0) printf("highest %d\n", highest_index(kind));
            }
        }
    }
}

TEST(next_id_is_used_once_and_moves_nothing) {
    EACH(kind, mechanisms) {
        int wanted = 5 * INDEXES + 1000;
        EQUAL(kind->get(KEY, CREATE), 0);
        set_next_id(kind, wanted);
        EQUAL(kind->get(KEY, CREATE), 0);
        EQUAL(next_id(kind), wanted);
        EQUAL(create(kind), wanted);
        EQUAL(next_id(kind), -1);
        set_next_id(kind, wanted + INDEXES);
        EQUAL(create(kind), wanted + INDEXES + 1);
        EQUAL(create(kind), 1);
        set_next_id(kind, INT_MAX);
        EQUAL(create(kind), INT_MAX);
    }
}

TEST(a_failed_creation_uses_up_nothing) {
    FAILS(semget(IPC_PRIVATE, 0, 0600), EINVAL);
    FAILS(shmget(IPC_PRIVATE, 0, 0600), EINVAL);
    EACH(kind, mechanisms) {
        limit_objects(kind, 2);
        EQUAL(create(kind), 0);
        EQUAL(create(kind), 1);
        FAILS(kind->get(KEY, CREATE), ENOSPC);
        FAILS(kind->get(KEY, 0), ENOENT);
        set_next_id(kind, 77);
        FAILS(create(kind), ENOSPC);
        limit_objects(kind, 4);
        EQUAL(create(kind), 77);
        EQUAL(create(kind), 2);
    }
}

TEST(stat_takes_an_index_and_info_gives_the_highest) {
    EACH(kind, mechanisms) {
        union status status;
        int id = 3 * INDEXES + 30000;
        EQUAL(highest_index(kind), 0);
        create(kind), create(kind);
        set_next_id(kind, id);
        OK(create(kind));
        EQUAL(highest_index(kind), 30000);
        EQUAL(kind->control(30000, kind->stat, &status), id);
        EQUAL(kind->control(30000, kind->stat_any, &status), id);
        EQUAL(status.permissions.__seq, 3);
        FAILS(kind->control(2, kind->stat, &status), EINVAL);
        FAILS(kind->control(-1, kind->stat_any, &status), EINVAL);
        OK(destroy(kind, id));
        EQUAL(highest_index(kind), 1);
    }
}

TEST(the_default_limit_of_keys_can_be_created_found_and_removed) {
    EACH(kind, mechanisms) {
        int limit = kind->get == get_segment ? 4096 : 32000;
        REPEAT(i, limit) EQUAL(kind->get((i + 1) << 16, CREATE), i);
        FAILS(create(kind), ENOSPC);
        REPEAT(i, limit) if (i % 3) OK(destroy(kind, i));
        REPEAT(i, limit) EQUAL(kind->get((i + 1) << 16, 0), i % 3 ? -1 : i);
    }
}

/* The parent makes no call until they have finished, so theirs are the first in the namespace. */
TEST(a_hundred_processes_starting_at_once_agree_on_one_object) {
    atomic_int *winners = shared_page();
    pid_t racers[100];
    int gate[2];
    OK(pipe(gate));
    EACH(racer, racers) *racer = BLOCK(
        close(gate[1]);
        EQUAL(read(gate[0], &(char){0}, 1), 0);
        int created = msgget(KEY, CREATE | IPC_EXCL);
        CHECK(created >= 0 || errno == EEXIST);
        *winners += created >= 0;
        OK(send_text(msgget(KEY, 0), 1, "here", 0));
        OK(change(semget(KEY, 1, CREATE), 0, 1, 0)));
    close(gate[1]);
    EACH(racer, racers) REAP(*racer);
    EQUAL(*winners, 1);
    EQUAL(queue_status(msgget(KEY, 0)).msg_qnum, 100);
    EQUAL(value_of(semget(KEY, 0, 0), 0), 100);
}
