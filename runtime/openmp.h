/* What pool.c asks of openmp.c. Only the thread that holds the pool calls these. */
#ifndef QCC_OPENMP_H
#define QCC_OPENMP_H

#include <stdint.h>
#include <time.h>

typedef void (*qcc_member)(int64_t number);

/* How many OpenMP workers are spinning, in wait for this thread's next loop. */
int64_t qcc_spinning_guests(void);
/* Runs `member` here as number 0 and on those workers, and waits for all. */
void qcc_run_with_guests(qcc_member member);

/* Nanoseconds, or -1 if there is no such clock. */
static inline int64_t qcc_clock(clockid_t clock) {
    struct timespec now;
    return clock_gettime(clock, &now) ? -1 : now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

#endif
