/* Valid as C and as C++. It uses two libraries at once, and prints what does not depend on the CPU last. */
#include "ops.h"
#include "other.h"

#include <stdio.h>
#include <string.h>

enum { M = 37, N = 200, K = 301 };
static float x[M * K], y[M * N], bias[N];
static int8_t w[N * K];

int main(void) {
    uint32_t state = 1, digest = 0;
    for (int i = 0; i < M * K; i++) x[i] = (float)((state = state * 69069 + 1) >> 24) / 2 - 64;
    for (int i = 0; i < N * K; i++) w[i] = (int8_t)((state = state * 69069 + 1) >> 24);
    for (int i = 0; i < N; i++) bias[i] = (float)i / 8;

    ops_dense_bound *layer;
    ops_options options = {2, NULL, NULL};
    if (ops_dense_prepare(N, K, w, NULL, &layer, NULL) || ops_dense(layer, M, x, bias, NULL, y, &options)) {
        puts(ops_last_error());
        return 1;
    }
    ops_dense_release(layer);
    for (int i = 0; i < M * N; i++) {
        uint32_t bits;
        memcpy(&bits, &y[i], sizeof bits);
        digest += bits * (2u * (uint32_t)i + 1);
    }

    int32_t half = 0;
    other_status odd = other_halve(7, &half, NULL), even = other_halve(8, &half, NULL);
    printf("%s %s %u %d %d %d\n", ops_target(), other_target(), digest, odd == OTHER_BAD_ARGUMENT, even, half);
    return 0;
}
