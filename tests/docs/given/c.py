"""A built library, and a main.c around the page's two pieces of C."""

import subprocess
from pathlib import Path

from qcc import cli
from tests.docs.blocks import ROOT, blocks_of

calls, pool = (block.text for block in blocks_of(ROOT / "docs" / "c.md") if block.language == "c")
# The page's x and y stand for the arrays of two ops, with different types.
PROGRAM = """
#include <stdio.h>
#include "ops.h"
%s
int main(void) {
    enum { T = 1, H = 4, M = 1, N = 2, K = 4 };
    float input[K] = {127, 0, 0, 1}, output[N], w_scale[N] = {1, 0.5f}, bias[N] = {0, 3};
    uint16_t gamma[H] = {0}, beta[H] = {0};
    int8_t w[N * K] = {1, 0, 0, 2, 2, 0, 0, 4};
    void *x = input, *y = output;
    %s
    printf("%%d %%g %%g", status, output[0], output[1]);
}
"""
assert cli.main(["compile", "ops.q"]) == 0
Path("main.c").write_text(PROGRAM % ("", calls))


def finish():
    assert subprocess.check_output("./a.out") == b"0 129 132"
    Path("main.c").write_text(PROGRAM % (f"#include <omp.h>\n{pool}", calls.replace("NULL)", "&options)")))
    linking = ["-Ibuild/ops", "-Lbuild/ops", "-lops", f"-Wl,-rpath,{Path('build/ops').resolve()}"]
    subprocess.run(["gcc", "-Wall", "-Werror", "-fopenmp", "main.c", *linking], check=True)
    assert subprocess.check_output("./a.out") == b"0 129 132"
