/* All that the runtime asks of the operating system. Only this folder knows which one it is. */
#ifndef QCC_PLATFORM_H
#define QCC_PLATFORM_H

#include "features.h"

/* The performance cores that this process may use. What the system does not say is left as it was. */
typedef struct topology {
    int64_t cores, threads_per_core;
    int64_t l1_bytes, l2_bytes; /* one core's share of its data caches */
} topology;

static void read_topology(topology *found);
/* Logical CPUs of any kind, as far as affinity and quotas allow. */
static int64_t count_usable_cpus(void);

/* Nanoseconds since some fixed moment. */
static int64_t read_clock(void);
static void yield_cpu(void);

/* Runs `work` for ever on a new thread, which gets no signal but its own faults. Returns 0 if it is refused. */
static int start_thread(void (*work)(void), size_t stack_bytes);
static void call_in_forked_children(void (*function)(void));
/* The caller's CPU, or -1 where the system needs no help in keeping threads apart. */
static int current_cpu(void);
/* Moves the caller off `cpu`, if that leaves a CPU for each of `threads`. */
static void leave_cpu(int cpu, int64_t threads);

typedef struct semaphore_state semaphore_state;
static int make_semaphore(semaphore_state *semaphore);
static void post_semaphore(semaphore_state *semaphore);
static void await_semaphore(semaphore_state *semaphore);

/* A pointer that each thread has for itself. `destroy` gets it when the thread ends. */
typedef struct thread_key thread_key;
static int make_thread_key(thread_key *key, void (*destroy)(void *));
static void *get_thread_value(const thread_key *key);
static int set_thread_value(const thread_key *key, void *value);

/* Only the library's first call of this runs `function`. Other threads wait until it has returned. */
__attribute__((unused)) static void run_once(void (*function)(void));

static void *allocate_aligned(size_t alignment, size_t bytes);
static void free_aligned(void *memory);
/* Fresh pages, which are huge if the system has such for the asking; or NULL. */
enum { HUGE_PAGE = 2 << 20 };
static void *map_pages(size_t bytes);
static void unmap_pages(void *pages, size_t bytes);

/* How many workers of another runtime are spinning, in wait for this thread's next loop. */
static int64_t spinning_guests(void);
/* Runs `member` here as number 0, and on each of those workers. */
static void run_with_guests(void (*member)(int64_t number));

/* One turn of a loop that waits for another core. */
static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

#if defined(_WIN32)
#include "win32.h"
#else
#include "posix.h"
#if defined(__linux__)
#include "linux/linux.h"
#elif defined(__APPLE__)
#include "macos.h"
#else
static int64_t count_usable_cpus(void) { return sysconf(_SC_NPROCESSORS_ONLN); }
static void read_topology(topology *found) { (void)found; }
#endif
#endif

#ifndef __linux__
static int current_cpu(void) { return -1; }
static void leave_cpu(int cpu, int64_t threads) { (void)cpu, (void)threads; }
static int64_t spinning_guests(void) { return 0; }
static void run_with_guests(void (*member)(int64_t)) { member(0); }
#endif

#endif
