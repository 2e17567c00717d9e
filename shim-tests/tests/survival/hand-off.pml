/* Sleeping, waking, hand-off and withdrawal, as format 1 did them, on one semaphore. Today's code
 * also has sentries, leases and due times, which are not modelled.
 * A message is handed over by the same `serve`.
 *
 * Each waker posts once, and may be killed between any two steps, also while it recovers another.
 * Each sleeper takes one post, and may be signalled at any time. Every statement is one access to
 * shared memory, in a sequentially consistent order. Who is served first is not modelled.
 *
 * A sleeper's timed poll would hide a lost wake-up. Here it polls only once after each death.
 *
 * Each FAULT_ macro plants one mistake, which the check must find. */

#define THREADS (WAKERS + SLEEPERS)
#define NOBODY 254
#define RECEIPT 255
#define VALUE 0
#define NEWS 1
#define me _pid
#define all_sleepers(s) for (s : WAKERS .. (THREADS - 1))

mtype = { Empty, Waiting, Served };

typedef Thread {
    /* The journal. */
    byte length, place[2], old[2], offer = NOBODY;
    /* The seat. Its state, ticket and waker are one word. */
    mtype state = Empty;
    byte ticket, waker = NOBODY, bell;
    /* The ticket in the thread's entry among the semaphore's sleepers. */
    byte listed;
    /* Who holds the slot of a dead thread to repair it. */
    byte undertaker = NOBODY;
    bool is_dead, is_signalled, is_asleep
};

Thread thread[THREADS];
byte field[2], lock = NOBODY;

/* The observer's books. */
byte posts, takings, deaths;

#define is_gone(t) (t == NOBODY || thread[t].is_dead)
#define is_waiting(t, which) (thread[t].state == Waiting && thread[t].ticket == which)

inline set(which, value) {
    d_step {
        thread[me].place[thread[me].length] = which;
        thread[me].old[thread[me].length] = field[which];
        thread[me].length++
    };
    field[which] = value
}

inline commit() { thread[me].length = 0 }

inline roll_back(t) {
    do
    :: thread[t].length > 0 ->
        field[thread[t].place[thread[t].length - 1]] = thread[t].old[thread[t].length - 1];
        thread[t].length--
    :: else -> break
    od
}

inline recover(t) {
    other = thread[t].offer;
#ifdef FAULT_RECEIPT_READ_BEFORE_SEAT
    flag = other == RECEIPT || (other < THREADS && thread[other].waker == t);
#else
    flag = other < THREADS && thread[other].waker == t;
    flag = flag || thread[t].offer == RECEIPT;
#endif
    if
    :: flag -> thread[t].length = 0
    :: else
    fi;
    d_step { thread[t].offer = NOBODY; flag = false; other = 0 };
    roll_back(t)
}

inline acquire() {
    do
    :: d_step { lock == NOBODY -> lock = me }; break
    :: d_step {
            lock != NOBODY && thread[lock].is_dead && is_gone(thread[lock].undertaker) ->
            holder = lock;
            thread[holder].undertaker = me
        };
        recover(holder);
        thread[holder].undertaker = NOBODY;
        if
        :: d_step { lock == holder -> lock = me; holder = 0 }; break
        :: d_step { lock != holder -> holder = 0 }
        fi
    od
}

inline ring(t) {
    thread[t].bell++;
    thread[t].is_asleep = false
}

inline ring_now() {
    if
    :: to_ring != NOBODY -> ring(to_ring); to_ring = NOBODY
    :: else
    fi
}

inline release() {
    lock = NOBODY;
    ring_now()
}

inline serve(t) {
    thread[me].offer = t;
    d_step {
#ifdef FAULT_NO_TICKET
        flag = thread[t].state == Waiting;
#else
        flag = is_waiting(t, thread[t].listed);
#endif
        if
        :: flag -> thread[t].state = Served; thread[t].waker = me
        :: else
        fi
    };
    if
    :: flag -> commit(); thread[me].offer = NOBODY; ring_now(); to_ring = t; flag = false
    :: else ->
        thread[me].offer = NOBODY;
#ifdef FAULT_REFUSAL_KEPT
        commit()
#else
        roll_back(me)
#endif
    fi
}

inline spread_news() {
    if
    :: field[NEWS] ->
        all_sleepers(s) {
            if
            :: field[VALUE] > 0 && is_waiting(s, thread[s].listed) ->
                set(VALUE, field[VALUE] - 1);
                serve(s)
            :: else
            fi
        };
        s = 0;
        set(NEWS, false);
        commit()
    :: else
    fi
}

inline sit() {
    d_step { thread[me].ticket++; thread[me].state = Waiting; thread[me].waker = NOBODY }
}

/* Leaves `flag` set if a waker came first. */
inline withdraw() {
#ifdef FAULT_WITHDRAWAL_NOT_ATOMIC
    if
#else
    d_step { if
#endif
    :: thread[me].state == Waiting -> thread[me].state = Empty
    :: else
    fi
#ifndef FAULT_WITHDRAWAL_NOT_ATOMIC
    }
#endif
    ;
    d_step {
        flag = thread[me].state == Served;
#ifndef FAULT_NO_RECEIPT
        if
        :: flag && thread[thread[me].waker].offer == me -> thread[thread[me].waker].offer = RECEIPT
        :: else
        fi
#endif
    }
}

inline sleep() {
    do
    :: bell = thread[me].bell;
        if
        :: thread[me].state != Waiting -> break
        :: else
        fi;
        if
        :: thread[me].is_signalled -> break
        :: else
        fi;
#ifdef FAULT_BELL_READ_LAST
        bell = thread[me].bell;
#endif
        d_step { thread[me].is_asleep = thread[me].bell == bell; bell = 0 };
        if
        :: !thread[me].is_asleep
#ifndef FAULT_NO_POLL
        :: d_step { polls < deaths -> polls = deaths; thread[me].is_asleep = false };
            acquire();
            spread_news();
            release()
#endif
        fi
    od;
    bell = 0;
    withdraw()
}

#define LOCALS byte to_ring = NOBODY, holder, other, s; bool flag

active [WAKERS] proctype poster() provided (!thread[me].is_dead) {
    LOCALS;
    acquire();
    spread_news();
    set(VALUE, field[VALUE] + 1);
#ifdef FAULT_NEWS_AFTER_COMMIT
    d_step { commit(); posts++ };
    field[NEWS] = true;
#else
    set(NEWS, true);
    d_step { commit(); posts++ };
#endif
    spread_news();
    release()
}

active [SLEEPERS] proctype sleeper() {
    LOCALS;
    byte bell, polls;
    acquire();
    spread_news();
    if
    :: field[VALUE] > 0 -> d_step { field[VALUE]--; takings++ }; release()
    :: else ->
        sit();
        thread[me].listed = thread[me].ticket;
        release();
        sleep();
        d_step { takings = takings + flag; flag = false };
        /* It goes on to wait for something else, which must get no verdict from here. */
        sit();
        withdraw();
        assert(!flag)
    fi
}

active [WAKERS] proctype killer() {
    if
    :: d_step { thread[me - THREADS].is_dead = true; deaths++ }
    :: skip
    fi
}

/* A handler runs on the sleeper's own thread, so nothing of the sleeper's comes between. */
active [SLEEPERS] proctype signal() {
    if
    :: d_step {
            thread[me - THREADS].is_signalled = true;
#ifndef FAULT_SIGNAL_WITHOUT_RING
            thread[me - THREADS].bell++;
#endif
            thread[me - THREADS].is_asleep = false
        }
    :: skip
    fi
}

/* When nothing can move, nobody may sleep through what it waits for, and the books must balance. */
active proctype observer() {
    byte s;
    timeout;
    d_step {
        all_sleepers(s) {
            assert(thread[s].state != Waiting || thread[s].is_asleep);
            if
            :: thread[s].is_asleep ->
                assert(thread[s].state == Waiting && !thread[s].is_signalled && field[VALUE] == 0)
            :: else
            fi
        };
        if
        :: lock != NOBODY ->
            assert(thread[lock].is_dead);
            s = thread[lock].offer;
            if
            :: s == RECEIPT || (s < THREADS && thread[s].waker == lock)
            :: else -> roll_back(lock)
            fi
        :: else
        fi;
        assert(field[VALUE] + takings == posts)
    }
}
