/* What macOS does in its own way: cores and caches, semaphores, and staying loaded. */
#include <dlfcn.h>
#include <string.h>

static int64_t count_usable_cpus(void) { return read_sysctl("hw.activecpu"); }

/* Levels of cores are numbered from the fastest. Before macOS 12 there are none, but only the whole machine. */
static int64_t read_of_fastest(const char *fact) {
    char name[64];
    snprintf(name, sizeof name, "%s.%s", read_sysctl("hw.nperflevels") ? "hw.perflevel0" : "hw", fact);
    return read_sysctl(name);
}

static void read_topology(topology *found) {
    char second_level[32] = "";
    size_t bytes = sizeof second_level - 1;
    if (!(found->cores = read_of_fastest("physicalcpu"))) return;
    int64_t cpus = read_of_fastest("logicalcpu"), cpus_per_l2 = read_of_fastest("cpusperl2");
    int64_t cores_per_l2 = cpus ? cpus_per_l2 * found->cores / cpus : 0;
    found->threads_per_core = cpus / found->cores;
    found->l1_bytes = read_of_fastest("l1dcachesize");
    found->l2_bytes = read_of_fastest("l2cachesize") / (cores_per_l2 ? cores_per_l2 : 1);
    /* Some chips have a level above their performance cores. */
    if (!sysctlbyname("hw.perflevel1.name", second_level, &bytes, NULL, 0) && !strcmp(second_level, "Performance"))
        found->cores += read_sysctl("hw.perflevel1.physicalcpu");
}

/* Unlike those of Mach and libdispatch, this one can be made anew in a forked child. */
struct semaphore_state {
    pthread_mutex_t lock;
    pthread_cond_t was_posted;
    int64_t posts;
};

static int make_semaphore(semaphore_state *semaphore) {
    semaphore->posts = 0;
    return !pthread_mutex_init(&semaphore->lock, NULL) && !pthread_cond_init(&semaphore->was_posted, NULL);
}

static void post_semaphore(semaphore_state *semaphore) {
    pthread_mutex_lock(&semaphore->lock);
    semaphore->posts++;
    pthread_mutex_unlock(&semaphore->lock);
    pthread_cond_signal(&semaphore->was_posted);
}

static void await_semaphore(semaphore_state *semaphore) {
    pthread_mutex_lock(&semaphore->lock);
    while (!semaphore->posts) pthread_cond_wait(&semaphore->was_posted, &semaphore->lock);
    semaphore->posts--;
    pthread_mutex_unlock(&semaphore->lock);
}

/* The pool's threads outlive a `dlclose`, and the linker has no flag against that. */
__attribute__((constructor)) static void stay_loaded(void) {
    Dl_info library;
    if (dladdr((void *)(uintptr_t)stay_loaded, &library))
        dlopen(library.dli_fname, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD | RTLD_NODELETE);
}
