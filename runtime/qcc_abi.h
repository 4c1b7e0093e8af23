/* How kernels are called. */
#ifndef QCC_ABI_H
#define QCC_ABI_H

#include <stddef.h>
#include <stdint.h>

#define QCC_MAX_RANK 8

/* A positive status numbers one of the kernel's own checks. No output has changed unless it is QCC_OK. */
#define QCC_OK 0
#define QCC_OUT_OF_MEMORY (-1)

/* Shapes count elements, also on a packed axis. Strides count elements, or bytes for a packed type, and may
   be zero or negative. A `*T` is one axis. A scalar is a tensor with no axes. Outputs overlap nothing. */
typedef struct qcc_tensor {
    void *data;
    int64_t shape[QCC_MAX_RANK];
    int64_t stride[QCC_MAX_RANK];
} qcc_tensor;

typedef void (*qcc_task)(void *closure, int64_t task, int64_t worker);

typedef struct qcc_context {
    int64_t threads; /* at least 1 */
    int64_t l1_bytes, l2_bytes; /* one thread's share of the data caches */
    /* Runs tasks 0..count-1 and waits for them. Each gets a `worker` below `workers` that no other running
       task has. Called only with 2 <= workers <= threads. */
    void (*parallel_for)(void *user, qcc_task run, void *closure, int64_t count, int64_t workers);
    void *(*allocate)(void *user, size_t bytes); /* aligned to 64 bytes; NULL if there is no room */
    void (*release)(void *user, void *memory);
    void *user;
} qcc_context;

/* `arguments` are the op's parameters, then its results. An op with bound parameters has two entries:
   `prepare` reads only those and fills the zeroed table `kept`, and `run` reads the others and the table.
   The caller releases the table's entries, also after a failed `prepare`. */
typedef int (*qcc_entry)(const qcc_context *context, const qcc_tensor *arguments, void **kept);

#endif
