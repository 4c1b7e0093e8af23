/* What a host needs to call kernels: facts about the CPU, a thread pool, memory, and a context of them.

   A compiled folder holds a build of this, which later releases may load. So these five never change:
   qcc_cpu_has, qcc_usable_cpus, qcc_context_init, qcc_release and qcc_allocated_bytes. */
#ifndef QCC_RUNTIME_H
#define QCC_RUNTIME_H

#include "qcc_abi.h"

/* cpu.c */

/* Whether the CPU has a feature, named as in /proc/cpuinfo, and the system saves its registers. */
int qcc_cpu_has(const char *feature);
/* The size of one core's L1 or L2 data cache. */
int64_t qcc_cache_bytes(int level);

/* quota.c */

/* `visible`, lowered to the CPU quota of the process's control groups. `root` is put before each path. */
int64_t qcc_cpus_within_quota(const char *root, int64_t visible);
/* The CPUs that affinity and quotas leave to this process, counting those that OpenMP has taken from the
   calling thread. */
int64_t qcc_usable_cpus(void);

/* pool.c */

void qcc_parallel_for(void *user, qcc_task run, void *closure, int64_t count, int64_t workers);

/* memory.c */

/* Workspace: a released block waits in a small cache of the thread for the next call. */
void *qcc_allocate_scratch(void *user, size_t bytes);
/* Memory that outlives the call: no larger than asked. A released block waits for a request of its size. */
void *qcc_allocate_lasting(void *user, size_t bytes);
/* Releases any kind, or NULL. */
void qcc_release(void *user, void *memory);
/* For large results: a released block waits in a small cache of the process. */
void *qcc_allocate_result(size_t bytes);
void qcc_release_result(void *memory);
size_t qcc_allocated_bytes(const void *memory);

/* context.c */

/* The context for `run`, or with `lasting` for `prepare`. Zero threads means `qcc_usable_cpus()`. */
void qcc_context_init(qcc_context *context, int64_t threads, int lasting);

#endif
