/* Runs the op of ops.q on layer.py's inputs, on two threads. Then it makes the op fail. */
#include "ops.h"

#include <stdio.h>
#include <string.h>

enum { M = 37, N = 200, K = 301 };
static float x[M * K], y[M * N];
static int8_t w[N * K];
static int32_t at[M];

static uint8_t draw(uint32_t i) { return (uint8_t)(i * 2654435761u >> 13); }

int main(void) {
    for (int i = 0; i < M * K; i++) x[i] = (float)draw(i) / 2 - 64;
    for (int i = 0; i < N * K; i++) w[i] = (int8_t)draw(i);
    for (int i = 0; i < M; i++) at[i] = i * 5 % M;

    ops_bound_bound *layer;
    ops_options options = {2, NULL, NULL};
    if (ops_bound_prepare(N, K, w, &layer, NULL) || ops_bound(layer, M, x, at, y, &options)) return 1;
    uint32_t digest = 0, bits;
    for (int i = 0; i < M * N; i++) memcpy(&bits, &y[i], sizeof bits), digest += bits * (2u * i + 1);

    at[3] = M;
    int status = ops_bound(layer, M, x, at, y, NULL);
    printf("%s %u %d %.9s\n", ops_target(), (unsigned)digest, status, ops_last_error());
    ops_bound_release(layer);
    return 0;
}
