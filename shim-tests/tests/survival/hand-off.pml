/* Sleeping, alerting, hand-off and withdrawal on one semaphore. The names are those of
 * src/core/waiting and src/core/sem. A message is handed over by the same `serve`.
 *
 * Each of the WAKERS posts once, and may be killed at any step, also while it recovers another.
 * If HOLDER is 1, the first takes its post back in the same call, with SEM_UNDO. Its death may flag
 * its robust word, or leave only its lease to tell. Each of the SLEEPERS takes one post, and may be
 * signalled.
 *
 * A list has one sentry here, besides a sleeper that is being served. Memory is sequentially
 * consistent. Stopped threads, killed sleepers and who is served first are not modelled.
 *
 * A timed look would hide a lost wake-up. So no half second need ever pass, unless a waker died
 * inside its call or without a flag, or a sleeper left while there was a holder. Then one does.
 *
 * Each FAULT_ macro plants one mistake, which the check must find. */

#define THREADS (WAKERS + SLEEPERS)
#define NOBODY 254
#define ACCEPTED 255
#define VALUE 0
#define ADJUSTMENT 1
#define RARE 0
#define REGULAR 1
#define SOON 2

mtype = { Empty, Waiting, Served };

typedef Thread {
    /* The journal, and who recovers it while its writer is dead. */
    byte length, place[2], old[2], recoverer = NOBODY;
    /* The wait slot. Its state, number and waker are one word. */
    mtype state = Empty;
    byte number, waker = NOBODY, offer = NOBODY, promise;
    bool is_sentry, is_due;
    /* Whether its futex has changed since it last read that. */
    bool is_rung;
    /* The number in its entry on the list of sleepers. */
    byte listed;
    /* What the kernel knows. */
    bool is_dead, is_flagged, is_asleep, is_watching, is_timed_out
};

Thread thread[THREADS];
byte field[2], lock = NOBODY;
bool may_run = true;

/* The observer's books. */
byte posts, takings;
bool may_take_a_look;

#define me _pid
#define own thread[_pid]
#define all_sleepers(s) for (s : WAKERS .. (THREADS - 1))
#define when(condition, action) if :: condition -> action :: else fi
#define is_waiting(t) (thread[t].state == Waiting && thread[t].number == thread[t].listed)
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
    when(to_wake != NOBODY, wake(to_wake); to_wake = NOBODY)
}

inline alert(t, level) {
    step();
    thread[t].is_sentry = true;
    step();
#ifdef FAULT_PROMISE_BEFORE_WAKE
    when(thread[t].promise < level, thread[t].promise = SOON; wake(t))
#else
    when(thread[t].promise < level, wake(t); step(); thread[t].promise = SOON)
#endif
}

inline alert_sentry(level, except) {
    all_sleepers(other) {
        if
        :: other != except && is_waiting(other) ->
            alert(other, level);
#ifdef FAULT_SENTRY_NOT_CHECKED_AGAIN
            break
#else
            when(is_waiting(other), break)
#endif
        :: else
        fi
    };
    other = 0
}

inline serve(t) {
#ifndef FAULT_SERVED_WITHOUT_ALERT
    alert(t, REGULAR);
#endif
    own.offer = t;
    step();
    if
#ifdef FAULT_NO_NUMBER
    :: thread[t].state == Waiting ->
#else
    :: is_waiting(t) ->
#endif
        thread[t].state = Served;
        thread[t].waker = me;
        commit(me);
        own.offer = NOBODY;
        wake_now();
        to_wake = t
    :: else ->
        own.offer = NOBODY;
#ifdef FAULT_REFUSAL_KEPT
        commit(me)
#else
        roll_back(me)
#endif
    fi
}

inline serve_all() {
    all_sleepers(s) {
        if
        :: field[VALUE] > 0 && is_waiting(s) && thread[s].is_due ->
            alert_sentry(REGULAR, s);
            set(VALUE, field[VALUE] - 1);
            serve(s)
        :: else
        fi
    };
    s = 0
}

inline catch_up() {
    do
    :: serve_all();
        when(!field[ADJUSTMENT] || !thread[0].is_dead, break);
        alert_sentry(REGULAR, NOBODY);
        set(VALUE, field[VALUE] + 1);
        set(ADJUSTMENT, 0);
        commit(me)
    od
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
    when(own.state == Served && thread[own.waker].offer == me, thread[own.waker].offer = ACCEPTED)
#endif
}

inline look_at_object() {
    acquire();
    catch_up();
    step();
    has_holder = field[ADJUSTMENT];
    own.is_watching = has_holder && !thread[0].is_dead;
    when(has_holder, alert_sentry(REGULAR, NOBODY));
    release()
}

inline look() {
    must_look = false;
    attention = (attention == SOON -> REGULAR : RARE);
#ifndef FAULT_PROMISE_LOWERED_AFTER_LOOK
    step();
    own.promise = attention;
#endif
    step();
    own.is_sentry = false;
    look_at_object();
    step();
#ifdef FAULT_PROMISE_LOWERED_AFTER_LOOK
    own.promise = attention;
#endif
    if
#ifndef FAULT_LATE_PROMISE_IGNORED
    :: own.promise == SOON -> attention = SOON
#endif
    :: else ->
#ifndef FAULT_SENTRY_KEEPS_NO_WATCH
        /* A death that cannot be watched for is polled for. */
        when(own.is_sentry && has_holder,
            attention = (own.is_watching -> REGULAR : SOON); step(); own.promise = REGULAR);
#endif
        skip
    fi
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
    /* Whether something will end this sleep by itself. */
    if
    :: own.is_asleep && attention != RARE -> own.is_timed_out = true
    :: own.is_asleep -> is_signalled = true
    :: !own.is_asleep || attention != SOON
    fi;
    step();
    !own.is_asleep || is_signalled || (own.is_timed_out && attention != RARE);
    must_look = own.is_asleep && own.is_timed_out;
    own.is_asleep = false;
    own.is_timed_out = false;
    when(is_told, step(); tell_a_watcher())
}

inline sleep() {
    step();
    own.is_rung = false;
#ifndef FAULT_EARLY_ALERT_IGNORED
    when(own.is_sentry, attention = SOON);
#endif
    do
    :: step();
        when(own.is_rung, attention = SOON; own.is_rung = false);
        step();
        if
        :: own.state != Waiting -> break
        :: own.state == Waiting && is_signalled && !has_holder && !own.is_sentry -> break
        :: own.state == Waiting && !is_signalled && !must_look && !is_told -> doze()
        :: else -> look(); when(is_signalled, break)
        fi
    od;
    withdraw();
#ifndef FAULT_SENTRY_LEAVES_WITHOUT_LOOK
    when(own.state != Served && own.is_sentry, look_at_object());
#endif
    may_take_a_look = may_take_a_look || field[ADJUSTMENT]
}

/* The cast. */

#define LOCALS byte to_wake = NOBODY, other, s; bool flag

active [WAKERS] proctype poster() {
    LOCALS;
    atomic {
        acquire();
        catch_up();
        if
        :: me < HOLDER ->
#ifdef FAULT_NEW_HOLDER_NOT_ANNOUNCED
            alert_sentry(REGULAR, NOBODY);
#else
            alert_sentry(SOON, NOBODY);
#endif
            set(ADJUSTMENT, 1)
        :: else ->
#ifndef FAULT_NO_ALERT
            alert_sentry(REGULAR, NOBODY);
#endif
            set(VALUE, field[VALUE] + 1)
        fi;
        commit(me);
        posts++;
        serve_all();
        release();
        if
        :: goto done
        :: me < HOLDER -> step(); goto flagged
        fi;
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
        to_wake = NOBODY; other = 0; s = 0; flag = false;
done:
        skip
    }
}

active [SLEEPERS] proctype sleeper() {
    LOCALS;
    byte attention;
    bool must_look, has_holder, is_signalled;
    atomic {
        do
        :: acquire();
            catch_up();
            when(field[VALUE] > 0, field[VALUE]--; takings++; release(); goto done);
            /* Only its first wait may begin by yielding, during which it is not due. */
            if
            :: own.is_due = true
            :: own.number == 0
            fi;
            has_holder = field[ADJUSTMENT];
            attention = (has_holder -> SOON : REGULAR);
            own.is_sentry = false;
            own.promise = attention;
            begin_wait();
            own.listed = own.number;
            release();
            when(own.is_due, break);
            step();
            if
            :: own.is_due = true; step()
            :: skip
            fi;
            if
            :: field[VALUE] > 0 -> withdraw(); when(own.state == Served, break)
#ifdef FAULT_YIELDER_LEAVES_WITHOUT_LOOK
            :: withdraw(); when(own.state == Served, break); goto done
#endif
            :: own.is_due = true;
#ifndef FAULT_NO_LOOK_AFTER_YIELDING
                attention = SOON;
                must_look = true;
#endif
                break
            fi
        od;
        sleep();
        takings = takings + (own.state == Served);
        attention = RARE; must_look = false; has_holder = false; is_signalled = false;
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
