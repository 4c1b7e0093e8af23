#include "qcc_runtime.h"

void qcc_context_init(qcc_context *context, int64_t threads, int lasting) {
    *context = (qcc_context){
        .threads = threads > 0 ? threads : qcc_usable_cpus(),
        .l1_bytes = qcc_cache_bytes(1),
        .l2_bytes = qcc_cache_bytes(2),
        .parallel_for = qcc_parallel_for,
        .allocate = lasting ? qcc_allocate_lasting : qcc_allocate_scratch,
        .release = qcc_release,
    };
}
