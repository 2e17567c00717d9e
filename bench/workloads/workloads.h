/* The workloads. main.c names each one's arguments. */
#pragma once

#include "harness.h"

typedef void workload(char **arguments);

/* semaphores.c */
workload semop_alone, semop_lock, semop_round_trip, semop_ring, semop_death, semop_depth;
int new_set(int size);
void change(int set, int semaphore, int by, int flags);

/* messages.c */
workload message_alone, message_stream, message_round_trip, message_by_type, message_paced;
workload message_relay;
int *new_queues(long count);
void send_message(int queue, long type, long serial, size_t size);
void expect_message(int queue, long type, long serial, size_t size);

/* keys.c */
workload key_create, key_look_up, key_worst, key_new_process, key_first_call, key_scale, key_call;
workload key_spawn, key_find;
void create_keyed_sets(long count);

/* segments.c */
workload segment_cycle;
int new_segment(size_t size);

/* contention.c */
workload array_lock, held_lock, accept_lock, reader_writer_lock, barrier;

/* crowds.c */
workload crowd_of_sleepers, crowd_of_holders, crowd_of_attachers, crowd_of_attachments;
workload crowd_at_a_barrier, idle_sleepers, do_nothing_for_ever;

/* leftovers.c */
workload after_undo, after_depth;

/* listing.c */
workload listing_full, listing_gap;

/* processes.c */
workload bare_system_call, kernel_closed, preload_cost, library_loaded, do_nothing, fakeroot_chmod;

/* stores.c */
workload stored_lines;

/* tracing.c */
workload empty_traced_call;
