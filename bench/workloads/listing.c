/* Reading /proc/sysvipc. */
#include "workloads.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { PASSES = 4, LARGEST_READ = 1 << 20 };

/* Requires the listing to hold IDs 0, step, 2 * step and so on, and returns its length. */
static long check_rows(const char *path, long rows, long step) {
    FILE *listing = fopen(path, "r");
    char line[512];
    CHECK(listing != NULL && fgets(line, sizeof line, listing) != NULL);
    for (long row = 0, id; row < rows; row++) {
        CHECK(fgets(line, sizeof line, listing) != NULL);
        CHECK(sscanf(line, "%*d %ld", &id) == 1 && id == row * step);
    }
    long length = ftell(listing);
    CHECK(fgetc(listing) == EOF && fclose(listing) == 0);
    return length;
}

static long read_whole(const char *path, size_t read_size) {
    static char buffer[LARGEST_READ];
    int listing = open(path, O_RDONLY);
    CHECK(listing >= 0 && read_size <= sizeof buffer);
    long length = 0;
    for (ssize_t got; (got = read(listing, buffer, read_size)) != 0; length += got) CHECK(got > 0);
    CHECK(close(listing) == 0);
    return length;
}

static struct cost time_listings(const char *path, long length, size_t read_size) {
    CHECK(read_whole(path, read_size) == length); /* Faults the buffer in. */
    struct cost start = start_clocks();
    for (int pass = 0; pass < PASSES; pass++) CHECK(read_whole(path, read_size) == length);
    return stop_clocks(start);
}

/* One operation is one row. */
void listing_full(char **arguments) {
    bool segments = choice(arguments[0], "sem", "shm");
    const char *path = segments ? "/proc/sysvipc/shm" : "/proc/sysvipc/sem";
    long rows = number(arguments[1]);
    if (segments) {
        set_kernel_number("shmmni", rows);
        for (long row = 0; row < rows; row++) new_segment(1);
    } else {
        create_keyed_sets(rows);
    }
    long length = check_rows(path, rows, 1);
    report_cost(time_listings(path, length, number(arguments[2])), PASSES * rows);
}

/* Two segments, at index 0 and at INDEX. One operation is one listing. */
void listing_gap(char **arguments) {
    const char *path = "/proc/sysvipc/shm";
    long index = number(arguments[0]);
    new_segment(1);
    set_kernel_number("shm_next_id", index);
    new_segment(1);
    report_cost(time_listings(path, check_rows(path, 2, index), 4096), PASSES);
}
