/* Scenarios with limits, page faults, affinity and OpenMP. They come after posix.c. */
#include <sys/resource.h>

SCENARIO(a_worker_leaves_its_wakers_cpu_and_keeps_its_affinity) {
    cpu_set_t before, after;
    CHECK(!sched_getaffinity(0, sizeof before, &before));
    int has_moved = CPU_COUNT(&before) == 1;
    for (int attempt = 0; attempt < 10; attempt++) {
        int cpu = current_cpu();
        leave_cpu(cpu, 0);
        has_moved += current_cpu() != cpu;
    }
    CHECK(has_moved && !sched_getaffinity(0, sizeof after, &after) && CPU_EQUAL(&before, &after));
}

static void limit_memory(rlim_t bytes) { CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes})); }

SCENARIO(threads_may_be_refused) {
    limit_memory(40 << 20);
    counted_job(60, 50);
    CHECK(pool.started < 10);
}

static long page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

static void use_workspace(void) {
    static const size_t sizes[] = {0, 1, 5000, 300000, 5 << 20};
    void *blocks[5];
    for (int i = 0; i < 5; i++) {
        CHECK((blocks[i] = qcc_allocate_scratch(NULL, sizes[i])) && (uintptr_t)blocks[i] % 64 == 0);
        memset(blocks[i], i, sizes[i]);
    }
    for (int i = 0; i < 5; i++) qcc_release(NULL, blocks[i]);
}

SCENARIO(warm_workspace_takes_no_faults) {
    use_workspace();
    long before = page_faults();
    for (int round = 0; round < 50; round++) use_workspace();
    CHECK(page_faults() - before < 10);
}

static void *use_workspace_in_thread(void *unused) { return use_workspace(), unused; }

SCENARIO(memory_is_given_back) {
    limit_memory(400 << 20);
    for (size_t round = 1; round < 150; round++) {
        void *scratch = qcc_allocate_scratch(NULL, round << 20);
        void *lasting = qcc_allocate_lasting(NULL, 9 << 20);
        CHECK(scratch && lasting && qcc_allocated_bytes(lasting) == 9 << 20);
        qcc_release(NULL, scratch);
        qcc_release(NULL, lasting);
    }
    for (int round = 0; round < 100; round++) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, use_workspace_in_thread, NULL) && !pthread_join(thread, NULL));
    }
}

SCENARIO(impossible_sizes_give_null) {
    limit_memory(100 << 20);
    qcc_release(NULL, qcc_allocate_scratch(NULL, 50 << 20));
    CHECK(!qcc_allocate_scratch(NULL, 200 << 20));
    CHECK(qcc_allocate_scratch(NULL, 70 << 20));
}

static void use_result(size_t bytes) {
    void *result = qcc_allocate_result(bytes);
    CHECK(result && qcc_allocated_bytes(result) <= bytes + bytes / 2);
    memset(result, 1, bytes);
    qcc_release_result(result);
}

static void *release_result(void *result) { return qcc_release_result(result), NULL; }

SCENARIO(results_are_reused_across_threads) {
    void *result = qcc_allocate_result(40 << 20);
    pthread_t thread;
    memset(result, 1, 40 << 20);
    CHECK(!pthread_create(&thread, NULL, release_result, result) && !pthread_join(thread, NULL));
    use_result(200000);
    long before = page_faults();
    for (int round = 0; round < 5; round++) use_result(39 << 20), use_result(200000);
    CHECK(page_faults() - before < 10);
}

static void use_lasting(size_t bytes) {
    void *lasting = qcc_allocate_lasting(NULL, bytes);
    CHECK(lasting && qcc_allocated_bytes(lasting) == bytes);
    memset(lasting, 1, bytes);
    qcc_release(NULL, lasting);
}

SCENARIO(lasting_memory_is_reused_at_its_own_size) {
    limit_memory(100 << 20);
    use_lasting(9 << 20), use_lasting((9 << 20) - 1);
    long before = page_faults();
    for (int round = 0; round < 20; round++) use_lasting(9 << 20), use_lasting((9 << 20) - 1);
    CHECK(page_faults() - before < 10);
    CHECK(qcc_allocate_scratch(NULL, 90 << 20));
}

SCENARIO(waiting_results_make_room) {
    limit_memory(100 << 20);
    qcc_release_result(qcc_allocate_result(60 << 20));
    CHECK(qcc_allocate_lasting(NULL, 70 << 20));
}

static void (*openmp_parallel)(void (*)(void *), void *, unsigned, unsigned);
static _Thread_local int is_openmp_thread;

static void mark_thread(void *unused) { is_openmp_thread = 1; }
static void openmp_loop(void) { openmp_parallel(mark_thread, NULL, 2, 0); }

static void load_openmp(void) {
    setenv("OMP_NUM_THREADS", "2", 1);
    CHECK(dlopen("libgomp.so.1", RTLD_NOW | RTLD_GLOBAL) && look_up(&openmp_parallel, "GOMP_parallel"));
}

static atomic_int guest_tasks;

static void meet_and_note(void *closure, int64_t task, int64_t worker) {
    if (worker && is_openmp_thread) guest_tasks++;
    meet(closure, task, worker);
}

static int has_guests(int workers) {
    atomic_int absent = workers;
    guest_tasks = 0;
    pool.last_job.run = NULL; /* as in `meeting` */
    qcc_parallel_for(NULL, meet_and_note, &absent, workers, workers);
    return guest_tasks;
}

SCENARIO(spinning_openmp_workers_take_tasks) {
    load_openmp();
    for (int workers = 2; workers <= 4; workers++) {
        do usleep(2000), openmp_loop();
        while (!has_guests(workers) && qcc_usable_cpus() > 1);
        for (int count = 0; count < 20; count++) counted_job(count, workers);
    }
    /* Asleep, they are left alone. */
    do usleep(100000);
    while (has_guests(2));
}

SCENARIO(openmp_workers_take_tasks_once_the_caller_is_no_longer_pinned) {
    cpu_set_t allowed, one;
    load_openmp();
    openmp_loop();
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(!sched_getaffinity(0, sizeof allowed, &allowed) && !sched_setaffinity(0, sizeof one, &one));
    CHECK(!has_guests(2) && !sched_setaffinity(0, sizeof allowed, &allowed));
    do usleep(2000), openmp_loop();
    while (!has_guests(2) && qcc_usable_cpus() > 1);
}

SCENARIO(openmp_workers_are_left_alone_on_request) {
    setenv("QCC_BORROW_OPENMP", "0", 1);
    load_openmp();
    for (int round = 0; round < 50; round++) {
        usleep(2000), openmp_loop();
        CHECK(!has_guests(2));
    }
}

static cpu_set_t workers_cpus;

static void meet_and_note_cpus(void *closure, int64_t task, int64_t worker) {
    if (worker) CHECK(!sched_getaffinity(0, sizeof workers_cpus, &workers_cpus));
    meet(closure, task, worker);
}

static void keep_to_last_cpu(cpu_set_t cpus) {
    for (int cpu = 0; CPU_COUNT(&cpus) > 1; cpu++) CPU_CLR(cpu, &cpus);
    CHECK(!sched_setaffinity(0, sizeof cpus, &cpus));
}

SCENARIO(openmp_binding_the_caller_takes_no_cpu_from_the_pool) {
    cpu_set_t all, bound, after;
    atomic_int absent = 2;
    int64_t usable = qcc_usable_cpus();
    CHECK(!sched_getaffinity(0, sizeof all, &all));
    setenv("OMP_PROC_BIND", "true", 1);
    load_openmp();
    CHECK(!sched_getaffinity(0, sizeof bound, &bound) && CPU_COUNT(&bound) == 1);
    CHECK(qcc_usable_cpus() == usable);
    /* A worker narrows its affinity for a moment when it wakes, but never while it runs a task. */
    qcc_parallel_for(NULL, meet_and_note_cpus, &absent, 2, 2);
    CHECK(CPU_EQUAL(&workers_cpus, &all));
    CHECK(!sched_getaffinity(0, sizeof after, &after) && CPU_EQUAL(&after, &bound));
    keep_to_last_cpu(all);
    CHECK(qcc_usable_cpus() == 1);
}

SCENARIO(affinity_from_before_openmp_is_respected) {
    cpu_set_t all;
    CHECK(!sched_getaffinity(0, sizeof all, &all));
    keep_to_last_cpu(all);
    setenv("OMP_PROC_BIND", "true", 1);
    load_openmp();
    CHECK(qcc_usable_cpus() == 1);
}

static void check_in_child(void (*scenario)(void)) {
    int status;
    if (!fork()) {
        alarm(30);
        scenario();
        _Exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static void two_meet(void) { meeting(2); }

SCENARIO(a_child_never_waits_for_its_parents_openmp_workers) {
    load_openmp();
    openmp_loop();
    check_in_child(two_meet);
    two_meet();
    check_in_child(two_meet);
}

SCENARIO(meeting_openmp_does_not_hang_its_loops_in_a_child) {
    load_openmp();
    two_meet();
    check_in_child(openmp_loop);
}
