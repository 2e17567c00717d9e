/* Shared memory: flags, sizes and control commands. */
#include "check.h"

static struct shm_info usage(void) {
    struct shm_info info;
    OK(shmctl(0, SHM_INFO, (void *)&info));
    return info;
}

/* An aligned address with nothing mapped for some pages after it. */
static char *vacant_address(void) {
    char *address = map(64 * MIB, PROT_NONE, MAP_PRIVATE);
    munmap(address, 64 * MIB);
    return address + 32 * MIB - (uintptr_t)address % PAGE;
}

static const char *protection_at(void *address) {
    char *line = strstr(read_file("/proc/self/maps"), text("\n%lx-", (long)address));
    ASSERT(line);
    return text("%.4s", strchr(line, ' ') + 1);
}

TEST(sizes_compare_in_bytes) {
    FAILS(shmget(KEY, 0, CREATE), EINVAL);
    FAILS(shmget(KEY, -1, CREATE), EINVAL);
    int segment = OK(shmget(KEY, 100, CREATE));
    EQUAL(shmget(KEY, 0, 0), segment);
    EQUAL(shmget(KEY, 100, CREATE), segment);
    FAILS(shmget(KEY, 101, 0), EINVAL);
    FAILS(shmget(KEY, 101, CREATE | IPC_EXCL), EEXIST);
    EQUAL(segment_status(segment).shm_segsz, 100);
    attach(segment)[PAGE - 1] = 1;
    EQUAL(attach(segment)[PAGE - 1], 1);
}

TEST(a_new_segment_is_zeroed) {
    REPEAT(round, 3) {
        int segment = OK(shmget(KEY, MIB, CREATE | IPC_EXCL));
        char *memory = attach(segment);
        REPEAT(i, MIB) ASSERT(memory[i] == 0);
        memset(memory, 0xff, MIB);
        OK(shmdt(memory));
        OK(shmctl(segment, IPC_RMID, NULL));
    }
}

ROLE(leave_a_note) { strcpy(attach(OK(shmget(KEY, PAGE, CREATE))), "still here"); }

TEST(contents_outlive_their_writer) {
    IN_CHILD(exec_role("leave_a_note", 0, 0));
    SAME_TEXT(attach(OK(shmget(KEY, 0, 0))), "still here");
}

TEST(an_8_gib_segment_takes_memory_only_where_touched) {
    size_t size = 8192 * MIB;
    int segment = OK(shmget(IPC_PRIVATE, size, 0600 | SHM_NORESERVE));
    char *memory = attach(segment);
    EQUAL(usage().shm_tot, size / PAGE);
    EQUAL(usage().shm_rss, 0);
    IN_CHILD(char *own = attach(segment); own[0] = 1, own[size / 2] = 2, own[size - 1] = 3);
    CHECK(memory[0] == 1 && memory[size / 2] == 2 && memory[size - 1] == 3);
    CHECK(usage().shm_rss >= 3 && usage().shm_rss * PAGE <= 8 * MIB);
    OK(shmdt(memory));
    OK(shmctl(segment, IPC_RMID, NULL));
    CHECK(usage().shm_tot == 0 && usage().shm_rss == 0 && usage().used_ids == 0);
}

TEST(shm_rdonly_cannot_be_written_or_made_writable) {
    int segment = new_segment(PAGE);
    volatile char *view = OK(shmat(segment, NULL, SHM_RDONLY));
    *attach(segment) = 7;
    EQUAL(*view, 7);
    FAILS(mprotect((void *)view, PAGE, PROT_READ | PROT_WRITE), EACCES);
    set_rlimit(RLIMIT_CORE, 0);
    DIES_OF(SPAWN(*view = 8), SIGSEGV);
}

TEST(shm_exec_maps_executable) {
    int segment = OK(shmget(IPC_PRIVATE, PAGE, 0700));
    SAME_TEXT(protection_at(attach(segment)), "rw-s");
    SAME_TEXT(protection_at(OK(shmat(segment, NULL, SHM_EXEC))), "rwxs");
    SAME_TEXT(protection_at(OK(shmat(segment, NULL, SHM_EXEC | SHM_RDONLY))), "r-xs");
}

TEST(an_address_must_be_aligned_or_rounded) {
    int segment = new_segment(PAGE);
    char *address = vacant_address();
    FAILS(shmat(segment, address + 1, 0), EINVAL);
    EQUAL(shmat(segment, address + PAGE - 1, SHM_RND), address);
    EQUAL(shmat(segment, address + PAGE, 0), address + PAGE);
    FAILS(shmat(segment, NULL, SHM_REMAP), EINVAL);
    FAILS(shmat(segment, (void *)1, SHM_RND | SHM_REMAP), EINVAL);
    FAILS(shmat(segment, (void *)-(long)PAGE, 0), EINVAL);
    EQUAL(attachments(segment), 2);
}

TEST(only_shm_remap_replaces_a_mapping) {
    int first = new_segment(2 * PAGE), second = new_segment(2 * PAGE);
    char *address = map(2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    munmap(address, PAGE);
    address[PAGE] = 1;
    FAILS(shmat(first, address, 0), EINVAL);
    CHECK(address[PAGE] == 1 && attachments(first) == 0);
    EQUAL(shmat(first, address, SHM_REMAP), address);
    EQUAL(address[PAGE], 0);
    EQUAL(shmat(second, address, SHM_REMAP), address);
    CHECK(attachments(first) == 0 && attachments(second) == 1);
    OK(shmdt(address));
    FAILS(shmdt(address), EINVAL);
}

TEST(shm_hugetlb_works_or_says_that_no_huge_page_is_free) {
    int segment = shmget(IPC_PRIVATE, 2 * MIB, 0600 | SHM_HUGETLB);
    CHECK(segment >= 0 ? *(char *)shmat(segment, NULL, 0) == 0 : errno == ENOMEM || errno == EPERM);
    EQUAL(usage().used_ids, segment >= 0);
}

TEST(bad_arguments_are_refused) {
    int segment = new_segment(2 * PAGE);
    char *memory = attach(segment), *other = shared_page();
    struct shmid_ds status;
    FAILS(shmat(-1, NULL, 0), EINVAL);
    FAILS(shmat(segment + 1, NULL, 0), EINVAL);
    FAILS(shmdt(NULL), EINVAL);
    FAILS(shmdt(memory + 1), EINVAL);
    FAILS(shmdt(memory + PAGE), EINVAL);
    FAILS(shmdt(other), EINVAL);
    FAILS(shmctl(segment, 99, &status), EINVAL);
    FAILS(shmctl(segment + 1, SHM_LOCK, NULL), EINVAL);
    *other = *memory;
    OK(shmdt(memory));
    FAILS(msync(memory, PAGE, MS_ASYNC), ENOMEM);
}

TEST(ipc_stat_follows_attach_and_detach) {
    int segment = new_segment(1);
    struct shmid_ds status = segment_status(segment);
    CHECK(status.shm_cpid == getpid() && !status.shm_lpid && !status.shm_nattch);
    CHECK(!status.shm_atime && !status.shm_dtime && is_recent(status.shm_ctime));
    char *memory = attach(segment);
    status = segment_status(segment);
    CHECK(status.shm_lpid == getpid() && is_recent(status.shm_atime) && !status.shm_dtime);
    pid_t child = SPAWN(OK(shmdt(memory)));
    REAP(child);
    status = segment_status(segment);
    CHECK(status.shm_lpid == child && is_recent(status.shm_dtime) && status.shm_cpid == getpid());
}

TEST(shm_lock_shows_in_the_mode_and_survives_ipc_set) {
    int segment = new_segment(PAGE);
    OK(shmctl(segment, SHM_LOCK, NULL));
    struct shmid_ds status = segment_status(segment);
    EQUAL(status.shm_perm.mode, SHM_LOCKED | 0600);
    status.shm_perm.mode = SHM_DEST | 0640;
    OK(shmctl(segment, IPC_SET, &status));
    EQUAL(segment_status(segment).shm_perm.mode, SHM_LOCKED | 0640);
    OK(shmctl(segment, SHM_UNLOCK, NULL));
    EQUAL(segment_status(segment).shm_perm.mode, 0640);
    set_capability(CAP_IPC_LOCK, false);
    set_rlimit(RLIMIT_MEMLOCK, 0);
    FAILS(shmctl(segment, SHM_LOCK, NULL), EPERM);
}

TEST(information_gives_the_limits_and_the_pages_in_use) {
    struct shminfo limits;
    new_segment(1), new_segment(PAGE + 1);
    EQUAL(shmctl(0, IPC_INFO, (void *)&limits), 1);
    printf("max %lu min %lu mni %lu seg %lu all %lu\n", limits.shmmax, limits.shmmin, limits.shmmni,
           limits.shmseg, limits.shmall);
    CHECK(usage().used_ids == 2 && usage().shm_tot == 3);
}
