/* Time, threads and memory on Linux, macOS and the BSDs. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* Nanoseconds, or -1 if there is no such clock. */
static int64_t read_posix_clock(clockid_t clock) {
    struct timespec now;
    return clock_gettime(clock, &now) ? -1 : now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static int64_t read_clock(void) { return read_posix_clock(CLOCK_MONOTONIC); }
static void yield_cpu(void) { sched_yield(); }

#ifdef __linux__
static void spread(pthread_t thread);
#else
static void spread(pthread_t thread) { (void)thread; }
#endif

static void *enter_thread(void *work) { return ((void (*)(void))(uintptr_t)work)(), NULL; }

static int start_thread(void (*work)(void), size_t stack_bytes) {
    pthread_attr_t attributes;
    sigset_t all, previous;
    pthread_t thread;
    if (pthread_attr_init(&attributes)) return 0;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    /* The thread inherits this mask. Signals are the host's business, but a fault must reach its handler. */
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGILL);
    sigdelset(&all, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int has_started = !pthread_create(&thread, &attributes, enter_thread, (void *)(uintptr_t)work);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    if (has_started) spread(thread);
    return has_started;
}

static void call_in_forked_children(void (*function)(void)) { pthread_atfork(NULL, NULL, function); }

#ifndef __APPLE__ /* whose `sem_init` always fails */
#include <semaphore.h>

struct semaphore_state {
    sem_t own;
};

static int make_semaphore(semaphore_state *semaphore) { return !sem_init(&semaphore->own, 0, 0); }
static void post_semaphore(semaphore_state *semaphore) { sem_post(&semaphore->own); }

static void await_semaphore(semaphore_state *semaphore) {
    while (sem_wait(&semaphore->own)) {}
}
#endif

struct thread_key {
    pthread_key_t own;
};

static int make_thread_key(thread_key *key, void (*destroy)(void *)) { return !pthread_key_create(&key->own, destroy); }
static void *get_thread_value(const thread_key *key) { return pthread_getspecific(key->own); }
static int set_thread_value(const thread_key *key, void *value) { return !pthread_setspecific(key->own, value); }

static void run_once(void (*function)(void)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, function);
}

static void *allocate_aligned(size_t alignment, size_t bytes) {
    void *memory;
    return posix_memalign(&memory, alignment, bytes) ? NULL : memory;
}

static void free_aligned(void *memory) { free(memory); }

/* A huge page has to start at a multiple of its size, so more is mapped, and the ends are given back. */
static void *map_pages(size_t bytes) {
    bytes += -bytes % (size_t)sysconf(_SC_PAGESIZE);
    char *wide = mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED) return NULL;
    size_t before = -(uintptr_t)wide % HUGE_PAGE;
    if (before) munmap(wide, before);
    munmap(wide + before + bytes, HUGE_PAGE - before);
#ifdef MADV_HUGEPAGE
    madvise(wide + before, bytes, MADV_HUGEPAGE);
#endif
    return wide + before;
}

static void unmap_pages(void *pages, size_t bytes) { munmap(pages, bytes); }
