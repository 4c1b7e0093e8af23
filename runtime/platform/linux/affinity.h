/* Which CPUs belong to the process.

   Under OMP_PROC_BIND or OMP_PLACES, an OpenMP runtime divides the process's CPUs into places, and binds the
   thread that loads it to the first. An affinity of just that place therefore stands for all of them. Any
   other is the user's own choice. */
#include <dlfcn.h>
#include <sched.h>
#include <string.h>

static inline int look_up(void *function, const char *name) {
    void *address = dlsym(RTLD_DEFAULT, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static inline int openmp_binds_threads(void) {
    int (*policy)(void);
    return look_up(&policy, "omp_get_proc_bind") && policy();
}

/* If `cpus` is the first of OpenMP's places, replaces it with all of them, and returns 1. */
static inline int widen_openmp_place(cpu_set_t *cpus) {
    int (*place_count)(void), (*place_size)(int), ids[CPU_SETSIZE], is_first = 0;
    void (*list_place)(int, int *);
    cpu_set_t all, place;
    if (!look_up(&place_count, "omp_get_num_places") || !look_up(&place_size, "omp_get_place_num_procs") ||
        !look_up(&list_place, "omp_get_place_proc_ids"))
        return 0;
    CPU_ZERO(&all);
    for (int number = 0; number < place_count(); number++) {
        int size = place_size(number);
        if (size > CPU_SETSIZE) return 0;
        list_place(number, ids);
        CPU_ZERO(&place);
        for (int i = 0; i < size; i++) CPU_SET(ids[i], &place);
        if (number == 0) is_first = CPU_EQUAL(&place, cpus);
        CPU_OR(&all, &all, &place);
    }
    if (is_first) *cpus = all;
    return is_first;
}

/* Returns 0 if the system does not say. */
static inline int find_usable_cpus(cpu_set_t *cpus) {
    if (sched_getaffinity(0, sizeof *cpus, cpus)) return 0;
    if (openmp_binds_threads()) widen_openmp_place(cpus);
    return 1;
}

/* OpenMP binds a thread to the first place when it first leads a team. */
static inline int openmp_would_bind_caller(void) {
    cpu_set_t cpus;
    return openmp_binds_threads() && (sched_getaffinity(0, sizeof cpus, &cpus) || !widen_openmp_place(&cpus));
}
