/* Scenarios for the pool and the allocator, on any system. Each returns, or prints the check that failed. */
#include <stdio.h>
#include <unistd.h>

#define SCENARIO(name) static void name(void)
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), _Exit(1)))

enum { MAX_TASKS = 64 };

typedef struct tally {
    int64_t workers;
    int runs[MAX_TASKS];
    atomic_int occupied[MAX_TASKS];
} tally;

static void count_task(void *closure, int64_t task, int64_t worker) {
    tally *job = closure;
    CHECK(0 <= worker && worker < job->workers);
    CHECK(!atomic_exchange(&job->occupied[worker], 1));
    job->runs[task]++;
    if (task % 16 == 15) yield_cpu();
    atomic_store(&job->occupied[worker], 0);
}

static void counted_job(int64_t count, int64_t workers) {
    tally job = {.workers = workers};
    qcc_parallel_for(NULL, count_task, &job, count, workers);
    for (int task = 0; task < MAX_TASKS; task++) CHECK(job.runs[task] == (task < count));
}

static void *many_jobs(void *unused) {
    for (int round = 0; round < 500; round++) {
        counted_job(round % MAX_TASKS, 2 + round % 11);
        if (round % 100 == 0) usleep(300);
    }
    return unused;
}

SCENARIO(each_task_runs_once) { many_jobs(NULL); }

static void nested_task(void *closure, int64_t task, int64_t worker) { counted_job(5, 3); }
SCENARIO(a_busy_pool_runs_inline) { qcc_parallel_for(NULL, nested_task, NULL, 20, 4); }

/* Ends only once all the tasks run at the same time. */
static void meet(void *closure, int64_t task, int64_t worker) {
    atomic_int *absent = closure;
    for (atomic_fetch_sub(absent, 1); atomic_load(absent);) yield_cpu();
}

static void meeting(int workers) {
    atomic_int absent = workers;
    pool.last_job.run = NULL; /* these tasks wait for each other, so the job must not pass for a short one */
    qcc_parallel_for(NULL, meet, &absent, workers, workers);
}

SCENARIO(sleepers_all_wake) {
    for (int round = 0; round < 200; round++) {
        meeting(2 + round % 11);
        usleep(round % 5 * 50);
    }
}

SCENARIO(idle_workers_sleep) {
    meeting(4);
    while (atomic_load(&pool.asleep) != 3) usleep(100);
}

/* Each waits for the others, so that none gets a second task. */
static void note_first_task(void *closure, int64_t task, int64_t worker) {
    atomic_int *firsts = closure;
    int none = -1;
    atomic_compare_exchange_strong(&firsts[worker], &none, task);
    for (int other = 0; other < 3; other++)
        while (atomic_load(&firsts[other]) < 0) yield_cpu();
}

SCENARIO(each_worker_starts_on_its_own_share) {
    atomic_int firsts[] = {-1, -1, -1};
    qcc_parallel_for(NULL, note_first_task, firsts, 11, 3);
    CHECK(firsts[0] == 0 && firsts[1] == 4 && firsts[2] == 8);
}

static atomic_int helped;

/* With a closure the first task is long, and the second waits for help. */
static void short_or_long(void *closure, int64_t task, int64_t worker) {
    if (worker) helped = 1;
    if (closure && task == 0) usleep(1000);
    while (closure && task == 1 && !helped) yield_cpu();
}

SCENARIO(a_lone_short_job_wakes_nobody_until_it_proves_long) {
    do {
        while (atomic_load(&pool.asleep) != pool.started) usleep(100);
        usleep(2000);
        qcc_parallel_for(NULL, short_or_long, NULL, 4, 2);
    } while (atomic_load(&pool.asleep) != 1 || pool.last_job.nanoseconds >= SHORT_JOB_NANOSECONDS);
    helped = 0;
    usleep(2000);
    qcc_parallel_for(NULL, short_or_long, &helped, 4, 2);
    CHECK(helped);
}

SCENARIO(workers_start_lazily) {
    counted_job(1, 8);
    CHECK(pool.started == 0);
    counted_job(3, 8);
    CHECK(pool.started == 2);
}

static atomic_int callers = 4;

static void call_and_end(void) {
    many_jobs(NULL);
    qcc_release(NULL, qcc_allocate_scratch(NULL, 5 << 20));
    callers--;
}

SCENARIO(callers_share_the_pool) {
    for (int i = 0; i < 4; i++) CHECK(start_thread(call_and_end, 1 << 20));
    while (callers) usleep(1000);
}

SCENARIO(blocks_are_aligned_and_reused) {
    static const size_t sizes[] = {0, 1, 5000, 300000, (5 << 20) + 1};
    for (int i = 0; i < 5; i++) {
        void *block = qcc_allocate_scratch(NULL, sizes[i]);
        CHECK(block && (uintptr_t)block % 64 == 0);
        memset(block, i, sizes[i]);
        qcc_release(NULL, block);
        CHECK(qcc_allocate_scratch(NULL, sizes[i]) == block);
        free_block((struct block *)block - 1);
    }
    CHECK(!qcc_allocate_scratch(NULL, SIZE_MAX) && !qcc_allocate_lasting(NULL, PTRDIFF_MAX / 8));
}
