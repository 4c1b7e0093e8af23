/* Calls a compiled op from C, with no Python.

       qcc compile examples/ops.q -o build/ops
       cc examples/from_c.c -Ibuild/ops -Lbuild/ops -lops -Wl,-rpath,"$PWD/build/ops" -o build/from_c
       build/from_c
*/
#include <stdio.h>
#include <stdlib.h>

#include "ops.h"

enum { ROWS = 2, INPUTS = 4, OUTPUTS = 3 };

static void check(ops_status status) {
    if (status == OPS_OK) return;
    fprintf(stderr, "%s\n", ops_last_error());
    exit(EXIT_FAILURE);
}

int main(void) {
    const int8_t w[OUTPUTS * INPUTS] = {1, 0, 0, 0, 1, 1, 1, 1, -2, 0, 0, 127};
    const float w_scale[OUTPUTS] = {1, 0.5f, 0.25f}, bias[OUTPUTS] = {0, 0, 100};
    const float x[ROWS * INPUTS] = {127, 1, 2, 3, -254, 0, 2, 4};
    float y[ROWS * OUTPUTS];

    /* The weights are packed once, and the handle serves any number of calls. */
    ops_linear_f32_bound *layer;
    check(ops_linear_f32_prepare(OUTPUTS, INPUTS, w, w_scale, &layer, NULL));
    check(ops_linear_f32(layer, ROWS, x, bias, y, NULL));
    ops_linear_f32_release(layer);

    printf("on %s:\n", ops_target());
    for (const float *row = y; row < y + ROWS * OUTPUTS; row += OUTPUTS) printf("%g %g %g\n", row[0], row[1], row[2]);
    return EXIT_SUCCESS;
}
