/* The process's thread pool.

   It runs one job at a time. The caller offers seats, and starts on the tasks. A worker that takes a seat
   claims tasks from the same counter, and its seat's number is its `worker`. When the tasks run out the free
   seats are withdrawn, so the caller never waits for a worker that is asleep or late.
   Another runtime's workers may stand in for ours, as guests: see openmp.h. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "openmp.h"
#include "qcc_runtime.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>

enum {
    SPIN_NANOSECONDS = 80000, /* outlasts the gap between two calls from Python */
    SPINS_PER_LOOK = 64,      /* at the clock */
    WAKES_PER_THREAD = 2,     /* waking costs microseconds, so those who wake pass it on */
    MAX_HELPERS = 4095,
    WORKER_STACK_BYTES = 8 << 20,
};

/* `seats` counts the free ones in its high half, and the taken ones in its low half. */
#define FREE_SEAT ((uint64_t)1 << 32)
#define TAKEN_SEATS (FREE_SEAT - 1)

static struct {
    _Alignas(64) _Atomic uint64_t seats;
    qcc_task run;
    void *closure;
    int64_t count, helpers, guests;
    _Alignas(64) _Atomic int64_t next_task;
    _Alignas(64) _Atomic int64_t started, asleep;
    sem_t alarm;
    _Alignas(64) atomic_int busy;
    int has_alarm;
} pool;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Whoever lowers the count of sleepers owes the alarm one post. */
static int claim_sleeper(void) {
    int64_t asleep = atomic_load(&pool.asleep);
    while (asleep > 0)
        if (atomic_compare_exchange_weak(&pool.asleep, &asleep, asleep - 1)) return 1;
    return 0;
}

static void wake_helpers(void) {
    for (int i = 0; i < WAKES_PER_THREAD; i++) {
        int64_t awake = atomic_load(&pool.started) - atomic_load(&pool.asleep);
        if (awake >= pool.helpers || !claim_sleeper()) return;
        sem_post(&pool.alarm);
    }
}

static void sleep_until_needed(void) {
    atomic_fetch_add(&pool.asleep, 1);
    if (atomic_load(&pool.seats) >= FREE_SEAT && claim_sleeper()) return; /* a job came meanwhile */
    while (sem_wait(&pool.alarm)) {}
}

/* The seat's number, or 0 if none came free in time. */
static int64_t spin_for_seat(void) {
    int64_t deadline = read_clock(CLOCK_MONOTONIC) + SPIN_NANOSECONDS;
    do {
        for (int i = 0; i < SPINS_PER_LOOK; i++) {
            uint64_t seats = atomic_load_explicit(&pool.seats, memory_order_relaxed);
            uint64_t seated = seats - FREE_SEAT + 1;
            if (seats >= FREE_SEAT && atomic_compare_exchange_weak(&pool.seats, &seats, seated))
                return (int64_t)(seats / FREE_SEAT);
            relax();
        }
    } while (read_clock(CLOCK_MONOTONIC) < deadline);
    return 0;
}

static void run_tasks(int64_t worker) {
    qcc_task run = pool.run;
    void *closure = pool.closure;
    int64_t count = pool.count, task;
    while ((task = atomic_fetch_add_explicit(&pool.next_task, 1, memory_order_relaxed)) < count)
        run(closure, task, worker);
    if (atomic_load(&pool.seats) >= FREE_SEAT) atomic_fetch_and(&pool.seats, TAKEN_SEATS);
}

static void *work(void *unused) {
    for (;;) {
        int64_t seat = spin_for_seat();
        if (!seat) {
            sleep_until_needed();
            continue;
        }
        wake_helpers();
        run_tasks(seat);
        atomic_fetch_sub(&pool.seats, 1);
    }
    return unused;
}

/* A forked child has none of its parent's threads. */
static void forget_workers(void) {
    atomic_store(&pool.seats, 0);
    atomic_store(&pool.started, 0);
    atomic_store(&pool.asleep, 0);
    atomic_store(&pool.busy, 0);
    pool.has_alarm = 0;
}

__attribute__((constructor)) static void watch_for_forks(void) { pthread_atfork(NULL, NULL, forget_workers); }

/* If the system refuses a thread, the job runs on fewer. */
static void start_workers(int64_t wanted) {
    pthread_attr_t attributes;
    sigset_t all, previous;
    pthread_t thread;
    if (!pool.has_alarm) pool.has_alarm = !sem_init(&pool.alarm, 0, 0);
    if (!pool.has_alarm || pthread_attr_init(&attributes)) return;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    /* Workers inherit this mask. Signals are the host's business, but a fault must reach its handler. */
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGILL);
    sigdelset(&all, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    while (atomic_load(&pool.started) < wanted && !pthread_create(&thread, &attributes, work, NULL))
        atomic_fetch_add(&pool.started, 1);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
}

static void wait_for_helpers(void) {
    /* A helper that is slow to finish may be waiting for this very core. */
    for (int64_t spins = 0; atomic_load(&pool.seats); spins++)
        if (spins < 8 * SPINS_PER_LOOK)
            relax();
        else
            sched_yield();
}

/* Number 0 is the caller, and the others are guests, which sit after the helpers. */
static void take_part(int64_t number) {
    /* Task 0 is always the caller's, so that a repeated job finds its data in the same cache. */
    if (!number) pool.run(pool.closure, 0, 0);
    if (number <= pool.guests) run_tasks(number ? pool.helpers + number : 0);
}

void qcc_parallel_for(void *user, qcc_task run, void *closure, int64_t count, int64_t workers) {
    int64_t helpers = (workers < count ? workers : count) - 1;
    (void)user;
    if (helpers < 1 || atomic_exchange_explicit(&pool.busy, 1, memory_order_acquire)) {
        for (int64_t task = 0; task < count; task++) run(closure, task, 0);
        return;
    }
    if (helpers > MAX_HELPERS) helpers = MAX_HELPERS;
    int64_t guests = spinning_guests();
    pool.guests = guests < helpers ? guests : helpers;
    helpers -= pool.guests;
    if (atomic_load(&pool.started) < helpers) start_workers(helpers);
    atomic_store_explicit(&pool.next_task, 1, memory_order_relaxed);
    pool.run = run;
    pool.closure = closure;
    pool.count = count;
    pool.helpers = helpers;
    atomic_store(&pool.seats, (uint64_t)helpers * FREE_SEAT);
    wake_helpers();
    if (pool.guests)
        run_with_guests(take_part);
    else
        take_part(0);
    wait_for_helpers();
    atomic_store_explicit(&pool.busy, 0, memory_order_release);
}
