/* What a host needs to call kernels: facts about the CPU, a thread pool, memory, and a context of them.

   A compiled folder holds a build of this, which later releases may load. So these five never change:
   qcc_cpu_has, qcc_usable_cpus, qcc_context_init, qcc_release and qcc_allocated_bytes. */
#ifndef QCC_RUNTIME_H
#define QCC_RUNTIME_H

#include "platform/linkage.h"
#include "qcc_abi.h"

#ifndef QCC_API
#define QCC_API QCC_EXPORT
#endif

/* cpu.c */

/* Whether the CPU has a feature, named as in /proc/cpuinfo, and the system saves its registers. For
   amx_int8 this asks the system for them, on behalf of the whole process, and tries a known product. */
QCC_API int qcc_cpu_has(const char *feature);

/* pool.c */

QCC_API void qcc_parallel_for(void *user, qcc_task run, void *closure, int64_t count, int64_t workers);

/* memory.c */

/* Workspace: a released block waits in a small cache of the thread for the next call. */
QCC_API void *qcc_allocate_scratch(void *user, size_t bytes);
/* Memory that outlives the call: no larger than asked. A released block waits for a request of its size. */
QCC_API void *qcc_allocate_lasting(void *user, size_t bytes);
/* Releases any kind, or NULL. */
QCC_API void qcc_release(void *user, void *memory);
/* For large results: a released block waits in a small cache of the process. */
QCC_API void *qcc_allocate_result(size_t bytes);
QCC_API void qcc_release_result(void *memory);
QCC_API size_t qcc_allocated_bytes(const void *memory);

/* context.c */

/* The logical CPUs that affinity and quotas leave to this process, counting those that OpenMP has taken from the
   calling thread. */
QCC_API int64_t qcc_usable_cpus(void);
/* The context for `run`, or with `lasting` for `prepare`. Zero threads means one for each physical performance
   core among the usable CPUs. */
QCC_API void qcc_context_init(qcc_context *context, int64_t threads, int lasting);

#endif
