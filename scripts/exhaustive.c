// The inner loops of exhaustive.py. Each looks at the results for `count` consecutive f32 bit patterns.
#include <math.h>
#include <stdint.h>
#include <string.h>

static inline double value_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline int32_t code_at(const uint8_t *codes, int bits, int64_t i) {
    if (bits == 16) return codes[2 * i] | codes[2 * i + 1] << 8;
    return codes[i * bits / 8] >> i * bits % 8 & ((1 << bits) - 1);
}

// The first input whose result is wrong, or -1. Inputs from starts[s] up to starts[s + 1] must give
// expected[s]; a negative entry is minus the code of infinity, and stands for any NaN.
int64_t check_steps(int64_t first, int64_t count, const uint8_t *codes, int bits, const int64_t *starts,
                    const int32_t *expected) {
    for (int64_t i = 0; i < count; starts++, expected++) {
        int64_t end = starts[1] - first < count ? starts[1] - first : count;
        for (int64_t start = i; i < end; i++) {
            int32_t code = code_at(codes, bits, i);
            if (*expected < 0 ? (code & 0x7fff) <= -*expected : code != *expected) return first + i;
            // Once a few are right, so is the middle of the step if its bytes repeat.
            if (i == start + 32 && end - i > 32) {
                const uint8_t *from = codes + (start + 8) * bits / 8, *to = codes + (end - 8) * bits / 8;
                if (!memcmp(from, from + 2, to - from - 2)) i = end - 16;
            }
        }
    }
    return -1;
}

enum { EVEN, AWAY, FLOOR, CEIL, TRUNC };

static inline int64_t to_integer(double x, int rounding, int64_t lowest, int64_t highest) {
    double whole = rounding == EVEN    ? rint(x)
                   : rounding == AWAY  ? trunc(x + copysign(0.5, x))
                   : rounding == FLOOR ? floor(x)
                   : rounding == CEIL  ? ceil(x)
                                       : trunc(x);
    return x != x ? 0 : whole <= (double)lowest ? lowest : whole >= (double)highest ? highest : (int64_t)whole;
}

static inline int64_t integer_at(const void *results, int64_t lowest, int64_t highest, int64_t i) {
    if (highest == INT64_MAX) return ((const int64_t *)results)[i];
    return lowest ? (int64_t)((const int32_t *)results)[i] : (int64_t)((const uint32_t *)results)[i];
}

// The same for i32, u32 and i64, which have too many steps to list. The right answer is monotone, so
// equal results are all right if the first and the last are.
int64_t check_integers(int64_t first, int64_t count, const void *results, int rounding, int64_t lowest,
                       int64_t highest) {
    int size = highest == INT64_MAX ? 8 : 4;
    int is_level = !memcmp(results, (const char *)results + size, (count - 1) * size);
    for (int64_t i = 0; i < count; i += is_level ? count - 1 : 1)
        if (integer_at(results, lowest, highest, i) != to_integer(value_of(first + i), rounding, lowest, highest))
            return first + i;
    return -1;
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double (*const functions[])(double) = {exp, exp2, log, log2, tanh, erf, sigmoid, sin, cos};

enum { RUN = 128, SIN = 7, COS = 8 };

// A run's inputs are evenly spaced, so a parabola through three of libm's values usually gives the rest.
// A fourth value must confirm it to 2^-35, which is 0.0005 ulp.
static int by_parabola(double (*f)(double), double x, double spacing, double *exact) {
    double a = f(x), b = f(x + 64 * spacing), c = f(x + 127 * spacing), probe = f(x + 27 * spacing);
    double slope = (b - a) / 64, bend = ((c - b) / 63 - slope) / 127;
    int is_level = (a == c && a == probe) || (isnan(a) && isnan(c));
    for (int i = 0; i < RUN; i++) exact[i] = is_level ? a : a + i * (slope + (i - 64) * bend);
    return is_level || fabs(exact[27] - probe) < 0x1p-35 * fmin(fabs(a), fabs(c));
}

// Where inputs are far apart, add angles. That is too coarse near a zero, where libm is asked again.
static void by_angles(int function, double x, double spacing, double *exact) {
    static double known, sines[RUN], cosines[RUN];
    for (int i = 0; i < RUN && known != spacing; i++) sines[i] = sin(i * spacing), cosines[i] = cos(i * spacing);
    known = spacing;
    double value = functions[function](x), slope = function == SIN ? cos(x) : -sin(x);
    for (int i = 0; i < RUN; i++) exact[i] = value * cosines[i] + slope * sines[i];
    for (int i = 0; i < RUN; i++)
        if (fabs(exact[i]) < 1e-4) exact[i] = functions[function](x + i * spacing);
}

static void find_exact(int function, uint32_t first, double *exact) {
    double x = value_of(first), spacing = value_of(first + 1) - x;
    if (function >= SIN && fabs(x) >= 1 && isfinite(x)) return by_angles(function, x, spacing, exact);
    if (x != 0 && !isinf(x) && by_parabola(functions[function], x, spacing, exact)) return;
    for (int i = 0; i < RUN; i++) exact[i] = functions[function](value_of(first + i));
}

// In units of the last place of the exact value. A wrong sign, NaN or infinity is an infinite error.
static inline double error_of(float result, double exact) {
    uint64_t bits;
    double per_ulp;
    memcpy(&bits, &exact, sizeof bits);
    uint64_t exponent = bits >> 52 & 2047;
    bits = (2 * 1023 + 23 - (exponent < 1023 - 126 ? 1023 - 126 : exponent)) << 52;
    memcpy(&per_ulp, &bits, sizeof bits);
    double error = fabs(result - exact) * per_ulp;
    error = fabs(exact) >= 0x1.ffffffp127 ? (fabsf(result) == INFINITY ? 0 : INFINITY) : error;
    error = (copysign(1, exact) != copysign(1, result)) | (result != result) ? INFINITY : error;
    return exact != exact ? (result != result ? 0 : INFINITY) : error;
}

typedef struct {
    double error, input;
    uint64_t digest;
} Summary;

void measure(int64_t first, int64_t count, const float *results, int function, double lowest, double highest,
             Summary *summary) {
    for (int64_t run = first; run < first + count; run += RUN, results += RUN) {
        double exact[RUN], worst = summary->error;
        uint64_t digest = 0, is_worse = 0;
        find_exact(function, run, exact);
        for (int i = 0; i < RUN; i++) {
            uint32_t bits;
            memcpy(&bits, results + i, sizeof bits);
            digest += (uint64_t)(results[i] != results[i] ? 0x7fc00000 : bits) * (uint32_t)((run + i) * 0x9e3779b1 | 1);
            is_worse |= (error_of(results[i], exact[i]) > worst) | (results[i] < lowest) | (results[i] > highest);
        }
        summary->digest += digest;
        for (int i = 0; i < RUN && is_worse; i++) {
            double x = value_of(run + i), error = error_of(results[i], functions[function](x));
            if (results[i] < lowest || results[i] > highest) error = INFINITY;
            if (error > summary->error) summary->error = error, summary->input = x;
        }
    }
}
