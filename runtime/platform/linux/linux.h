/* Which CPUs Linux gives to the process, and to each of its threads. */
#include "affinity.h"
#include "openmp.h"
#include "quota.h"
#include "topology.h"

static int64_t count_usable_cpus(void) {
    cpu_set_t usable;
    return cpus_within_quota(find_usable_cpus(&usable) ? CPU_COUNT(&usable) : sysconf(_SC_NPROCESSORS_ONLN));
}

static void read_topology(topology *found) {
    cpu_set_t usable;
    if (find_usable_cpus(&usable)) read_topology_of(usable, found);
}

static int current_cpu(void) { return sched_getcpu(); }

/* Linux may wake a thread on its waker's CPU, and leave the two there for milliseconds while others idle. */
static void leave_cpu(int cpu, int64_t threads) {
    cpu_set_t allowed, others;
    if (cpu < 0 || cpu != current_cpu() || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (CPU_COUNT(&others) >= threads && !sched_setaffinity(0, sizeof others, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
}

/* A new thread has its creator's affinity, which OpenMP may have narrowed. */
static void spread(pthread_t thread) {
    cpu_set_t usable;
    if (find_usable_cpus(&usable)) pthread_setaffinity_np(thread, sizeof usable, &usable);
}
