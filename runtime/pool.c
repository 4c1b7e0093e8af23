/* The process's thread pool.

   It runs one job at a time. The caller offers seats, and starts on the tasks. A worker that takes a seat has
   that seat's number as its `worker`. Each starts on a share of its own, so that a repeated job finds its data
   in the same caches, and then helps with the other shares. When the tasks run out the free seats are
   withdrawn, so the caller never waits for a worker that is asleep or late.
   Another runtime's workers may stand in for ours, as guests: see platform/linux/openmp.h. */
#include "platform/platform.h"
#include "qcc_runtime.h"

#include <stdatomic.h>

enum {
    SPIN_NANOSECONDS = 80000,        /* outlasts the gap between two calls from Python */
    LONG_SPIN_NANOSECONDS = 1000000, /* for a worker that was needed as soon as it fell asleep */
    SHORT_JOB_NANOSECONDS = 40000,   /* less work than this does not repay waking a worker */
    SPINS_PER_LOOK = 64,             /* at the clock */
    WAKES_PER_THREAD = 2,            /* waking costs microseconds, so those who wake pass it on */
    MAX_SHARES = 8,                  /* every thread looks at each before it leaves */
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
    int64_t helpers, guests, share_count;
    struct share {
        _Alignas(64) _Atomic int64_t next;
        int64_t end;
    } shares[MAX_SHARES];
    _Alignas(64) _Atomic int64_t started, asleep;
    atomic_int waker_cpu;
    semaphore_state alarm;
    _Alignas(64) atomic_int busy;
    int has_alarm;
    struct {
        qcc_task run;
        int64_t count, start, nanoseconds; /* the last for one thread, judged by the first task */
    } last_job;
} pool;

/* Whoever lowers the count of sleepers owes the alarm one post. */
static int claim_sleeper(void) {
    int64_t asleep = atomic_load(&pool.asleep);
    while (asleep > 0)
        if (atomic_compare_exchange_weak(&pool.asleep, &asleep, asleep - 1)) return 1;
    return 0;
}

/* Gives the number woken. */
static int wake_helpers(void) {
    int woken = 0;
    for (; woken < WAKES_PER_THREAD; woken++) {
        int64_t awake = atomic_load(&pool.started) - atomic_load(&pool.asleep);
        if (awake >= pool.helpers || !claim_sleeper()) break;
        atomic_store(&pool.waker_cpu, current_cpu());
        post_semaphore(&pool.alarm);
    }
    return woken;
}

static void sleep_until_needed(void) {
    atomic_fetch_add(&pool.asleep, 1);
    if (atomic_load(&pool.seats) >= FREE_SEAT && claim_sleeper()) return; /* a job came meanwhile */
    await_semaphore(&pool.alarm);
    leave_cpu(atomic_load(&pool.waker_cpu), atomic_load(&pool.started));
}

/* The seat's number, or 0 if none came free in time. */
static int64_t spin_for_seat(int64_t since, int64_t patience) {
    for (int64_t waited = 0; waited < patience; waited = read_clock() - since) {
        if (waited > SPIN_NANOSECONDS) yield_cpu();
        for (int i = 0; i < SPINS_PER_LOOK; i++) {
            uint64_t seats = atomic_load_explicit(&pool.seats, memory_order_relaxed);
            uint64_t seated = seats - FREE_SEAT + 1;
            if (seats >= FREE_SEAT && atomic_compare_exchange_weak(&pool.seats, &seats, seated))
                return (int64_t)(seats / FREE_SEAT);
            relax();
        }
    }
    return 0;
}

static int run_next_task(struct share *share, int64_t worker) {
    if (atomic_load_explicit(&share->next, memory_order_relaxed) >= share->end) return 0;
    int64_t task = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
    if (task >= share->end) return 0;
    pool.run(pool.closure, task, worker);
    return 1;
}

static void run_tasks(int64_t worker) {
    for (int64_t i = 0, count = pool.share_count; i < count; i++)
        while (run_next_task(&pool.shares[(worker + i) % count], worker)) {}
    if (atomic_load(&pool.seats) >= FREE_SEAT) atomic_fetch_and(&pool.seats, TAKEN_SEATS);
}

static void work(void) {
    for (int64_t patience = SPIN_NANOSECONDS;;) {
        int64_t since = read_clock(), seat = spin_for_seat(since, patience);
        if (seat) {
            wake_helpers();
            run_tasks(seat);
            atomic_fetch_sub(&pool.seats, 1);
        } else {
            sleep_until_needed();
            int was_brief = read_clock() - since < LONG_SPIN_NANOSECONDS;
            patience = was_brief ? LONG_SPIN_NANOSECONDS : SPIN_NANOSECONDS;
        }
    }
}

/* A forked child has none of its parent's threads. */
static void forget_workers(void) {
    atomic_store(&pool.seats, 0);
    atomic_store(&pool.started, 0);
    atomic_store(&pool.asleep, 0);
    atomic_store(&pool.busy, 0);
    pool.has_alarm = 0;
}

__attribute__((constructor)) static void watch_for_forks(void) { call_in_forked_children(forget_workers); }

/* If the system refuses a thread, the job runs on fewer. */
static void start_workers(int64_t wanted) {
    if (!pool.has_alarm) pool.has_alarm = make_semaphore(&pool.alarm);
    while (pool.has_alarm && atomic_load(&pool.started) < wanted && start_thread(work, WORKER_STACK_BYTES))
        atomic_fetch_add(&pool.started, 1);
}

static void wait_for_helpers(void) {
    /* A helper that is slow to finish may be waiting for this very core. */
    for (int64_t spins = 0; atomic_load(&pool.seats); spins++)
        if (spins < 8 * SPINS_PER_LOOK)
            relax();
        else
            yield_cpu();
}

/* Number 0 is the caller, and the others are guests, which sit after the helpers. */
static void take_part(int64_t number) {
    if (number <= pool.guests) run_tasks(number ? pool.helpers + number : 0);
}

static void share_out(int64_t count, int64_t threads) {
    int64_t shares = pool.share_count = threads < MAX_SHARES ? threads : MAX_SHARES;
    for (int64_t i = 0, start = 0; i < shares; start = pool.shares[i++].end) {
        atomic_store_explicit(&pool.shares[i].next, start, memory_order_relaxed);
        pool.shares[i].end = start + count / shares + (i < count % shares);
    }
}

/* A job that comes after a pause, and was short the last time, wakes nobody until it proves long. */
static void lead(qcc_task run, int64_t count) {
    int64_t start = read_clock();
    int is_repeated = run == pool.last_job.run && count == pool.last_job.count;
    int seems_short = is_repeated && pool.last_job.nanoseconds < SHORT_JOB_NANOSECONDS;
    int is_deferred = seems_short && start - pool.last_job.start > LONG_SPIN_NANOSECONDS;
    if (!is_deferred && wake_helpers()) start = read_clock();
    run_next_task(&pool.shares[0], 0);
    pool.last_job.run = run;
    pool.last_job.count = count;
    pool.last_job.start = start;
    pool.last_job.nanoseconds = (read_clock() - start) * count;
    if (is_deferred && pool.last_job.nanoseconds >= SHORT_JOB_NANOSECONDS) wake_helpers();
    run_tasks(0);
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
    if (guests > helpers) guests = helpers;
    if (atomic_load(&pool.started) < helpers - guests) start_workers(helpers - guests);
    share_out(count, 1 + helpers);
    pool.run = run;
    pool.closure = closure;
    pool.guests = guests;
    pool.helpers = helpers - guests;
    atomic_store(&pool.seats, (uint64_t)pool.helpers * FREE_SEAT);
    if (guests) {
        wake_helpers();
        run_with_guests(take_part);
    } else {
        lead(run, count);
    }
    wait_for_helpers();
    atomic_store_explicit(&pool.busy, 0, memory_order_release);
}
