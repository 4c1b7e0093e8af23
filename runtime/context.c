/* How many threads a call uses, and how much cache each may count on. */
#include "platform/platform.h"
#include "qcc_runtime.h"

int64_t qcc_usable_cpus(void) {
    int64_t cpus = count_usable_cpus();
    return cpus > 1 ? cpus : 1;
}

/* Hypervisors report nothing, or nonsense. */
static int64_t plausible_cache_bytes(int level, int64_t reported, int64_t usual) {
    int64_t bytes = reported ? reported : cache_bytes_by_cpu(level);
    return bytes >= usual / 4 && bytes <= usual * 32 ? bytes : usual;
}

/* A second thread on a core shares its multipliers, and a slow core makes the others wait for its last task. */
static topology usable_machine(void) {
    topology found = {0};
    int64_t cpus = qcc_usable_cpus();
    read_topology(&found);
    return (topology){
        .cores = 0 < found.cores && found.cores < cpus ? found.cores : cpus,
        .threads_per_core = found.threads_per_core > 1 ? found.threads_per_core : 1,
        .l1_bytes = plausible_cache_bytes(1, found.l1_bytes, 32 << 10),
        .l2_bytes = plausible_cache_bytes(2, found.l2_bytes, 512 << 10),
    };
}

static qcc_context context_for(const topology *machine, int64_t threads, int lasting) {
    int64_t sharers = threads > machine->cores ? machine->threads_per_core : 1;
    return (qcc_context){
        .threads = threads > 0 ? threads : machine->cores,
        .l1_bytes = machine->l1_bytes / sharers,
        .l2_bytes = machine->l2_bytes / sharers,
        .parallel_for = qcc_parallel_for,
        .allocate = lasting ? qcc_allocate_lasting : qcc_allocate_scratch,
        .release = qcc_release,
    };
}

void qcc_context_init(qcc_context *context, int64_t threads, int lasting) {
    topology machine = usable_machine();
    *context = context_for(&machine, threads, lasting);
}
