/* The workloads. main.c names each one's arguments. */
#pragma once

#include "harness.h"

typedef void workload(char **arguments);

/* semaphores.c */
workload semop_alone, semop_lock, semop_round_trip, semop_death, semop_depth;

/* messages.c */
workload message_alone, message_stream, message_round_trip, message_by_type, message_paced;
int *new_queues(long count);
void send_message(int queue, long type, long serial, size_t size);
void expect_message(int queue, long type, long serial, size_t size);

/* keys.c */
workload key_create, key_look_up, key_worst, key_new_process, key_first_call, key_scale, key_call;
void create_keyed_sets(long count);

/* segments.c */
workload segment_cycle;
int new_segment(size_t size);

/* listing.c */
workload listing_full, listing_gap;

/* processes.c */
workload bare_system_call, kernel_closed, preload_cost, library_loaded, do_nothing, fakeroot_chmod;

/* stores.c */
workload stored_lines;
