/* What the functions of a compiled library need to reach their kernels. Its header gives `qcc_call_options`. */
#ifndef QCC_CALL_H
#define QCC_CALL_H

#include "../qcc_abi.h"

/* The runtime is private to the library, so that two libraries link into one program. */
#define QCC_API static __attribute__((unused))

/* The statuses of the library's header. */
enum { QCC_CALL_OK, QCC_CALL_BAD_ARGUMENT, QCC_CALL_OUT_OF_BOUNDS, QCC_CALL_OUT_OF_MEMORY, QCC_CALL_UNSUPPORTED_CPU };

typedef struct qcc_call_parameter {
    const char *name;
    int rank, bits;
    _Bool is_output, is_bound, is_optional;
    uint64_t filler; /* eight bytes of an optional tensor's default */
} qcc_call_parameter;

typedef struct qcc_call_function {
    const char *name;
    int number, count; /* its place in a target's table, and how many parameters it has */
    const qcc_call_parameter *parameters;
} qcc_call_function;

typedef struct qcc_call_failure {
    int status;
    const char *message;
} qcc_call_failure;

typedef struct qcc_call_kernel {
    qcc_entry prepare, run;
    int kept_slots;
    const qcc_call_failure *failures;
} qcc_call_kernel;

/* `bare` reads no optional tensor, and can use what `full` has prepared. It may be missing. */
typedef struct qcc_call_kernels {
    qcc_call_kernel full, bare;
} qcc_call_kernels;

typedef struct qcc_call_target {
    const char *name;
    const char *const *features; /* up to a NULL */
    const qcc_call_kernels *functions;
} qcc_call_target;

/* The start of each handle for bound arguments. */
typedef struct qcc_call_binding {
    void **kept;
    int kept_slots;
} qcc_call_binding;

/* Best first, up to one with no name. */
static const qcc_call_target *qcc_call_targets(void);
/* The first that this CPU runs, or NULL. */
QCC_API const qcc_call_target *qcc_call_chosen_target(void);
QCC_API const char *qcc_call_last_error(void);
QCC_API int qcc_call_refuse(const qcc_call_function *function, const char *name, const char *fault);

/* `arguments` come with their data and shapes; their strides are filled in here. */
QCC_API int qcc_call_run(const qcc_call_function *function, qcc_tensor *arguments, void **kept,
                         const qcc_call_options *options);
/* A copy of the `bytes` at `handle`, with its binding filled in; or NULL. */
QCC_API void *qcc_call_prepare(const qcc_call_function *function, qcc_tensor *arguments, const void *handle,
                               size_t bytes, const qcc_call_options *options, int *status);
QCC_API void qcc_call_release(void *handle);

/* Sizes are worked out as the language does it: they wrap, round down, and give 0 for a zero divisor. */
#define QCC_SIZE_RULE static inline __attribute__((unused)) int64_t
QCC_SIZE_RULE qcc_size_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
QCC_SIZE_RULE qcc_size_sub(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }
QCC_SIZE_RULE qcc_size_mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }
QCC_SIZE_RULE qcc_size_shl(int64_t a, int64_t b) { return (int64_t)((uint64_t)a << b); }
QCC_SIZE_RULE qcc_size_neg(int64_t a) { return qcc_size_sub(0, a); }
QCC_SIZE_RULE qcc_size_abs(int64_t a) { return a < 0 ? qcc_size_neg(a) : a; }
QCC_SIZE_RULE qcc_size_min(int64_t a, int64_t b) { return a < b ? a : b; }
QCC_SIZE_RULE qcc_size_max(int64_t a, int64_t b) { return a < b ? b : a; }
QCC_SIZE_RULE qcc_size_floordiv(int64_t a, int64_t b) {
    return b == 0 || b == -1 ? qcc_size_mul(a, b) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
QCC_SIZE_RULE qcc_size_mod(int64_t a, int64_t b) {
    return b ? qcc_size_sub(a, qcc_size_mul(qcc_size_floordiv(a, b), b)) : 0;
}

#endif
