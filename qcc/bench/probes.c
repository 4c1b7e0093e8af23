/* Loops that do nothing but one kind of work. limits.py puts the target's vector helpers before this, and a
   PEAK line for each instruction after it. Each is a `qcc_task`. */

typedef struct probe {
    char *memory;
    int64_t bytes; /* of each task's part: a multiple of 8 vectors */
    int64_t repeats;
} probe;

#define UNROLLED _Pragma("GCC unroll 32") for
#define KEEP(value) do { volatile __typeof__(value) kept = value; (void)kept; } while (0)

/* CHAINS sums that do not wait for each other, each taking `step` once in a repeat. */
#define PEAK(name, vector, splat, step)                                                 \
    QCC_EXPORT void name(const probe *job, int64_t task, int64_t worker) {              \
        vector a = splat(task + 1), b = splat(worker + 1), sums[CHAINS];                \
        UNROLLED (int i = 0; i < CHAINS; i++) sums[i] = a + splat(i);                   \
        for (int64_t left = job->repeats; left > 0; left--)                             \
            UNROLLED (int i = 0; i < CHAINS; i++) {                                     \
                vector sum = sums[i];                                                   \
                sums[i] = step;                                                         \
            }                                                                           \
        UNROLLED (int i = 0; i < CHAINS; i++) KEEP(sums[i]);                            \
    }

QCC_INLINE void read_streams(const probe *job, int64_t task, int streams) {
    const volatile vec_i32 *part = (void *)(job->memory + task * job->bytes);
    int64_t length = job->bytes / (int64_t)sizeof *part / streams;
    for (int64_t left = job->repeats; left > 0; left--)
        for (int64_t at = 0; at < length; at += 8 / streams)
            UNROLLED (int i = 0; i < 8; i++) {
                vec_i32 unused = part[i % streams * length + at + i / streams];
                (void)unused;
            }
}

QCC_EXPORT void read_one_stream(const probe *job, int64_t task) { read_streams(job, task, 1); }
QCC_EXPORT void read_four_streams(const probe *job, int64_t task) { read_streams(job, task, 4); }

QCC_EXPORT void copy_half(const probe *job, int64_t task) {
    volatile vec_i32 *part = (void *)(job->memory + task * job->bytes);
    int64_t half = job->bytes / (int64_t)sizeof *part / 2;
    for (int64_t left = job->repeats; left > 0; left--)
        for (int64_t at = 0; at < half; at += 4)
            UNROLLED (int i = 0; i < 4; i++) part[half + at + i] = part[at + i];
}
