/* Sleeping, hand-off and withdrawal on one semaphore. The names are those of src/core/wait and
 * src/core/sem. A message is handed over by the same `serve`.
 *
 * Each of the WAKERS posts once, and may be killed at any step, also while it recovers another.
 * If HOLDER is 1, the first starts as the holder of a SEM_UNDO lock, and either releases that or
 * ends with it. Its death may flag its robust word, or leave only its lease to tell. Each of the
 * SLEEPERS takes one post, and may be signalled.
 *
 * Memory is sequentially consistent. Stopped threads and who is served first are not modelled.
 *
 * A periodic look would hide a lost wake-up. So a sleeper's timer runs out only if a waker died
 * inside its call or without a flag.
 *
 * Each FAULT_ macro plants one mistake, which the check must find. */

#define THREADS (WAKERS + SLEEPERS)
#define NOBODY 254
#define ACCEPTED 255
#define VALUE 0
#define ADJUSTMENT 1
#define WAKE_UPS 2

mtype = { Empty, Waiting, Performed, Retry };

typedef Thread {
    /* The journal, and who recovers it while its writer is dead. */
    byte length, place[3], old[3], recoverer = NOBODY;
    /* The wait slot. Its state, number and waker are one word. */
    mtype state = Empty;
    byte number, waker = NOBODY, offer = NOBODY;
    /* Whether its futex has changed since it last read that. */
    bool is_rung;
    /* The number in its entry on the wait queue. */
    byte listed;
    /* What the kernel knows. */
    bool is_dead, is_flagged, is_asleep, is_watching, is_timed_out
};

Thread thread[THREADS];
byte field[3], lock = NOBODY;
/* Whether the quiet interval holds nothing but zero. No journal covers it. */
bool is_narrowed;
bool may_run;

/* The observer's books. */
byte posts = HOLDER, takings;
bool may_take_a_look;

#define me _pid
#define own thread[_pid]
#define all_sleepers(s) for (s : WAKERS .. (THREADS - 1))
#define when(condition, action) if :: condition -> action :: else fi
#define is_waiting(t) (thread[t].state == Waiting && thread[t].number == thread[t].listed)
#define is_served(t) (thread[t].state == Performed || thread[t].state == Retry)
#define is_told (own.is_watching && thread[0].is_flagged)

/* A thread's code is atomic but for these steps. One comes before each access to shared memory that
 * can race with a thread that lacks the lock, or that a kill can tell from the one before. */
inline step() {
    may_run = false;
    if
    :: may_run
    :: may_run && me < WAKERS -> goto killed
    fi
}

/* Transactions and locks. */

inline set(which, value) {
    step();
    own.place[own.length] = which;
    own.old[own.length] = field[which];
    own.length++;
    field[which] = value
}

inline forget_last(t) {
    thread[t].length--;
    thread[t].place[thread[t].length] = 0;
    thread[t].old[thread[t].length] = 0
}

inline undo_last(t) {
    field[thread[t].place[thread[t].length - 1]] = thread[t].old[thread[t].length - 1];
    forget_last(t)
}

inline commit(t) {
    step();
    do
    :: thread[t].length > 0 -> forget_last(t)
    :: else -> break
    od
}

inline roll_back(t) {
    do
    :: thread[t].length > 0 -> step(); undo_last(t)
    :: else -> break
    od
}

#define shows_outcome(t) (thread[t].offer < THREADS && thread[thread[t].offer].waker == t)

inline recover(t) {
#ifdef FAULT_RECEIPT_READ_BEFORE_STATE
    flag = thread[t].offer == ACCEPTED;
    step();
    flag = flag || shows_outcome(t);
#else
    flag = shows_outcome(t);
    step();
    flag = flag || thread[t].offer == ACCEPTED;
#endif
    when(flag, flag = false; commit(t));
    roll_back(t)
}

inline acquire() {
    step();
    do
    :: lock == NOBODY -> lock = me; break
    :: lock != NOBODY && thread[lock].is_dead &&
            (thread[lock].recoverer == NOBODY || thread[thread[lock].recoverer].is_dead) ->
        other = lock;
        thread[other].recoverer = me;
        recover(other);
        thread[other].recoverer = NOBODY;
        step();
        when(lock == other, lock = me; break)
    od;
    other = 0
}

inline release() {
    step();
    lock = NOBODY;
    wake_now()
}

/* The waker's side. */

inline wake(t) {
    step();
    thread[t].is_rung = true;
    thread[t].is_asleep = false
}

inline wake_now() {
    all_sleepers(other) { when(to_wake & (1 << other), wake(other)) };
    to_wake = 0;
    other = 0
}

inline serve(t, outcome) {
    own.offer = t;
    step();
    if
#ifdef FAULT_NO_NUMBER
    :: thread[t].state == Waiting ->
#else
    :: is_waiting(t) ->
#endif
        thread[t].state = outcome;
        thread[t].waker = me;
        commit(me);
        own.offer = NOBODY;
        to_wake = to_wake | (1 << t)
    :: else ->
        own.offer = NOBODY;
#ifdef FAULT_REFUSAL_KEPT
        commit(me)
#else
        roll_back(me)
#endif
    fi
}

inline update_queue() {
#ifdef FAULT_DUTY_CLEARED_FIRST
    step();
    field[WAKE_UPS] = 0;
#endif
    all_sleepers(s) {
        if
        :: field[VALUE] > 0 && is_waiting(s) ->
            /* A waiter that is not asleep yet may be told to try again. */
            if
            :: set(VALUE, field[VALUE] - 1); serve(s, Performed)
            :: !thread[s].is_asleep && thread[s].number == 1 -> serve(s, Retry)
            fi
        :: else
        fi
    };
    s = 0;
    step();
    is_narrowed = field[VALUE] == 0;
    step();
    field[WAKE_UPS] = 0
}

inline catch_up() {
    when(field[WAKE_UPS], update_queue());
    if
    :: field[ADJUSTMENT] && thread[0].is_dead ->
#ifndef FAULT_UNDO_WITHOUT_DUTY
        step();
        field[WAKE_UPS] = 1;
#endif
        set(VALUE, field[VALUE] + 1);
        set(ADJUSTMENT, 0);
        commit(me);
        update_queue()
    :: else
    fi
}

/* The sleeper's side. */

inline begin_wait() {
    own.number++;
    own.state = Waiting;
    own.waker = NOBODY
}

inline withdraw() {
    step();
#ifdef FAULT_WITHDRAWAL_NOT_ATOMIC
    when(own.state == Waiting, step(); own.state = Empty)
#else
    when(own.state == Waiting, own.state = Empty)
#endif
}

inline leave_receipt() {
    step();
#ifndef FAULT_NO_RECEIPT
    when(is_served(me) && thread[own.waker].offer == me, thread[own.waker].offer = ACCEPTED)
#endif
}

/* A death that cannot be watched for is polled for. */
inline watch() {
    own.is_watching = field[ADJUSTMENT] && !thread[0].is_flagged;
    is_polling = field[ADJUSTMENT] && !own.is_watching
}

inline look() {
    must_look = false;
    step();
    flag = field[ADJUSTMENT] && thread[0].is_dead;
    step();
    watch();
    step();
    flag = flag || field[WAKE_UPS];
    step();
#ifndef FAULT_LOOK_IGNORES_LOCK
    flag = flag || lock != NOBODY;
#endif
    when(flag, flag = false; acquire(); catch_up(); step(); watch(); release())
}

/* The kernel wakes one of those who watch a robust word. */
inline tell_a_watcher() {
    if
    :: thread[WAKERS].is_asleep && thread[WAKERS].is_watching -> thread[WAKERS].is_asleep = false
    :: thread[THREADS - 1].is_asleep && thread[THREADS - 1].is_watching ->
        thread[THREADS - 1].is_asleep = false
    :: else
    fi
}

inline doze() {
    step();
#ifdef FAULT_FUTEX_READ_LAST
    own.is_rung = false;
#endif
    own.is_asleep = !own.is_rung && !is_told;
    /* This chooses whether something will end the sleep by itself. */
    if
    :: own.is_asleep && is_polling -> own.is_timed_out = true
    :: own.is_asleep -> is_signalled = true
    :: !own.is_asleep || !is_polling
    fi;
    step();
    !own.is_asleep || is_signalled || own.is_timed_out;
    must_look = own.is_asleep && own.is_timed_out;
    own.is_asleep = false;
    own.is_timed_out = false
}

inline sleep() {
    do
    :: step();
        own.is_rung = false;
        step();
#ifdef FAULT_NEWS_NOT_PASSED_ON
        when(is_told, must_look = true);
#else
        when(is_told, must_look = true; tell_a_watcher());
#endif
        step();
        if
        :: own.state != Waiting || is_signalled -> break
        :: own.state == Waiting && !is_signalled && must_look -> look()
        :: else -> doze()
        fi
    od;
    withdraw()
}

/* The cast. */

#define LOCALS byte to_wake, other, s; bool flag

active [WAKERS] proctype poster() {
    LOCALS;
    atomic {
        may_run;
        if
        :: me < HOLDER -> step(); goto flagged
        :: skip
        fi;
        acquire();
        catch_up();
        when(me < HOLDER, set(ADJUSTMENT, 0));
        set(VALUE, field[VALUE] + 1);
        if
        :: is_narrowed ->
#ifndef FAULT_NO_DUTY
            set(WAKE_UPS, 1);
#endif
            commit(me);
            posts = posts + (me >= HOLDER);
            update_queue()
        :: else ->
            commit(me);
            posts = posts + (me >= HOLDER)
        fi;
        release();
        goto done;
killed:
        may_take_a_look = true;
        if
        :: me < HOLDER ->
flagged:
            own.is_flagged = true;
            tell_a_watcher()
        :: skip
        fi;
        own.is_dead = true;
        to_wake = 0; other = 0; s = 0; flag = false;
done:
        skip
    }
}

active [SLEEPERS] proctype sleeper() {
    LOCALS;
    bool must_look, is_polling, is_signalled;
    atomic {
        may_run;
        do
        :: acquire();
            catch_up();
            when(field[VALUE] > 0, field[VALUE]--; takings++; release(); goto done);
#ifndef FAULT_NO_NARROWING
            is_narrowed = true;
#endif
#ifndef FAULT_HOLDER_NOT_WATCHED
            watch();
#endif
            leave_receipt();
            begin_wait();
            own.listed = own.number;
            release();
            sleep();
            when(own.state != Retry || is_signalled, break)
        od;
        takings = takings + (own.state == Performed);
        must_look = false; is_polling = false; is_signalled = false;
        own.is_watching = false;
        /* It goes on to wait for something else, which must get no outcome from here. */
        leave_receipt();
        step();
        begin_wait();
        withdraw();
        assert(own.state == Empty);
killed:
done:
        skip
    }
}

active proctype scheduler() {
    field[ADJUSTMENT] = HOLDER;
    do
    :: d_step { !may_run -> may_run = true }
    od
}

/* When nothing can move, nobody may sleep through what it waits for, and the books must balance. */
active proctype observer() {
    byte s;
    atomic {
        timeout;
        all_sleepers(s) { thread[s].is_timed_out = thread[s].is_asleep && may_take_a_look }
    };
    atomic {
        timeout;
        do
        :: lock != NOBODY && thread[lock].length > 0 &&
                thread[lock].offer != ACCEPTED && !shows_outcome(lock) -> undo_last(lock)
        :: else -> break
        od;
        assert(lock == NOBODY || thread[lock].is_dead);
        assert(field[VALUE] + field[ADJUSTMENT] + takings == posts);
        all_sleepers(s) {
            assert(thread[s].is_asleep == (thread[s].state == Waiting));
            assert(!thread[s].is_asleep ||
                (field[VALUE] == 0 && !(field[ADJUSTMENT] && thread[0].is_dead)))
        }
    }
}
