/* System V workloads against plain libc, so that one binary runs on the kernel and on the shim.
 *
 * Each checks its result and prints one `metric value` pair a line. They leave their objects
 * behind and set kernel.* values, so run them only in a fresh IPC namespace, as the driver does.
 */
#include "workloads.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    workload *run;
    const char *parameters[5]; /* Ends with NULL. */
} workloads[] = {
    {"semop-alone", semop_alone, {"plain|undo", "CALLS"}},
    {"semop-lock", semop_lock, {"PROCESSES", "LOCKINGS"}},
    {"semop-round-trip", semop_round_trip, {"any|one-cpu|two-cpus", "TRIPS"}},
    {"semop-ring", semop_ring, {"PROCESSES", "HOPS"}},
    {"semop-death", semop_death, {"DEATHS"}},
    {"semop-depth", semop_depth, {"ID", "CALLS"}},
    {"array-lock", array_lock, {"PROCESSES", "LOCKINGS"}},
    {"held-lock", held_lock, {"PROCESSES", "NANOSECONDS", "LOCKINGS"}},
    {"accept-lock", accept_lock, {"PROCESSES", "PER_SECOND", "REQUESTS"}},
    {"reader-writer-lock", reader_writer_lock, {"PROCESSES", "NANOSECONDS", "LOCKINGS"}},
    {"barrier", barrier, {"PROCESSES", "PASSES"}},
    {"idle-sleepers", idle_sleepers, {"PROCESSES", "SECONDS"}},
    {"message-alone", message_alone, {"PROCESSES", "MESSAGES"}},
    {"message-stream", message_stream, {"QUEUES", "SENDERS_PER_QUEUE", "BYTES", "MESSAGES"}},
    {"message-round-trip", message_round_trip, {"any|one-cpu|two-cpus", "TRIPS"}},
    {"message-by-type", message_by_type, {"MESSAGES_AHEAD", "MESSAGES"}},
    {"message-relay", message_relay, {"PROCESSES", "HOPS"}},
    {"message-paced", message_paced, {"PER_SECOND", "MESSAGES"}},
    {"key-create", key_create, {"KEYS"}},
    {"key-look-up", key_look_up, {"KEYS", "CALLS"}},
    {"key-worst", key_worst, {"KEYS"}},
    {"key-new-process", key_new_process, {"KEYS", "PROCESSES"}},
    {"key-first-call", key_first_call, {"KEYS", "PROCESSES"}},
    {"key-scale", key_scale, {"sequential|scattered", "KEYS", "LOOK_UPS"}},
    {"key-call", key_call, {"KEY", "DESCRIPTOR"}},
    {"key-spawn", key_spawn, {"PROCESSES"}},
    {"key-find", key_find, {"KEY"}},
    {"segment-cycle", segment_cycle, {"BYTES", "SEGMENTS"}},
    {"crowd-of-sleepers", crowd_of_sleepers, {"PROCESSES", "CALLS"}},
    {"crowd-at-a-barrier", crowd_at_a_barrier, {"PROCESSES", "CALLS"}},
    {"crowd-of-holders", crowd_of_holders, {"PROCESSES", "CALLS"}},
    {"crowd-of-attachers", crowd_of_attachers, {"PROCESSES", "CALLS"}},
    {"crowd-of-attachments", crowd_of_attachments, {"ATTACHMENTS", "MAPPINGS"}},
    {"after-undo", after_undo, {"SEMAPHORES", "CALLS"}},
    {"after-depth", after_depth, {"lowest|except", "PAST_DEPTH", "MESSAGES"}},
    {"listing-full", listing_full, {"sem|shm", "OBJECTS", "READ_BYTES"}},
    {"listing-gap", listing_gap, {"INDEX"}},
    {"bare-system-call", bare_system_call, {"CALLS"}},
    {"empty-traced-call", empty_traced_call, {"CALLS"}},
    {"kernel-closed", kernel_closed, {NULL}},
    {"preload-cost", preload_cost, {"EMPTY_LIBRARY", "ROUNDS"}},
    {"library-loaded", library_loaded, {"yes|no", "LIBRARY"}},
    {"do-nothing", do_nothing, {NULL}},
    {"do-nothing-for-ever", do_nothing_for_ever, {NULL}},
    {"fakeroot-chmod", fakeroot_chmod, {"DIRECTORY", "FILES"}},
    {"stored-lines", stored_lines, {"PROCESSES", "MESSAGES_EACH"}},
};

static size_t parameter_count(size_t index) {
    size_t count = 0;
    while (workloads[index].parameters[count] != NULL) count++;
    return count;
}

int main(int argc, char **argv) {
    for (size_t index = 0; index < COUNT(workloads); index++) {
        if ((size_t)argc == 2 + parameter_count(index) && !strcmp(argv[1], workloads[index].name)) {
            workloads[index].run(argv + 2);
            return 0;
        }
    }
    fputs("usage, in a fresh IPC namespace:\n", stderr);
    for (size_t index = 0; index < COUNT(workloads); index++) {
        fprintf(stderr, "  workloads %s", workloads[index].name);
        for (size_t parameter = 0; parameter < parameter_count(index); parameter++)
            fprintf(stderr, " %s", workloads[index].parameters[parameter]);
        fputc('\n', stderr);
    }
    return 2;
}
